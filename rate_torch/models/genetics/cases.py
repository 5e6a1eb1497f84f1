"""Case/control traits: the logistic model of the covariates, and p-values that hold when cases are few."""

import math

import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

#: Newton steps, and the size of one that ends them.
_MAX_STEPS, _TOLERANCE = 50, 1e-8

#: The precision of a vague prior on log odds, per sd of a covariate or per allele. It keeps them finite where a column
#: separates the cases.
_PRIOR_PRECISION = 0.1

#: The normal approximation is good within so many standard deviations.
NEAR = 2.0

#: The tilt is looked for up to where it moves the log odds of the average sample by this much.
_FARTHEST = 30.0


def log_odds(basis: Tensor, y: Tensor, known: Tensor) -> Tensor:
    """Fit a logistic regression of the known y on orthonormal columns."""
    columns = basis * len(basis) ** 0.5
    prior = _PRIOR_PRECISION * torch.eye(columns.shape[1], dtype=y.dtype, device=y.device)
    coefficients = y.new_zeros(columns.shape[1])
    for _ in range(_MAX_STEPS):
        chance = (columns @ coefficients).sigmoid()
        slope = ((y - chance) * known) @ columns - prior @ coefficients
        step = torch.linalg.solve(columns.T * (chance * (1 - chance) * known) @ columns + prior, slope)
        coefficients += step / step.norm().clamp(min=1)
        if step.norm() < _TOLERANCE:
            break
    return columns @ coefficients


def saddlepoint(columns: Tensor, odds: Tensor, z: Tensor) -> Tensor:
    """Correct the z of each score Σ g (y − μ) for its skew (Dey, Schmidt, Abecasis and Lee 2017).

    ``columns`` holds each g, without the covariates' part, and ``odds`` the log odds of μ. The result has the two-sided
    p-value.
    """
    odds = odds[:, None]
    g = columns / _information(columns, odds).sqrt() * z.sign()
    log_tail = _upper_tail(g, odds, z.abs())
    log_p = torch.logaddexp(log_tail, _upper_tail(-g, odds, z.abs())).clamp(max=0)
    corrected = z.new_tensor(special.ndtri_exp(log_p.cpu().numpy() - math.log(2))).abs()
    # A score beyond all that independent samples could give is an artefact of their relatedness.
    return corrected.where(log_tail.isfinite(), z.abs()) * z.sign()


def converged_effects(columns: Tensor, odds: Tensor, effects: Tensor) -> Tensor:
    """Carry effects from the first Newton step of a logistic regression, which overshoots large ones, to its end."""
    odds = odds[:, None]
    null = odds.sigmoid()
    scores = effects * _information(columns, odds)
    slope, intercept = torch.zeros_like(effects), torch.zeros_like(effects)
    for _ in range(_MAX_STEPS):
        chance = torch.addcmul(odds + intercept, columns, slope).sigmoid_()
        weights = chance * (1 - chance)
        total = weights.sum(0)
        centre = (weights * columns).sum(0) / total
        excess = chance.sub_(null)
        gradient = scores - (excess * (columns - centre)).sum(0) - _PRIOR_PRECISION * slope
        step = (gradient / ((weights * (columns - centre).square()).sum(0) + _PRIOR_PRECISION)).clamp(-1, 1)
        slope += step
        intercept -= (excess.sum(0) / total + centre * step).clamp(-1, 1)
        if step.abs().max() < _TOLERANCE**0.5:
            break
    return slope


def _information(columns: Tensor, odds: Tensor) -> Tensor:
    return (odds.sigmoid() * (-odds).sigmoid())[:, 0] @ columns.square()


def _upper_tail(g: Tensor, odds: Tensor, score: Tensor) -> Tensor:
    """Return the log probability of at least each score, by Barndorff-Nielsen's formula.

    The tilt t solves K′(t) = score, for the cumulant generating function K. Newton's steps stay in a bracket.
    """
    centre = odds.sigmoid()[:, 0] @ g
    is_possible = score < g.clamp(min=0).sum(0) - centre
    low = torch.zeros_like(score)
    high = _FARTHEST / g.abs().mean(0)
    t = score.minimum(high / 2)
    for _ in range(_MAX_STEPS):
        chance = torch.addcmul(odds, g, t).sigmoid_()
        excess = (chance * g).sum(0) - centre - score
        curvature = (chance * (1 - chance) * g.square()).sum(0)
        if (excess.abs() * is_possible).max() < _TOLERANCE**0.5:
            break
        low, high = t.where(excess < 0, low), t.where(excess > 0, high)
        newton = t - excess / curvature
        t = newton.where((low <= newton) & (newton <= high), (low + high) / 2)
    cumulant = (functional.softplus(odds + g * t) - functional.softplus(odds)).sum(0) - t * centre
    w = (2 * (t * score - cumulant)).sqrt()
    log_tail = torch.special.log_ndtr(-w - (t * curvature.sqrt() / w).log() / w)
    # Near the end of the range the formula fails, and Chernoff's bound does not.
    return log_tail.nan_to_num(0).minimum(-w.square() / 2).where(is_possible, -torch.inf)
