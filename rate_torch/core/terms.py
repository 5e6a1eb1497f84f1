"""Terms that the adaptive method adds to the design. Each is a function of standardised columns of X."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.linalg.blocks import leading_eigen
from rate_torch.linalg.design import Scaling
from rate_torch.linalg.source import Matrix
from rate_torch.linalg.splines import b_splines

_MAX_KNOTS = 5
_ROWS_PER_KNOT = 40

#: The most columns that one term adds.
MAX_WIDTH = _MAX_KNOTS + 2


@dataclass(frozen=True)
class Tails:
    """The midpoint of each standardised column's quartiles, half their distance, and whether its tails are long.

    Where a few values make most of the variance, they alone would decide a product or a spline.
    """

    centre: Tensor
    reach: Tensor
    long: Tensor

    @classmethod
    def of(cls, ordered: Tensor) -> "Tails":
        """Take the sorted values, shape (columns, n)."""
        lower, upper = ordered[:, ordered.shape[1] // 4], ordered[:, -1 - ordered.shape[1] // 4]
        reach = (upper - lower) / 2  # 0.67 for a normal column, 0.44 for Student's t₃, 0.33 for a log-normal one
        farthest = ordered[:, -1].maximum(-ordered[:, 0])  # tells long tails from pixels that are mostly blank
        return cls((upper + lower) / 2, reach, (reach > 1e-9) & (reach < 0.4) & (farthest > 5))

    def tamed(self, x: Tensor) -> Tensor:
        """Replace the columns with long tails by an asinh, which is straight in the bulk and logarithmic beyond."""
        return torch.where(self.long, ((x - self.centre) / self.reach).asinh(), x)


@dataclass(frozen=True)
class Term:
    """The curvature of one feature, or the product of two or three.

    On the rows that it was fitted to, its columns have one norm and are orthogonal to each other, to 1 and to
    its factors.
    A term that adds nothing to them, such as the curvature of a binary feature, has no columns.

    Attributes:
        factors: Columns of X. In a product of three, one may stand twice.
        knots: For curvature, the knots of its cubic B-splines.
        weights: The map from [1, factors, splines or product] to the term's columns.
        tails: If not None, the splines or the product are of the factors with their long tails drawn in.
        sure: Whether the posterior is sure that f has the term. Only those are reported.
    """

    factors: tuple[int, ...]
    knots: Tensor | None
    weights: Tensor
    tails: Tails | None
    sure: bool = True

    @classmethod
    def fit(cls, factors: tuple[int, ...], x: Tensor, *, tamed: bool = False) -> "Term":
        """Build the term from the values of its factors, shape (n, factors)."""
        tails = Tails.of(x.T.sort().values) if tamed else None
        knots = _knots((tails.tamed(x) if tails else x)[:, 0]) if len(factors) == 1 else None
        raw, linear = _raw_columns(x, knots, tails), 1 + len(factors)
        moments = raw.T @ raw / len(x)
        weights = torch.eye(len(moments), dtype=x.dtype, device=x.device)[:, linear:]
        weights[:linear] = -torch.linalg.pinv(moments[:linear, :linear], rtol=1e-10) @ moments[:linear, linear:]
        values, vectors = leading_eigen(weights.T @ moments @ weights, relative=0.0, absolute=1e-10)
        return cls(factors, knots, weights @ vectors / values.sqrt(), tails)

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    def __call__(self, x: Tensor) -> Tensor:
        """Map the values of the factors to the term's columns, shape (n, width)."""
        return _raw_columns(x, self.knots, self.tails) @ self.weights


def term_columns(terms: Sequence[Term], X: Matrix, scaling: Scaling) -> Tensor:
    """Return the columns of all the terms, side by side, at the rows X."""
    return torch.cat([term(scaling.apply(X, torch.tensor(term.factors, device=X.device))) for term in terms], 1)


def _knots(x: Tensor) -> Tensor:
    levels = torch.linspace(0, 1, min(_MAX_KNOTS, len(x) // _ROWS_PER_KNOT) + 2, dtype=x.dtype, device=x.device)
    quantiles = x.unique().quantile(levels)  # of distinct values, so that ties cannot merge knots
    return torch.cat([quantiles[:1].repeat(3), quantiles, quantiles[-1:].repeat(3)])


def _raw_columns(x: Tensor, knots: Tensor | None, tails: Tails | None) -> Tensor:
    inputs = tails.tamed(x) if tails else x
    added = inputs.prod(1, keepdim=True) if knots is None else b_splines(inputs[:, 0], knots)
    return torch.cat([torch.ones_like(x[:, :1]), x, added], 1)
