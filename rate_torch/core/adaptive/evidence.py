"""The adaptive method's divergence: the cost of moving the mean of a set of effects to zero.

It starts from μ_Sᵀ Λ_SS μ_S, which is the paper's centrality plus the set's own evidence, and corrects
for two kinds of null feature that this favours: collinear ones, and large groups.
"""

import torch
from torch import Tensor

from rate_torch.core.effects import Effects
from rate_torch.linalg.basis import Basis
from rate_torch.linalg.blocks import top_with_ties
from rate_torch.linalg.sets import Sets
from rate_torch.linalg.tolerances import DEPENDENCE, EPS

#: Only this many of the strongest columns may shrink along with a set.
_PARTNERS = 512
#: Coordinate steps toward the minimum. This many end within a tenth of it.
_STEPS = 12
#: From its start, Newton's method reaches full precision in this many steps.
_NEWTON_STEPS = 8
#: A group's rank counts the eigenvalues above this share of the largest. V costs a digit beyond DEPENDENCE.
_RANK_CUTOFF = 10 * DEPENDENCE


def evidence(effects: Effects, basis: Basis, sets: Sets, n_columns: int) -> Tensor:
    """Return ½ min (t∘μ)ᵀ Λ (t∘μ) over t ∈ [0, 1]ᵖ with t_S = 1, on the scale of one degree of freedom.

    Only the first ``n_columns``, those of X, count as degrees. The rest are terms, which passed a test to get in.
    """
    mean = effects.mean
    outside = effects.outside_precision
    _, _, precision = effects.diagonals
    own_evidence = mean.square() * precision
    partners = top_with_ties(own_evidence, _PARTNERS)
    kld = mean.new_zeros(sets.count)
    if len(partners) == 0:
        return kld
    excess = 1 / effects.variance - outside  # Λ = W diag(excess) Wᵀ + outside · I
    partner_rows = effects.W[partners] * mean[partners, None]
    partner_precision = (partner_rows * excess) @ partner_rows.T
    partner_precision.diagonal().copy_(own_evidence[partners])
    cross_precision = effects.W @ (partner_rows * excess).T

    for numbers, columns in sets.batches(effects.W.block_length):
        means = mean[columns]
        if columns.shape[1] == 1:
            start = own_evidence[columns[:, 0]]
            ranks = torch.ones_like(means[:, 0])
        else:
            shift = (means[..., None] * effects.W[columns]).sum(1)
            start = shift.square() @ excess + outside * means.square().sum(1)
            ranks = _ranks(basis.V[columns] * basis.d * (columns < n_columns)[..., None])
        slope = (means[..., None] * cross_precision[columns]).sum(1)
        members = (columns[..., None] == partners).any(1)
        kld[numbers] = one_degree((start - _greedy_descent(slope, partner_precision, members)).clamp(min=0), ranks) / 2
    return kld


def _ranks(columns: Tensor) -> Tensor:
    """Return the rank of each set of columns, given as (B, size, r)."""
    gram = columns @ columns.mT if columns.shape[1] <= columns.shape[2] else columns.mT @ columns
    return torch.linalg.matrix_rank(gram, hermitian=True, rtol=_RANK_CUTOFF).clamp(min=1).double()


def _greedy_descent(slope: Tensor, partner_precision: Tensor, members: Tensor) -> Tensor:
    """Return how far greedy coordinate steps lower 2 slope·t + tᵀ partner_precision t over t ∈ [0, 1], for each row."""
    decrease = slope.new_zeros(len(slope))
    curvature = partner_precision.diagonal()
    shrunk = torch.zeros_like(slope)
    room = (~members).double()
    for _ in range(_STEPS):
        step = torch.addcdiv(shrunk, slope, curvature, value=-1).clamp_(min=0).clamp_(max=room).sub_(shrunk)
        change, best = torch.addcmul(slope, step, curvature, value=0.5).mul_(step).min(1, keepdim=True)
        taken = step.gather(1, best)
        shrunk.scatter_add_(1, best, taken)
        slope.addcmul_(partner_precision[best[:, 0]], taken)
        decrease -= 2 * change[:, 0]
    return decrease


def one_degree(statistic: Tensor, degrees: Tensor) -> Tensor:
    """Convert χ² values to the χ²₁ values with the same Chernoff bound on the tail, which cannot underflow.

    For x > k it solves y − 1 − log y = x − k − k log(x/k) by Newton's method. Otherwise y = x/k.
    """
    ratio = statistic / degrees
    target = (degrees * (ratio - 1 - ratio.log())).clamp(min=EPS**2)
    excess = target + (2 * target).sqrt()  # above the root, from where the steps fall monotonically
    for _ in range(_NEWTON_STEPS):
        excess = excess - (excess - excess.log1p() - target) * (1 + excess) / excess
    return torch.where((ratio > 1) & (degrees > 1), 1 + excess, ratio)
