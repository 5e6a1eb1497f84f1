"""A plain function that returns draws."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rate_torch._base.arrays import as_tensor
from rate_torch._base.isolation import seeded
from rate_torch.posteriors.base import Posterior, Sampler
from rate_torch.posteriors.evaluation import is_rowwise

#: Probabilities add up to 1 to within this, in float32.
_ROUNDING = 1e-4


class DrawFunction(Posterior):
    """Any callable that maps rows to joint draws of f, of shape (T, rows) or (T, rows, C).

    Every call starts from the same seed. If that makes it draw the same functions each time, the rows are
    passed in batches. Otherwise they are passed all at once.

    Args:
        function: Called as ``function(x)``, or as ``function(x, n_draws=…)`` if it has that parameter.
        logits: Whether the outputs are class logits.
    """

    def __init__(self, function: Callable[..., Any], *, logits: bool = False) -> None:
        self.function, self.logits = function, logits

    @contextmanager
    def active(self) -> Iterator[None]:
        yield  # the function decides the mode of its own modules

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        seed = int(torch.randint(2**31, ()))
        options = {"n_draws": n_draws} if "n_draws" in inspect.signature(self.function).parameters else {}

        def sampler(rows: Tensor) -> Tensor:
            with seeded(seed):
                draws = self.layout.call(self.function, rows.clone(), **options)
            if draws is not None and not (rows.requires_grad and isinstance(draws, Tensor)):
                draws = as_tensor(draws, "The function's result")
            if draws is None or draws.ndim not in (2, 3) or draws.shape[1] != len(rows):
                raise ValueError(
                    f"For {len(rows)} rows the function must return draws of shape (draws, {len(rows)}) or (draws, "
                    f"{len(rows)}, outputs), but gave {draws if draws is None else tuple(draws.shape)}. "
                    "If it is a Pyro model, pass guide= or samples= with it."
                )
            if self.logits and draws.ndim == 3 and draws.min() >= 0 and (draws.sum(2) - 1).abs().max() < _ROUNDING:
                raise ValueError("With logits=True the function must return logits, not probabilities. Take their log.")
            return draws

        return sampler

    def needs_all_rows(self, example: Tensor) -> bool:
        sampler = self.sampler(2, example)
        try:
            return not is_rowwise(lambda rows: sampler(rows).movedim(1, 0), example)
        except Exception:  # it may know only the whole of X; a real fault shows again in that call
            return True
