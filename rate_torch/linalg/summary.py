"""The mean, spread and extremes of columns, from blocks of rows that may come from several processes."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.linalg.blocks import block_length
from rate_torch.linalg.tolerances import input_rounding


@dataclass(frozen=True)
class Summary:
    """Merges by the pairwise update of Chan, Golub and LeVeque (1983), so a large offset costs no digits."""

    n_rows: int
    mean: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, X: Tensor) -> "Summary":
        return functools.reduce(cls.merged, map(cls._of_block, X.split(block_length(X.shape[1]))))

    @classmethod
    def _of_block(cls, X: Tensor) -> "Summary":
        values = X.to(torch.float64, copy=True)
        mean = values.mean(0)
        return cls(len(X), mean, values.sub_(mean).square_().mean(0), X.amin(0), X.amax(0))

    def merged(self, other: "Summary") -> "Summary":
        n_rows = self.n_rows + other.n_rows
        share = other.n_rows / n_rows
        gap = other.mean - self.mean
        variance = self.variance.lerp(other.variance, share) + share * (1 - share) * gap.square()
        return Summary(
            n_rows, self.mean + share * gap, variance, self.low.minimum(other.low), self.high.maximum(other.high)
        )

    @property
    def sd(self) -> Tensor:
        return self.variance.sqrt()

    @property
    def varies(self) -> Tensor:
        """Whether each column varies by more than rounding."""
        return varying(self.low, self.high)


def varying(low: Tensor, high: Tensor) -> Tensor:
    """Return whether each column, given its extremes, varies by more than rounding."""
    tolerance = input_rounding(low.dtype)
    low = low.double()
    high = high.double()
    return high - low > tolerance * torch.maximum(low.abs(), high.abs())


def usual_range(X: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    """Return each column's smallest and largest value, leaving out the wild ones. NaN is ignored.

    Take the range without the most extreme 1% of the values on each side, and at least two. A value is wild if it lies
    more than ``reach`` times that range beyond it.
    """
    ordered = X.sort(0).values
    n = (~X.isnan()).sum(0, keepdim=True).clamp(min=1)
    cut = (n // 100).clamp(min=2).minimum((n - 1) // 4)
    low, high = ordered.gather(0, cut), ordered.gather(0, n - 1 - cut)
    margin = torch.where(high > low, reach * (high - low), torch.inf)
    is_usual = (low - margin <= X) & (high + margin >= X)
    return X.where(is_usual, torch.inf).amin(0), X.where(is_usual, -torch.inf).amax(0)
