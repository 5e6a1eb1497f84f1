"""The default score: the projection's divergence and the model's reliance together. docs/method.md derives it."""

import torch
from torch import Tensor

from rate_torch.core.sample import Sample
from rate_torch.linalg.tolerances import TINY
from rate_torch.questions.importance.reliance import Reliance

#: Among faint features the projection tells real effects from overfitting far better than reliance does. So it
#: counts this many times, up to this share.
_FAINT_WEIGHT, _FAINT_SHARE = 3, 0.1

#: The projection adds at most this many times a feature's share of the reliance, and so nothing to an ignored one.
_MOST_GAIN = 10

#: In an image or a sequence, neighbours are near copies, and it takes so many rows for each to tell them apart.
_ROWS_PER_PIXEL = 10


def blend(projected: Tensor, fidelity: Tensor, reliance: Reliance, sample: Sample, shape: torch.Size) -> Tensor:
    """Return each output's divergences, shape (C, features), in proportion to

        ρ* + min(φπ*/2 + 0.1, 3π, 10ρ*).

    ρ is the share of the reliance, and φ the held-out fidelity. π is the share of the projection's divergence, times
    the share that X has of the rows needed to determine the effects. A star means that each cluster has its joint
    weight. The total stays the projection's, but is at least var(m) / 2 mean(var f), the divergence of m as a whole.
    """
    factors = reliance.cluster_factors().T.cpu()
    rows_needed = int(sample.columns.varies.sum()) * (_ROWS_PER_PIXEL if len(shape) > 1 else 1)
    determined = min(sample.n_rows / rows_needed, 1)
    rho = _shares(reliance.by_output.T.cpu() * factors)
    strong = fidelity[:, None] * determined * _shares(projected * factors) / 2 + _FAINT_SHARE
    added = torch.minimum(strong, _FAINT_WEIGHT * determined * _shares(projected))
    is_known = reliance.measured.cpu() & rho.any(1, keepdim=True)
    added = torch.where(is_known, added.minimum(_MOST_GAIN * rho), added)
    mean, factor = sample.moments.mean, sample.moments.factor
    posterior_variance = torch.linalg.vector_norm(factor, dim=(1, 2)).square() / mean.shape[1]
    total = projected.sum(1).maximum((mean.var(1) / posterior_variance / 2).cpu())
    return _shares(rho + added) * total[:, None]


def _shares(values: Tensor) -> Tensor:
    return values / values.sum(1, keepdim=True).clamp(min=TINY)
