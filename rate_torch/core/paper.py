"""The published method (Crawford, Flaxman, Runcie and West 2019). Equation numbers are its supplement's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.core.centrality import centrality
from rate_torch.core.effects import Effects, Output
from rate_torch.core.method import Fit, Method
from rate_torch.core.moments import Moments
from rate_torch.core.terms import Term
from rate_torch.linalg.basis import Basis, Factorisation
from rate_torch.linalg.blocks import leading_eigen
from rate_torch.linalg.sets import Sets
from rate_torch.linalg.tolerances import EPS

#: Past this ratio of eigenvalues, eigh leaves the smallest fewer than nine digits.
_MAX_CONDITION = 1e7


@dataclass(frozen=True)
class PaperMethod(Method):
    """β = X†f on X as given, and KLD_j = ½ α_j μ_j² (S6) or, if ``exact``, S5."""

    exact: bool = False
    name = "paper"
    centres = False
    asks_model = False
    n_draws = 256
    if_all_zero = (
        "The paper's method scores a feature by its effect on the others, which is zero when the effects are "
        "independent or there is no other feature. Use method='adaptive'."
    )

    def require_rank(self, rank: int, n_columns: int) -> None:
        if self.exact and rank < n_columns:
            raise ValueError(
                f"exact=True needs a covariance of full rank, but the {n_columns} effect sizes span at most {rank} "
                "dimensions. It takes more rows and more draws than features, no rank= and no duplicated columns. "
                "Leave exact out to use the paper's approximation."
            )

    def choose_terms(self, linear: Factorisation, moments: Moments, searched: Tensor) -> list[list[Term]]:
        return [[] for _ in moments.mean]

    def project(self, basis: Basis, output: Output) -> Effects:
        """With X = UDVᵀ, β has mean V D⁻¹ Uᵀm (S4) and covariance V D⁻¹ UᵀΩU D⁻¹ Vᵀ (S9)."""
        rounding = max(4 * output.rounding, 10 * EPS * float(output.covariance.trace()))  # in f, or in the products
        variance, axes = _principal_axes(output.covariance, basis.d, rounding)
        return Effects.of(basis, output, output.mean / basis.d, axes, variance, 0.0)

    def divergence(self, fit: Fit, sets: Sets, nullified: Tensor) -> Tensor:
        self.require_rank(len(fit.effects.variance), len(fit.effects.mean))
        return centrality(fit.effects, sets, nullified, exact=self.exact)


def _principal_axes(covariance: Tensor, d: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    """Diagonalise D⁻¹ · covariance · D⁻¹, leaving out the directions in which f varies by less than ``floor``."""
    lowered = covariance.clone()
    lowered.diagonal().sub_(floor)
    if not torch.linalg.cholesky_ex(lowered).info:
        del lowered
        variance, axes = torch.linalg.eigh(covariance / d / d[:, None])
        if variance[-1] < _MAX_CONDITION * variance[0]:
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
