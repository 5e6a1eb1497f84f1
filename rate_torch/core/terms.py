"""Terms that the adaptive method adds to the design. Each is a function of standardised columns of X."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch._base.arrays import sorted_rows
from rate_torch.linalg.design import Scaling
from rate_torch.linalg.source import Matrix
from rate_torch.linalg.splines import b_splines
from rate_torch.linalg.tolerances import DEPENDENCE

#: A curve has an inner knot for every so many rows, and at most this many.
_ROWS_PER_KNOT, _MAX_KNOTS = 40, 5

#: Tukey's far fences stand this many interquartile ranges beyond the quartiles: 4.7 sd out, for a normal column.
_FENCE = 3


@dataclass(frozen=True)
class Term:
    """The curvature of one column, as cubic B-splines on its quantiles, or the product of two or three.

    On the rows that it was fitted to, its columns have mean square 1 and are orthogonal to each other, to 1 and to
    its factors. A term that adds nothing to those, such as the curvature of a binary column, has no columns.

    Attributes:
        factors: Columns of the design. In a product of three, one may stand twice.
        fences: Shape (2, factors). The splines or the product are of the factors winsorised there, so that a few
            extreme rows do not decide them.
        weights: The map from [1, factors, splines or product] to the term's columns.
        sure: Whether the posterior is sure that f has the term. Only those are named in a result.
    """

    factors: tuple[int, ...]
    fences: Tensor
    knots: Tensor | None
    weights: Tensor
    sure: bool = True

    @classmethod
    def fit(cls, factors: Tensor, x: Tensor, fences: Tensor) -> list[tuple["Term", Tensor]]:
        """Fit B terms with k factors each, and return them with their columns as rows, shape (width, n).

        Args:
            factors: Shape (B, k).
            x: Their values, shape (B, n, k).
            fences: Shape (B, 2, k).
        """
        n = x.shape[1]
        k = 1 + x.shape[2]
        knots = [_knots(own.clamp(*ends)[:, 0]) if k == 2 else None for own, ends in zip(x, fences, strict=True)]
        raw = torch.stack(list(map(_raw_columns, x, fences, knots)))
        moments = raw.mT @ raw / n
        weights = torch.eye(raw.shape[2], dtype=x.dtype, device=x.device)[:, k:].repeat(len(x), 1, 1)
        weights[:, :k] = -torch.linalg.pinv(moments[:, :k, :k], rtol=DEPENDENCE, hermitian=True) @ moments[:, :k, k:]
        variances, axes = torch.linalg.eigh(weights.mT @ moments @ weights)
        weights = weights @ axes * variances.clamp(min=DEPENDENCE).rsqrt()[:, None]
        columns = weights.mT @ raw.mT
        return [
            (cls(tuple(factors[i].tolist()), fences[i], knots[i], weights[i, :, n_empty:]), columns[i, n_empty:])
            for i, n_empty in enumerate((variances <= DEPENDENCE).sum(1).tolist())
        ]

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    def __call__(self, x: Tensor) -> Tensor:
        """Map the values of the factors to the term's columns, shape (n, width)."""
        return _raw_columns(x, self.fences, self.knots) @ self.weights


def term_columns(terms: Sequence[Term], X: Matrix, scaling: Scaling) -> Tensor:
    """Return the columns of all the terms, side by side, at the rows X."""
    return torch.cat([term(scaling.apply(X, torch.tensor(term.factors, device=X.device))) for term in terms], 1)


def fences_of(ordered: Tensor) -> Tensor:
    """Return the fences (2, columns) of sorted values (columns, n). A column that is mostly one value has none."""
    lower = ordered[:, ordered.shape[1] // 4]
    upper = ordered[:, -1 - ordered.shape[1] // 4]
    reach = torch.where(upper - lower > DEPENDENCE, _FENCE * (upper - lower), torch.inf)
    return torch.stack([lower - reach, upper + reach])


def _knots(x: Tensor) -> Tensor:
    levels = torch.linspace(0, 1, min(_MAX_KNOTS, len(x) // _ROWS_PER_KNOT) + 2, dtype=x.dtype, device=x.device)
    distinct = sorted_rows(x).unique_consecutive()  # so that ties cannot merge knots
    places = levels * (len(distinct) - 1)
    quantiles = distinct[places.floor().long()].lerp(distinct[places.ceil().long()], places.frac())
    return torch.cat([quantiles[:1].repeat(3), quantiles, quantiles[-1:].repeat(3)])


def _raw_columns(x: Tensor, fences: Tensor, knots: Tensor | None) -> Tensor:
    inside = x.clamp(*fences)
    added = inside.prod(1, keepdim=True) if knots is None else b_splines(inside[:, 0], knots)
    return torch.cat([torch.ones_like(x[:, :1]), x, added], 1)
