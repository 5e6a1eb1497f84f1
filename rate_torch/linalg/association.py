"""Ranks, and quick tests of which columns, or products of two, go with a target."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.cluster import hierarchy
from torch import Tensor


def mid_ranks(X: Tensor) -> Tensor:
    """Return each value's rank within its column, as a share from 0 to 1. Ties get the middle of their ranks."""
    ordered, order = X.T.contiguous().sort()
    below, up_to = (torch.searchsorted(ordered, ordered, right=right, out_int32=True) for right in (False, True))
    return torch.empty_like(below).scatter_(1, order, below + up_to).T.float() / (2 * len(X))


def line_scores(Z: Tensor, target: Tensor) -> Tensor:
    """Return the z of each column's slope. Here and below, Z and the target have mean 0 and variance 1."""
    return (target @ Z).abs() / len(Z) ** 0.5


class Bins:
    """The quantile bins of some columns, given their ranks."""

    def __init__(self, ranks: Tensor, n_bins: int) -> None:
        self.bins = (ranks.T * n_bins).long()
        self.zeros = ranks.new_zeros(len(self.bins), n_bins)
        self.counts = self._sums(torch.ones_like(ranks[:, 0]))

    def scores(self, target: Tensor) -> Tensor:
        """Return the z of the target's analysis of variance over each column's bins."""
        df = ((self.counts > 0).sum(1) - 1).clamp(min=1)
        return chi2_as_z((self._sums(target).square() / self.counts.clamp(min=1)).sum(1), df)

    def _sums(self, values: Tensor) -> Tensor:
        return self.zeros.scatter_add(1, self.bins, values.expand_as(self.bins))


def chi2_as_z(chi2: Tensor, df: Tensor) -> Tensor:
    """Return the normal score of a χ², from its cube root (Wilson and Hilferty)."""
    return ((chi2 / df) ** (1 / 3) - 1 + 2 / (9 * df)) / (2 / (9 * df)).sqrt()


def product_scores(A: Tensor, B: Tensor, target: Tensor) -> Tensor:
    """Return the z of each product of a column of A and one of B, with the variance taken from the rows."""
    weighted = A * target[:, None]
    variances = weighted.square().T @ B.square()
    return (weighted.T @ B).abs() / variances.clamp(min=1).sqrt()


def noise_level(n_scores: int) -> float:
    """Return a z that the largest of so many null scores seldom passes."""
    return -float(torch.special.ndtri(torch.tensor(0.01 / max(n_scores, 1), dtype=torch.float64)))


def average_linkage(similarity: Tensor) -> NDArray[Any]:
    """Return SciPy's tree for similarities from 0 to 1."""
    distances = (1 - similarity.double()).clamp(min=0).cpu().numpy()
    return hierarchy.linkage(distances[np.triu_indices(len(distances), 1)], "average")
