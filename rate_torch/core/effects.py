"""What a projection takes and gives: the posterior of f in the design's basis, and that of the effect sizes β."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from rate_torch.linalg.basis import Basis, Directions
from rate_torch.linalg.tolerances import CANCELLATION, EPS

#: However ill-conditioned the design, a leverage this far below 1 is not 1.
_MAX_SLACK = 1e-6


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

    def fidelity(self, fitted: Tensor) -> float:
        """Return 1 − var(m − U·fitted) / var(m)."""
        fitted_total = float(self.ones @ fitted)
        fitted_spread = float(fitted @ fitted) - fitted_total**2 / self.n_rows
        shared = float(self.mean @ fitted) - fitted_total * self.total / self.n_rows
        return min(max((2 * shared - fitted_spread) / self.spread, 0.0), 1.0)


@dataclass(frozen=True)
class Effects:
    """A Gaussian posterior of β, with covariance Σ = W diag(variance) Wᵀ + outside · (I − WWᵀ).

    W has orthonormal columns. ``outside`` is 0 for the paper's method, where the precision Λ is the
    pseudo-inverse of Σ. ``coordinates`` is Wᵀμ.
    ``slack`` is how far below 1 rounding may leave an eigenvalue of a block of WWᵀ.
    ``held_out_fidelity`` estimates the fidelity at new rows, if the method can.
    """

    mean: Tensor
    W: Directions
    coordinates: Tensor
    variance: Tensor
    outside: float
    fidelity: float
    slack: float
    held_out_fidelity: float = 1.0

    @classmethod
    def of(cls, basis: Basis, output: Output, mean: Tensor, axes: Tensor, variance: Tensor, outside: float) -> Self:
        """Carry a mean and principal axes from the basis V to the columns of the design."""
        # A wide design's V is computed as XᵀU/d, and loses orthogonality with the square of the condition number.
        condition = float(basis.d[0] / basis.d[-1]) if basis.wide else 1.0
        return cls(
            mean=(basis.V @ mean[:, None]).dense()[:, 0],
            W=basis.V @ axes,
            coordinates=mean @ axes,
            variance=variance,
            outside=outside,
            fidelity=output.fidelity(basis.d * mean),
            slack=min(max(10 * EPS * condition**2, CANCELLATION), _MAX_SLACK),
        )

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
    return torch.where(whole - part > CANCELLATION * whole, whole - part, 0)
