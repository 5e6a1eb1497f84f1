"""A Bayesian projection: the posterior of a ridge regression of f on a standardised design."""

from dataclasses import replace

import torch
from torch import Tensor

from rate_torch.core.effects import Effects, Output
from rate_torch.linalg.basis import Basis
from rate_torch.linalg.tolerances import CANCELLATION

#: The ridge is looked for from 1e-10·n to 1e4·n, at 20 values a decade.
_RIDGE_GRID = (-10, 4, 281)

#: Deviances this close are a plateau, on which the smallest ridge wins, so that rounding does not choose.
_PLATEAU = 1e-6


def best_ridge(d: Tensor, a: Tensor, spread: float, n_rows: int) -> tuple[float, float]:
    """Return the ridge κ of greatest marginal likelihood, and the residual variance s² at that ridge.

    The model is m ~ N(0, s² (I + XXᵀ/κ)). With a = Uᵀm and s² profiled out, its deviance is

        Σ log(1 + d²/κ) + (n − 1) log RSS(κ),    RSS(κ) = Σ a² / (1 + d²/κ) + ‖m‖² − ‖a‖².
    """
    unexplained = spread - float(a.square().sum())
    if unexplained < CANCELLATION * spread or len(d) >= n_rows - 1:
        unexplained = 0.0

    def rss(kappa: Tensor) -> Tensor:
        return (a.square() / (1 + d.square() / kappa)).sum(-1) + unexplained

    grid = n_rows * torch.logspace(*_RIDGE_GRID, dtype=d.dtype, device=d.device)[:, None]
    deviance = (d.square() / grid).log1p().sum(1) + (n_rows - 1) * rss(grid).log()
    kappa = grid[deviance <= deviance.min() + _PLATEAU][0]
    return float(kappa), float(rss(kappa)) / (n_rows - 1)


def ridge_projection(basis: Basis, output: Output) -> Effects:
    """With g = d / (d² + κ), the effects have the mean V (g ∘ a) and the covariance

        V [ diag(g) UᵀΩU diag(g) + diag(s² / (d² + κ)) ] Vᵀ + (s² / κ)(I − VVᵀ).

    The last two terms are the projection's own uncertainty, and give the covariance full rank.
    """
    d = basis.d
    kappa, residual_variance = best_ridge(d, output.mean, output.spread, output.n_rows)
    gain = d / (d.square() + kappa)
    own_variance = residual_variance / (d.square() + kappa)
    covariance = shrink(output.covariance, output.n_draws).mul_(gain).mul_(gain[:, None])
    covariance.diagonal().add_(own_variance)
    variance, axes = torch.linalg.eigh(covariance)
    variance = variance.clamp(min=own_variance.min())
    effects = Effects.of(basis, output, gain * output.mean, axes, variance, residual_variance / kappa)
    return replace(effects, held_out_fidelity=_cross_validated(d, kappa, output))


def shrink(covariance: Tensor, n_draws: int | None) -> Tensor:
    """Shrink a sample covariance S of size r to (1 − ρ) S + ρ (tr S / r) I, in place. An exact one is left alone.

    ρ is the oracle approximating shrinkage (Chen, Wiesel, Eldar and Hero 2010, equation 23), for T − 1 degrees of
    freedom. With q = tr S² / tr² S, it is min(1, ((1 − 2/r) q + 1) / ((T − 2/r)(q − 1/r))).
    """
    size = len(covariance)
    trace = float(covariance.trace())
    if n_draws is None or size == 1 or trace == 0:
        return covariance
    q = float(torch.linalg.matrix_norm(covariance) / trace) ** 2
    denominator = (n_draws - 2 / size) * (q - 1 / size)
    rho = 1.0 if denominator <= 0 else min(1.0, ((1 - 2 / size) * q + 1) / denominator)
    covariance.mul_(1 - rho).diagonal().add_(rho * trace / size)
    return covariance


def _cross_validated(d: Tensor, kappa: float, output: Output) -> float:
    """Return the R² at new rows, by generalised cross-validation (Golub, Heath and Wahba 1979).

    That is 1 − (RSS / TSS) / (1 − df / (n − 1))², where df = Σ d² / (d² + κ).
    """
    left = kappa / (d.square() + kappa)
    n_unspanned = max(output.n_rows - 1 - len(d), 0)
    rss = float((left * output.mean).square().sum())
    if n_unspanned:
        rss += max(output.spread - float(output.mean.square().sum()), 0)
    freedom = (float(left.sum()) + n_unspanned) / (output.n_rows - 1)
    return max(1 - rss / output.spread / freedom**2, 0.0)
