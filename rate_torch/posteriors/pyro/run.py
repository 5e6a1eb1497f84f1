"""One way of calling a Pyro model, checked on a few rows and then used for all of them."""

from typing import Any

import torch
from torch import Tensor

from rate_torch.inputs.layout import SEVERAL_INPUTS, Layout
from rate_torch.inputs.rows import Selector
from rate_torch.posteriors.base import Sampler, UntrainedError, cast_for, cast_like
from rate_torch.posteriors.evaluation import output_rows, over_draws, require_rowwise
from rate_torch.posteriors.pyro.latents import Latents, guide_draw, guide_draws
from rate_torch.posteriors.pyro.likelihood import given_as_probability, has_classes, noise_free, require_unsaturated
from rate_torch.posteriors.pyro.store import modules_of
from rate_torch.posteriors.pyro.trace import RETURN, PlateSizes, Replay, caller, choose_site


class CallError(Exception):
    """This way of calling the model failed. Another may work."""


class BoundModel:
    """A model with the place of f in it and the drawn latents.

    Args:
        fixed_rows: The number of rows that the model's plate demands, or 0 if it takes any number.
        with_y: Whether the model fails without y, and so gets zeros for it.
    """

    def __init__(
        self, model: Any, guide: Any, output: Selector | None, layout: Layout, *, fixed_rows: int, with_y: bool
    ) -> None:
        self.guide, self.output, self.fixed_rows, self.with_y = guide, output, fixed_rows, with_y
        self.modules = modules_of(model, guide)
        self.call_model = caller(model, layout)
        self.call_guide = caller(model if guide is None else guide, layout)
        self.layout = layout
        self.max_rows = 0
        self.row_axis: int | None = None

    def probe(self, example: Tensor, stored: Latents | None, wanted: str | None) -> None:
        """Run the model under one draw, find f, and check that it is a function of the row and the draw."""
        try:
            first = self._first_draw(example, stored)
            self.like = next((value for value in first.values() if value.is_floating_point()), example)
            self.x = x = self._padded(self._cast(example))
            replay = Replay(first)
            returned = replay.run(lambda: self.call_model(x, self._y(x)))
        except UntrainedError:
            raise
        except Exception as error:
            raise CallError from error
        self.site = choose_site(replay.sites, wanted, len(x))
        site = replay.sites.get(self.site)
        if site is None and returned is None:
            raise CallError from ValueError(
                f"it returns nothing, and none of its sites {list(replay.sites)} has a value for each row"
            )
        self.first = {name: first[name] for name in replay.used}
        self.has_classes = site is not None and has_classes(site.distribution)
        self.clips = site is not None and given_as_probability(site.distribution)
        f = self._read(replay, returned, len(x), noise=False)
        self._require_all_latents(replay, f)
        if self.with_y and not self.f(self.first, x, y_value=1).allclose(f):
            raise ValueError(f"The model's output depends on an argument besides x. {SEVERAL_INPUTS}")
        require_rowwise(lambda rows: self.f(self.first, rows), x)

    def _first_draw(self, example: Tensor, stored: Latents | None) -> Latents:
        if stored is not None:
            return {name: values[0] for name, values in stored.items()}
        self.guide_x = self._padded(cast_for(example, self.modules, self.layout))
        return guide_draw(self.guide, self._call_guide)

    def _call_guide(self) -> Any:
        return self.call_guide(self.guide_x, self._y(self.guide_x))

    def _require_all_latents(self, replay: Replay, f: Tensor) -> None:
        x = self.x
        site = replay.sites.get(self.site)
        plates = site.plates.items() if site else ()
        of_rows = {name for name, size in plates if size == len(x)}
        per_row = [name for name, frames in replay.used.items() if of_rows & frames.keys()]
        if per_row:
            raise ValueError(
                f"The latent sites {per_row} have a value for each row, so a draw is not a function of x. "
                "Compute draws of f yourself and pass them to rate()."
            )
        sampled = [name for name, s in replay.sites.items() if not s.observed and name != self.site]
        again = Replay(self.first)
        returned = again.run(lambda: self.call_model(x, self._y(x)))
        if not self.first or (sampled and not self._read(again, returned, len(x), noise=False).allclose(f)):
            source = "samples" if self.guide is None else "guide"
            raise ValueError(
                f"The {source} gave no value for the model's sites {sampled}, which would come from the prior. "
                "Check that the site names agree."
            )

    def draw_latents(self, n_draws: int, stored: Latents | None, plates: PlateSizes) -> None:
        # A plate that is given the batch size as its subsample size takes no more rows than its own size.
        self.max_rows = min((size for size, batch in plates.sizes if batch == len(self.x) != size), default=0)
        if stored is None:
            with PlateSizes():
                self.latents = guide_draws(self.guide, self._call_guide, self.first, n_draws)
        else:
            self.latents = {name: stored[name] for name in self.first}

    def sampler(self, *, noise: bool) -> Sampler:
        if noise and self.site == RETURN:
            raise ValueError("The model has no likelihood site, so noise=True has no noise to add.")
        width = max(64, self.x[0].numel() if self.x.ndim > 2 else 0)
        evaluate = over_draws(
            lambda draw, x: self.f(draw, x, noise=noise), self.latents, width=width, rows=self.fixed_rows
        )

        def sampler(X: Tensor) -> Tensor:
            blocks = self._cast(X).split(self.fixed_rows or self.max_rows or len(X))
            draws = torch.cat([evaluate(self._padded(x))[:, : len(x)] for x in blocks], 1)
            if self.clips and not noise:
                require_unsaturated(draws)
            return draws

        return sampler

    def f(self, latents: Latents, x: Tensor, *, noise: bool = False, y_value: int = 0) -> Tensor:
        """Return f at the rows x under one draw, with shape (rows,) or (rows, C)."""
        if len(x) == 1:  # a model that squeezes its output would lose the axis of the rows
            return self.f(latents, torch.cat([x, x]), noise=noise)[:1]
        replay = Replay(latents, until=self.site)
        with PlateSizes():
            returned = replay.run(lambda: self.call_model(x, self._y(x, y_value)))
        return self._read(replay, returned, len(x), noise=noise)

    def _read(self, replay: Replay, returned: Any, n_rows: int, *, noise: bool) -> Tensor:
        if self.site == RETURN:
            value = returned
            if isinstance(value, Tensor) and n_rows not in value.shape:
                raise CallError from ValueError(f"it returns shape {tuple(value.shape)}, not a value for each row")
            return output_rows(value, self.output, n_rows)
        site = replay.sites[self.site]
        if site.deterministic:
            value = site.value
        else:
            value = site.distribution.sample() if noise else noise_free(site.distribution)
        if self.row_axis is None:
            self.row_axis = self._row_axis(value, site.distribution, n_rows)
        return output_rows(value.movedim(self.row_axis, 0), None, n_rows)

    def _row_axis(self, value: Tensor, distribution: Any, n_rows: int) -> int:
        if n_rows not in value.shape:
            raise CallError from ValueError(f"the site {self.site!r} has shape {tuple(value.shape)}")
        if distribution.batch_shape[-2:] == (n_rows, n_rows) and value.stride(len(distribution.batch_shape) - 1) == 0:
            raise ValueError(
                f"The site {self.site!r} was broadcast to shape (rows, rows), because its parameter has shape "
                "(rows, 1). The model lacks a .squeeze(-1) there, and must be trained again with it."
            )
        return value.shape.index(n_rows)

    def _cast(self, rows: Tensor) -> Tensor:
        return cast_like(rows, self.like, self.modules)

    def _padded(self, x: Tensor) -> Tensor:
        return x[torch.arange(self.fixed_rows, device=x.device) % len(x)] if self.fixed_rows else x

    def _y(self, x: Tensor, value: int = 0) -> Tensor | None:
        return torch.full((len(x),), float(value), device=x.device) if self.with_y else None
