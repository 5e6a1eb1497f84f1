"""From the posterior of f to the posterior of the effect sizes β: the paper's X†f, and a Bayesian version."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rate_torch.core.basis import Basis, Directions
from rate_torch.core.linalg import EPS, leading_eigen


@dataclass(frozen=True)
class Output:
    """One output of f in the basis U of the design: everything that the projections need from its n rows.

    Attributes:
        mean: a = Uᵀm, for the posterior mean m. Shape (r,).
        covariance: UᵀΩU, shape (r, r). The projections overwrite it.
        ones: Uᵀ1, shape (r,).
        spread: The sum of squares of m about its average.
        total: The sum of m.
        rounding: The variance that rounding alone gives a value of f.
    """

    mean: Tensor
    covariance: Tensor
    ones: Tensor
    spread: float
    total: float
    rounding: float
    n_rows: int
    n_draws: int | None


@dataclass(frozen=True)
class Effects:
    """A Gaussian posterior of β, with covariance Σ = W diag(variance) Wᵀ + outside · (I − WWᵀ).

    W has orthonormal columns. ``outside`` is 0 for the paper's method, where the precision Λ is the
    pseudo-inverse of Σ. ``coordinates`` is Wᵀμ.
    ``slack`` is how far below 1 rounding may leave an eigenvalue of a block of WWᵀ.
    """

    mean: Tensor
    W: Directions
    coordinates: Tensor
    variance: Tensor
    outside: float
    fidelity: float
    slack: float

    @property
    def outside_precision(self) -> float:
        return 1 / self.outside if self.outside else 0.0

    @cached_property
    def diagonals(self) -> tuple[Tensor, Tensor, Tensor]:
        """The diagonals of WWᵀ, Σ and Λ, from one pass over the design."""
        weights = torch.stack([torch.ones_like(self.variance), self.variance, 1 / self.variance], 1)
        inside, variance, precision = self.W.dense(lambda rows: rows.square() @ weights).T
        rest = torch.where(inside < 1 - self.slack, 1 - inside, 0)
        return inside, variance + self.outside * rest, precision + self.outside_precision * rest

    @property
    def alpha(self) -> Tensor:
        """α_j = λ_jᵀ Λ₋ⱼ† λ_j: Λ_jj − 1/Σ_jj where the range of Σ holds the j-th axis, and Λ_jj elsewhere."""
        inside, variance, precision = self.diagonals
        in_range = (inside >= 1 - self.slack) | bool(self.outside)
        return difference(precision, torch.where(in_range, 1 / variance, 0))


def difference(whole: Tensor, part: Tensor) -> Tensor:
    """Return whole − part, or 0 where only rounding is left."""
    return torch.where(whole - part > 1e-12 * whole, whole - part, 0)


def least_squares(basis: Basis, output: Output) -> Effects:
    """Return the posterior of β = X†f (equations S4 and S9 of the supplement)."""
    covariance = output.covariance
    floor = max(4 * output.rounding, 10 * EPS * float(covariance.trace()))
    variance, axes = _principal_axes(covariance, basis.d, floor)
    return _effects(basis, output, output.mean / basis.d, axes, variance, 0.0)


def _principal_axes(covariance: Tensor, d: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    """Diagonalise D⁻¹ · covariance · D⁻¹, leaving out the directions in which f varies by less than ``floor``."""
    lowered = covariance.clone()
    lowered.diagonal().sub_(floor)
    if not torch.linalg.cholesky_ex(lowered).info:
        del lowered
        variance, axes = torch.linalg.eigh(covariance / d / d[:, None])
        if variance[0] > 1e-7 * variance[-1]:
            return variance, axes
    # The matrix is singular or ill-conditioned. The SVD of a factor keeps twice the digits.
    values, vectors = leading_eigen(covariance, relative=0.0, absolute=floor)
    if len(values) == 0:
        raise ValueError(
            "The draws vary in no direction that the columns of X span, so the effect sizes have no "
            "posterior variance. Check that the draws belong to this X."
        )
    axes, sd, _ = torch.linalg.svd(vectors * values.sqrt() / d[:, None], full_matrices=False)
    return sd.square(), axes


def ridge(d: Tensor, a: Tensor, spread: float, n_rows: int, times: float = 1.0) -> tuple[float, float]:
    """Return ``times`` the ridge κ that maximises the marginal likelihood of the mean of f, and s² at that ridge."""
    unexplained = spread - float(a.square().sum())
    if unexplained < 1e-12 * spread or len(d) >= n_rows - 1:
        unexplained = 0.0

    def misfit(kappa: Tensor) -> Tensor:
        return (a.square() / (1 + d.square() / kappa)).sum(-1) + unexplained

    grid = n_rows * torch.logspace(-10, 4, 281, dtype=d.dtype, device=d.device)[:, None]
    loss = (d.square() / grid).log1p().sum(1) + (n_rows - 1) * misfit(grid).log()
    kappa = times * grid[loss <= loss.min() + 1e-6][0]  # on a plateau, do not let rounding choose
    return float(kappa), float(misfit(kappa)) / (n_rows - 1)


def redundancy(d: Tensor, n_rows: int) -> float:
    """Return a column's summed r² with all columns, itself included, averaged and less what chance gives.

    It is 1 for independent columns, and k when each has k − 1 copies. Geneticists call it the mean LD score.
    """
    n_columns = float(d.square().sum()) / n_rows
    return max(float(d.pow(4).sum()) / n_rows**2 / n_columns - (n_columns - 1) / (n_rows - 1), 1.0)


def bayesian(basis: Basis, output: Output) -> Effects:
    """Return the posterior of a ridge regression of f on a standardised design.

    With g = d / (d² + κ), the mean is V (g ∘ a) and the covariance is

        V [ diag(g) UᵀΩU diag(g) + diag(s² / (d² + κ)) ] Vᵀ + (s² / κ)(I − VVᵀ).

    The last two terms are the projection's own uncertainty, and give the covariance full rank.

    The marginal likelihood takes the residual for independent noise, although it is a smooth function of X. Where
    columns are near copies of each other, as pixels are, that lets their small differences fit it. So κ is
    multiplied by their redundancy.
    """
    d = basis.d
    kappa, residual_variance = ridge(d, output.mean, output.spread, output.n_rows, redundancy(d, output.n_rows))
    gain = d / (d.square() + kappa)
    own = residual_variance / (d.square() + kappa)
    covariance = _shrunk(output.covariance, output.n_draws).mul_(gain).mul_(gain[:, None])
    covariance.diagonal().add_(own)
    variance, axes = torch.linalg.eigh(covariance)
    return _effects(basis, output, gain * output.mean, axes, variance.clamp(min=own.min()), residual_variance / kappa)


def _shrunk(covariance: Tensor, n_draws: int | None) -> Tensor:
    """Shrink a sample covariance toward a multiple of I, in place, by the OAS rule (Chen et al. 2010)."""
    size, trace = len(covariance), float(covariance.trace())
    if n_draws is None or size == 1 or trace == 0:
        return covariance
    squares = float(torch.linalg.matrix_norm(covariance) / trace) ** 2
    excess = (n_draws - 2 / size) * (squares - 1 / size)
    weight = 1.0 if excess <= 0 else min(1.0, ((1 - 2 / size) * squares + 1) / excess)
    covariance.mul_(1 - weight).diagonal().add_(weight * trace / size)
    return covariance


def _fidelity(output: Output, fitted: Tensor) -> float:
    """Return 1 − var(m − U·fitted) / var(m)."""
    fitted_total = float(output.ones @ fitted)
    fitted_spread = float(fitted @ fitted) - fitted_total**2 / output.n_rows
    shared = float(output.mean @ fitted) - fitted_total * output.total / output.n_rows
    return min(max((2 * shared - fitted_spread) / output.spread, 0.0), 1.0)


def _effects(basis: Basis, output: Output, mean: Tensor, axes: Tensor, variance: Tensor, outside: float) -> Effects:
    """Carry a mean and principal axes from the basis V to the columns of the design."""
    condition = float(basis.d[0] / basis.d[-1]) if basis.wide else 1.0
    return Effects(
        mean=(basis.V @ mean[:, None]).dense()[:, 0],
        W=basis.V @ axes,
        coordinates=mean @ axes,
        variance=variance,
        outside=outside,
        fidelity=_fidelity(output, basis.d * mean),
        slack=min(max(10 * EPS * condition**2, 1e-12), 1e-6),
    )
