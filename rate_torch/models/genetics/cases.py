"""Case/control traits: the logistic model of the covariates, and p-values that hold when cases are few."""

import math

import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

#: Newton steps, and the size of one that ends them.
_MAX_STEPS, _TOLERANCE = 50, 1e-8

#: The precision of a vague prior on the coefficients of columns of variance 1. It keeps them finite if a covariate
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


def saddlepoint(columns: Tensor, odds: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
    """Correct the z of each score Σ g (y − μ) for its skew (Dey, Schmidt, Abecasis and Lee 2017).

    ``columns`` holds each g, without the covariates' part, and ``odds`` the log odds of μ.

    Returns:
        The z with the two-sided p-value, and the factor from the one-step effect to that of greatest likelihood.
    """
    odds = odds[:, None]
    chance = odds.sigmoid()
    g = columns / ((chance * (1 - chance)).T @ columns.square()).sqrt() * z.sign()
    log_tail, tilt = _upper_tail(g, odds, z.abs())
    log_p = torch.logaddexp(log_tail, _upper_tail(-g, odds, z.abs())[0]).clamp(max=0)
    corrected = z.new_tensor(special.ndtri_exp(log_p.cpu().numpy() - math.log(2))).abs()
    # A score beyond all that independent samples could give is an artefact of their relatedness.
    is_possible = log_tail.isfinite()
    return corrected.where(is_possible, z.abs()) * z.sign(), (tilt / z.abs()).where(is_possible, 1)


def _upper_tail(g: Tensor, odds: Tensor, score: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log probability of at least each score, by Barndorff-Nielsen's formula, and the tilt t.

    t solves K′(t) = score, for the cumulant generating function K. Newton's steps are kept inside a bracket.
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
    return log_tail.nan_to_num(0).minimum(-w.square() / 2).where(is_possible, -torch.inf), t
