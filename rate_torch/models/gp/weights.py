"""The posterior of f in GP regression and BKRR, averaged over the draws of the variances."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.models.covariates import Covariates

#: The draws of the variances to average over, and the directions in which they may move the mean.
_AVERAGED, _AXES = 2000, 24

#: As shares of the largest eigenvalue: a kernel computed in float32 may be indefinite by the first, and eigh leaves
#: errors of the second.
_INDEFINITE, _ZERO = 1e-6, 1e-13


def eigenbasis(K: Tensor, covariates: Covariates | None) -> tuple[Tensor, Tensor]:
    """Return K's eigenvalues and vectors, in the space that is orthogonal to any covariates."""
    dropped = 0
    if covariates is not None:  # give their directions an eigenvalue above all others, and cut those off
        basis = covariates.basis
        dropped = covariates.basis.shape[1]
        K = covariates.removed_from(covariates.removed_from(K).T).addmm_(basis, basis.T, alpha=2 * float(K.norm()))
    e, Q = torch.linalg.eigh(K)
    e, Q = e[: len(e) - dropped], Q[:, : len(e) - dropped]
    if e[0] < -_INDEFINITE * e[-1] or e[-1] <= 0:
        raise ValueError(
            f"The kernel is not positive semi-definite: its matrix has eigenvalues from {e[0]:.3g} to {e[-1]:.3g}. "
            "Use a valid covariance function."
        )
    return torch.where(e > _ZERO * e[-1], e, 0), Q


@dataclass(frozen=True)
class Weights:
    """One standardised trait's posterior. At rows whose covariances with the training rows are k, and B = k Q:

    the mean of f is B · mean, and its covariance is signal · K − B diag(explained) Bᵀ + B spreadᵀ spread Bᵀ.

    Attributes:
        spread: A factor of the covariance of the conditional mean, which the variances' uncertainty causes.
        remaining: E[w τ²]: at the training rows, the conditional variance of f along each eigenvector.
    """

    mean: Tensor
    explained: Tensor
    spread: Tensor
    remaining: Tensor
    signal: float
    noise: float

    @classmethod
    def of(cls, e: Tensor, z: Tensor, variances: Tensor) -> "Weights":
        """Average over draws of (σ², τ²), shape (draws, 2)."""
        signal, noise = variances[:: max(len(variances) // _AVERAGED, 1)].split(1, 1)
        gain = signal / (signal * e + noise)
        average = gain.mean(0)
        deviations = (gain - average).mul_(z * (e > 0))
        # Two variances move the mean along few directions, which a few of the draws span.
        axes = torch.linalg.qr(deviations[:: max(len(gain) // _AXES, 1)].T).Q
        spread = torch.linalg.qr(deviations @ axes / len(gain) ** 0.5, mode="r").R @ axes.T
        explained, remaining = torch.cat([signal, noise], 1).T @ gain / len(gain)
        return cls(average * z, explained, spread, remaining * e, float(signal.mean()), float(noise.mean()))

    def covariance(self, prior: Tensor, B: Tensor) -> Tensor:
        extra = B @ self.spread.T
        return (self.signal * prior).addmm_(B * self.explained, B.T, alpha=-1).addmm_(extra, extra.T)

    def variance(self, prior: Tensor, B: Tensor) -> Tensor:
        """Return the diagonal of :meth:`covariance`, given that of the prior."""
        return self.signal * prior - B.square() @ self.explained + (B @ self.spread.T).square().sum(1)

    def training_factor(self, e: Tensor, Q: Tensor) -> Tensor:
        """Return a factor of the covariance at the training rows, where B = Q diag(e) if there are no covariates."""
        return torch.cat([(Q * self.remaining.sqrt()).T, (self.spread * e) @ Q.T])
