"""A Pyro model with its guide or its MCMC samples."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from rate_torch.core.moments import Moments
from rate_torch.inputs.layout import SEVERAL_INPUTS
from rate_torch.inputs.rows import Selector
from rate_torch.posteriors.base import Posterior, Sampler
from rate_torch.posteriors.pyro.latents import KnownParameters, require_initialised, require_trained, stored_draws
from rate_torch.posteriors.pyro.run import BoundModel, CallError
from rate_torch.posteriors.pyro.store import modules_of, own_parameters
from rate_torch.posteriors.pyro.trace import PlateSizes

#: The draws whose average stands for the mean of the latents.
_AVERAGED_DRAWS = 64


class PyroModel(Posterior):
    """The posterior of a Pyro model's noise-free output. Each draw of the latents is shared by all rows.

    f is the likelihood's predictor, before the link: a location, logits, or the log of a mean. A model
    with no likelihood site must return f.

    Args:
        model: Called as ``model(x)``, or as ``model(x, y)`` if it requires y. A tuple X stands for several x.
        guide: The trained guide.
        samples: Instead of a guide, ``mcmc.get_samples()``.
        site: The likelihood or deterministic site that holds f, or ``"_RETURN"``. Needed only when the model
            has several likelihood sites.
        output: Which part of the return value is f, if that is a tuple or a dict.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        guide: Callable[..., Any] | None = None,
        *,
        samples: Mapping[str, Any] | None = None,
        site: str | None = None,
        output: Selector | None = None,
    ) -> None:
        if (guide is None) == (samples is None):
            raise ValueError("A Pyro model needs either guide=, its trained guide, or samples=, its MCMC samples.")
        if not isinstance(samples, Mapping | None):
            raise TypeError(f"samples must be the dict from mcmc.get_samples(), not a {type(samples).__name__}.")
        self.model, self.guide, self.samples, self.site, self.output = model, guide, samples, site, output
        self.modules = modules_of(model, guide)

    @contextmanager
    def active(self) -> Iterator[None]:
        require_initialised(self.guide)
        with super().active(), own_parameters(self.modules), KnownParameters():
            yield

    def cast(self, rows: Tensor) -> Tensor:
        return rows  # the latents decide the dtype and the device, so the sampler casts

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        return self._bind(n_draws, example).sampler(noise=False)

    def noisy_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        return self._bind(n_draws, example).sampler(noise=True)

    def centre(self, n_draws: int, example: Tensor) -> Sampler:
        require_trained(self.guide)
        run = self._bind(_AVERAGED_DRAWS, example)
        if not all(values.is_floating_point() for values in run.latents.values()):
            return self.mean(n_draws, example)
        run.latents = {name: values.mean(0, keepdim=True) for name, values in run.latents.items()}
        return run.sampler(noise=False)

    def moments(self, n_draws: int, example: Tensor) -> Callable[[Tensor], Moments]:
        require_trained(self.guide)
        return super().moments(n_draws, example)

    def _bind(self, n_draws: int, example: Tensor) -> BoundModel:
        """Find a way to call the model: on any number of rows or on a plate's, without y or with a stand-in."""
        stored = None if self.samples is None else stored_draws(self.samples, n_draws)
        plates = PlateSizes()
        errors = []

        # Samples of a per-row latent fit only their own number of rows. Running there gives the right error.
        lengths = {values.shape[1] for values in (stored or {}).values() if values.ndim > 1 and values.shape[1] > 1}

        def attempts() -> Iterator[tuple[int, bool]]:
            for with_y in (False, True):
                yield 0, with_y
                for n_rows in sorted({batch or size for size, batch in plates.sizes} | lengths, reverse=True):
                    yield n_rows, with_y

        for fixed_rows, with_y in attempts():
            run = BoundModel(self.model, self.guide, self.output, self.layout, fixed_rows=fixed_rows, with_y=with_y)
            try:
                with plates:
                    run.probe(example, stored, self.site)
            except CallError as error:
                errors.append(error.__cause__)
                continue
            run.draw_latents(n_draws, stored, plates)
            self.logits = run.has_classes
            return run
        hint = "" if stored is None else " Pass samples as mcmc.get_samples() gives them, without group_by_chain."
        raise ValueError(
            f"The model could not be run as model(x) on rows of shape {tuple(example.shape)}: {errors[0]!r}. Check "
            f"the columns of X. {SEVERAL_INPUTS}{hint}"
        ) from errors[0]
