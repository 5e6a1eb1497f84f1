"""The Gaussian processes of ``pyro.contrib.gp``."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from pyro import poutine
from pyro.contrib import gp
from pyro.distributions import Delta
from torch import Tensor

from rate_torch.posteriors.base import Sampler, cast_like, stands_among
from rate_torch.posteriors.gaussian import MAX_COMPONENTS, GaussianPosterior
from rate_torch.posteriors.gaussian_paths import Component, Gaussian
from rate_torch.posteriors.pyro.latents import Latents, stored_draws
from rate_torch.posteriors.pyro.likelihood import bare
from rate_torch.posteriors.pyro.store import own_parameters


class PyroGP(GaussianPosterior):
    """The latent function of a ``pyro.contrib.gp`` model, with exact moments.

    Args:
        model: A GPRegression, SparseGPRegression, VariationalGP or VariationalSparseGP.
        samples: MCMC samples of the hyper-parameters, to use in place of their guides.
    """

    def __init__(self, model: gp.models.GPModel, *, samples: Mapping[str, Any] | None = None) -> None:
        self.model = model
        self.samples = samples
        self.modules = [model]
        self.logits = isinstance(getattr(model, "likelihood", None), gp.likelihoods.MultiClass)

    @contextmanager
    def active(self) -> Iterator[None]:
        with super().active(), own_parameters(self.modules):
            yield

    def cast(self, rows: Tensor) -> Tensor:
        rows = cast_like(rows, self.model.X, self.modules)
        return rows.squeeze(1) if self.model.X.ndim == 1 else rows

    def require_fitted_to(self, n_rows: int) -> None:
        conditions_on_data = isinstance(self.model, gp.models.GPRegression | gp.models.SparseGPRegression)
        if conditions_on_data and len(self.model.X) < n_rows:
            raise ValueError(
                f"The {type(self.model).__name__} holds {len(self.model.X)} of the {n_rows} training rows, and "
                "predicts from those alone. Train it on all rows at once, or use VariationalSparseGP for mini-batches."
            )

    def has_seen(self, X: Tensor) -> bool:
        return self.model.X is not None and stands_among(X, self.model.X.detach())

    def components(self, n_draws: int, example: Tensor) -> Sequence[Component]:
        return [functools.partial(self._predict, draw) for draw in self._hyper_parameter_draws(n_draws, example)]

    def mean(self, n_draws: int, example: Tensor) -> Sampler:
        draws = self._hyper_parameter_draws(n_draws, example)

        def mean(rows: Tensor) -> Tensor:
            means = [poutine.condition(self.model, data=draw)(rows)[0] for draw in draws]
            return torch.stack(means).mean(0).reshape(1, -1, len(rows)).mT

        return mean

    def _hyper_parameter_draws(self, n_draws: int, example: Tensor) -> list[Latents]:
        count = min(n_draws, MAX_COMPONENTS)
        random = self._hyper_parameters(example)
        if self.samples is not None:
            stored = stored_draws(self.samples, count)
            if missing := sorted(random.keys() - stored.keys()):
                raise ValueError(f"samples has no values for the hyper-parameters {missing}. It has {list(stored)}.")
            draws = [dict(zip(stored, values, strict=True)) for values in zip(*stored.values(), strict=True)]
            draws = [{name: draw[name] for name in random} for draw in draws]
        else:
            certain = all(isinstance(bare(site["fn"]), Delta) for site in self._sites(example).values())
            draws = [self._hyper_parameters(example) for _ in range(1 if certain else count)]
        return draws

    def noisy_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        sampler = self.sampler(n_draws, example)
        model = self.model

        def noisy(rows: Tensor) -> Tensor:
            f = sampler(rows).to(rows.dtype).to(rows.device)
            if not hasattr(model, "likelihood"):
                return f + model.noise.sqrt() * torch.randn_like(f)
            y = model.likelihood(f.movedim(1, -1), f.new_tensor(1e-20))
            return y.movedim(-1, 1)

        return noisy

    def _sites(self, example: Tensor) -> dict[str, Any]:
        trace = poutine.trace(self._call).get_trace(example)
        return dict(trace.iter_stochastic_nodes())

    def _hyper_parameters(self, example: Tensor) -> Latents:
        return {
            name: site["value"] for name, site in self._sites(example).items() if not site["infer"].get("is_auxiliary")
        }

    def _call(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        try:
            return self.model(rows, full_cov=True)
        except torch.linalg.LinAlgError as error:
            raise ValueError(
                "The Gaussian process could not factorise its own kernel matrix. Raise its jitter, or use float64."
            ) from error

    def _predict(self, hyper_parameters: Latents, rows: Tensor) -> Gaussian:
        white = any(isinstance(part, gp.kernels.WhiteNoise) for part in self.model.modules())
        with poutine.condition(data=hyper_parameters):
            mean, covariance = self._call(torch.cat([rows, rows[:1]]) if white else rows)
        covariance = covariance.reshape(-1, *covariance.shape[-2:])
        gaussian = Gaussian(mean.reshape(len(covariance), -1), covariance)
        return gaussian.without_white_noise() if white else gaussian
