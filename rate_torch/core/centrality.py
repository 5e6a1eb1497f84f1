"""The paper's centrality: the KL divergence that fixing a set of effects at zero causes in the others.

For a set S it is ½ μ_Sᵀ α_S μ_S (equation S6), and that splits into two closed forms:

    μ_Sᵀ α_S μ_S = ‖L_Sᵀ μ_S‖² − ‖P z‖²

Here Λ = LLᵀ, z is the whitened mean, and P projects on the whitened directions that β_S fixes: those
combinations of β_S that lie in the range of Σ. When Σ has full rank, ‖P z‖² = μ_Sᵀ Σ_SS⁻¹ μ_S.
"""

import torch
from torch import Tensor

from rate_torch.core.effects import Effects, difference
from rate_torch.linalg.sets import Sets


def centrality(effects: Effects, sets: Sets, nullified: Tensor, *, exact: bool) -> Tensor:
    """Return the KLD of each set joined with the nullified columns, by S6 or, if ``exact``, by S5."""
    sets = sets.where(~torch.isin(sets.column, nullified))
    kld = effects.mean.new_zeros(sets.count)
    if len(nullified) == 0 and not exact:
        single = (sets.sizes == 1)[sets.owner]
        kld[sets.owner[single]] = (effects.alpha * effects.mean.square() / 2)[sets.column[single]]
        sets = sets.where(~single)
        if len(sets.column) == 0:
            return kld
    union = _Union(effects, nullified, exact)
    for numbers, columns in sets.batches(effects.W.block_length):
        kld[numbers] = union.kld(columns)
    return kld


class _Union:
    """Scores R ∪ S for many sets S. What depends on the nullified columns R alone is computed once."""

    def __init__(self, effects: Effects, nullified: Tensor, exact: bool) -> None:
        self.effects, self.exact = effects, exact
        self.sd = effects.variance.sqrt()
        self.full_rank = len(self.sd) == len(effects.mean)
        self.rows = effects.W[nullified]
        self.shift = effects.mean[nullified] @ self.rows / self.sd

        _, singular, axes = torch.linalg.svd(self.rows, full_matrices=False)
        share = singular.square()
        fixed = share >= 1 - effects.slack
        self.fixed = torch.linalg.qr((axes[fixed] * self.sd).T).Q
        # Along the other axes R fixes nothing alone, but does so more readily together with S.
        self.loose = axes[~fixed]
        self.stretch = (1 - share[~fixed]).rsqrt() - 1
        self.whitened_mean = effects.coordinates / self.sd

    def kld(self, columns: Tensor) -> Tensor:
        rows = self.effects.W[columns]
        shift = self.shift + (self.effects.mean[columns][..., None] * rows).sum(1) / self.sd
        own = (self.whitened_mean @ self.fixed).square().sum() + self._newly_fixed(rows)
        divergence = difference(shift.square().sum(1), own)
        return (divergence + self._shape_change(rows) if self.exact else divergence) / 2

    def _newly_fixed(self, rows: Tensor) -> Tensor:
        """Return the part of ‖P z‖² that S adds to that of R."""
        if self.full_rank:
            return self._components(rows).square().sum(1)
        own = rows.new_zeros(len(rows))
        rows = self._stretched(rows)
        may_fix = rows.square().sum((1, 2)) >= 1 - self.effects.slack
        _, singular, axes = torch.linalg.svd(rows[may_fix], full_matrices=False)
        fixed = singular.square() >= 1 - self.effects.slack  # these come first, so QR sees no other before them
        own[may_fix] = (self._components(self._stretched(axes)) * fixed).square().sum(1)
        return own

    def _stretched(self, rows: Tensor) -> Tensor:
        return rows + (rows @ self.loose.T * self.stretch) @ self.loose

    def _components(self, rows: Tensor) -> Tensor:
        """Return the whitened mean's components along the rows, made orthonormal and orthogonal to R's."""
        return self.whitened_mean @ torch.linalg.qr(_beyond(rows * self.sd, self.fixed).mT).Q

    def _shape_change(self, rows: Tensor) -> Tensor:
        """Return tr M − size − log det M for M = Σ_SS Λ_SS on the union: what S5 has and S6 leaves out."""
        given = (self.rows * self.sd, self.rows / self.sd)
        added = (rows * self.sd, rows / self.sd)

        def trace(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor:
            return ((first[0] @ second[0].mT) * (first[1] @ second[1].mT)).sum((-2, -1))

        total = trace(given, given) + 2 * trace(added, given) + trace(added, added)
        floor = rows.new_full((len(rows),), len(self.rows) + rows.shape[1])
        for before, after in zip(given, added, strict=True):
            span, triangle = torch.linalg.qr(before.T)
            floor += _log_det(triangle) + _log_det(torch.linalg.qr(_beyond(after, span).mT, mode="r").R)
        return difference(total, floor)


def _beyond(rows: Tensor, span: Tensor) -> Tensor:
    return rows - rows @ span @ span.T


def _log_det(triangle: Tensor) -> Tensor:
    """Return log det(RᵀR) for a triangular R."""
    return triangle.diagonal(dim1=-2, dim2=-1).square().log().sum(-1)
