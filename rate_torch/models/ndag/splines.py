"""Each predictor's basis, rotated so that its columns are orthogonal and their coefficients independent."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.linalg.splines import b_splines
from rate_torch.models.ndag.priors import DEFAULT_COLUMNS, PAPER_COLUMNS, Prior

#: What makes the paper's penalty proper. It was calibrated to Web Table 1.
_CORNER = 1e-4


def penalty(size: int, corner: float = _CORNER) -> Tensor:
    """Return K = Δ₂ᵀΔ₂, with ``corner`` added to its first two diagonal entries."""
    differences = torch.eye(size, dtype=torch.float64).diff(n=2, dim=0)
    return differences.T @ differences + torch.diag(corner * (torch.arange(size) < 2).double())


def uniform_splines(u: Tensor, count: int) -> Tensor:
    """Evaluate cubic B-splines with equal knots on [0, 1], continued in straight lines outside."""
    knots = torch.arange(-3, count + 1, dtype=u.dtype, device=u.device) / (count - 3)
    beyond = u - u.clamp(0, 1)
    return b_splines(u, knots) + beyond[..., None] * b_splines(u, knots, derivative=1)


def without_intercept(values: Tensor, kappa: float) -> Tensor:
    """Multiply by D^½ along the rows (axis −2), where D = I − 11ᵀ / (n + κ) integrates the intercept out."""
    return values - (1 - (kappa / (values.shape[-2] + kappa)) ** 0.5) * values.mean(-2, keepdim=True)


@dataclass(frozen=True)
class SplineBasis:
    """Maps each predictor's values to its M columns: [1, u, splines(u)] @ transform, with u = (x − low) / width."""

    low: Tensor
    width: Tensor
    transform: Tensor

    @classmethod
    def fit(cls, X: Tensor, prior: Prior) -> "SplineBasis":
        margin = 0.1 * X.std(0) * prior.from_paper
        low = X.amin(0) - margin
        width = X.amax(0) - X.amin(0) + 2 * margin
        raw = _raw(((X - low) / width).T, PAPER_COLUMNS if prior.from_paper else DEFAULT_COLUMNS + 1)
        transform = _paper_transform(raw, prior.kappa) if prior.from_paper else _default_transform(raw)
        return cls(low, width, transform[:, :, : prior.variances.shape[1]])

    def __call__(self, X: Tensor, predictors: Tensor | slice = slice(None)) -> Tensor:
        """Map those predictors' values (n, J) to their columns (J, n, M)."""
        u = ((X - self.low[predictors]) / self.width[predictors]).T
        return _raw(u, self.transform.shape[1] - 2) @ self.transform[predictors]


def _raw(u: Tensor, count: int) -> Tensor:
    return torch.cat([torch.ones_like(u)[..., None], u[..., None], uniform_splines(u, count)], -1)


def _paper_transform(raw: Tensor, kappa: float) -> Tensor:
    """Diagonalise XᵀDX against the penalty K."""
    root = torch.linalg.cholesky(penalty(PAPER_COLUMNS).to(raw.device)).inverse().T
    whitened = without_intercept(raw[..., 2:], kappa) @ root
    return torch.nn.functional.pad(root @ torch.linalg.eigh(whitened.mT @ whitened).eigenvectors, (0, 0, 2, 0))


def _default_transform(raw: Tensor) -> Tensor:
    """Give the standardised predictor, then the principal components of what the penalised splines add to it."""
    n = raw.shape[1]
    line = raw[..., :2]
    splines = raw[..., 2:]
    values, vectors = torch.linalg.eigh(penalty(splines.shape[2], corner=0).to(raw.device))
    penalised = (vectors[:, 2:] / values[2:].sqrt()).expand(len(raw), -1, -1)
    curves = torch.cat([-torch.linalg.solve(line.mT @ line, line.mT @ splines @ penalised), penalised], 1)
    variances, axes = torch.linalg.eigh((raw @ curves).mT @ (raw @ curves) / n)
    kept = variances > (1e-7 * variances[:, -1:]).clamp(min=1e-20)  # a predictor with few values has few curves
    curves = curves @ axes
    # A curve that the data barely sees would be scaled up until it is huge in the gaps between the points.
    everywhere = _raw(torch.linspace(0, 1, 64, dtype=raw.dtype, device=raw.device), splines.shape[2]) @ curves
    variances = torch.maximum(variances, everywhere.square().mean(1) / n)
    curves = (curves * torch.where(kept, variances.rsqrt(), 0)[:, None]).flip(2)
    sd, mean = torch.std_mean(raw[..., 1], 1, correction=0)
    straight = torch.nn.functional.pad(torch.stack([-mean / sd, 1 / sd], 1), (0, splines.shape[2]))
    return torch.cat([straight[..., None], curves], 2)
