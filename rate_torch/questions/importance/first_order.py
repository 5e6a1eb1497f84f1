"""Reliance to first order, for all features from one backward pass."""

import torch
from torch import Tensor

from rate_torch.linalg.sets import Sets
from rate_torch.questions.importance.perturbation import Perturbation

#: The rows at which gradients are taken. Beyond four outputs there are fewer, down to the second number.
_ROWS, _FEWEST_ROWS = 256, 16

#: Gradients that would take more than 256 MB are done without.
_MOST_CELLS = 2**26


class FirstOrder:
    """With the gradient g and the step d = x′ − x, δ ≈ Σ g_j d_j. Without gradients, everything here is 0.

    Attributes:
        reliance: Σ_j E g_j² var(x_j) over a feature's columns, shape (features, C). A group's value is corrected for
            its columns' correlations by E (Σ g_j d_j)² / E Σ (g_j d_j)².
        is_flat: Whether each column's gradient is 0 throughout.
    """

    def __init__(self, ask: Perturbation, sets: Sets, variances: Tensor, *, wanted: bool) -> None:
        n_outputs = ask.replacer.values.shape[2]
        n_rows = min(max(_ROWS * 4 // max(n_outputs, 4), _FEWEST_ROWS), len(ask.rows))
        gradients = (
            ask.replacer.gradients(n_rows) if wanted and n_rows * n_outputs * len(variances) <= _MOST_CELLS else None
        )
        if gradients is None:
            gradients = variances.new_zeros(1, n_outputs, len(variances))
        by_column = gradients * ask.steps[: len(gradients), None]
        self.changes = sets.sums(by_column)
        together = self.changes.square().sum(0)
        apart = sets.sums(by_column.square().sum(0))
        squares = gradients.square().mean(0)
        self.reliance = (sets.sums(squares * variances) * torch.where(apart > 0, together / apart, 1)).T.contiguous()
        self.is_flat = squares.sum(0) == 0

    def joint(self, features: Tensor) -> Tensor:
        """Return the reliance on some features together, summed over the outputs."""
        return self.changes[:, :, features].sum(2).square().mean(0).sum() / 2
