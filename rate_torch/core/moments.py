"""The posterior of f as the core sees it: a mean and a factor of the covariance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.distributions import LowRankMultivariateNormal, MultivariateNormal

from rate_torch._base.arrays import Array, as_tensor, for_float64
from rate_torch._base.checks import require_finite
from rate_torch.linalg.blocks import leading_eigen
from rate_torch.linalg.tolerances import EPS, precision


@dataclass(frozen=True)
class Moments:
    """The mean and covariance of C outputs at n rows, in float64.

    Attributes:
        mean: Shape (C, n).
        factor: Shape (C, K, n). Output c has covariance Ω = ``factor[c].T @ factor[c]``.
        n_draws: The number of draws behind the moments, or None when they are exact.
        precision: The relative rounding error in the values of f that they came from.
    """

    mean: Tensor
    factor: Tensor
    n_draws: int | None = None
    precision: float = EPS

    @classmethod
    def from_draws(cls, draws: Tensor) -> "Moments":
        """Summarise draws of shape (T, n) or (T, n, C)."""
        if len(draws) < 2:
            raise ValueError(f"RATE needs at least two posterior draws, but got {len(draws)}. Pass a hundred or more.")
        by_output = draws.reshape(*draws.shape[:2], -1).permute(2, 0, 1)
        factor = by_output.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
        mean = factor.mean(1)
        factor.sub_(mean[:, None]).div_((len(draws) - 1) ** 0.5)
        return cls(mean, factor, len(draws), precision(draws.dtype))

    @classmethod
    def from_covariance(cls, mean: Tensor, covariance: Tensor) -> "Moments":
        """Factor exact moments of shapes (C, n) and (C, n, n), which rounding may have left indefinite."""
        remedy = "Check that the model's training did not diverge."
        require_finite(mean, "The posterior mean", remedy)
        require_finite(covariance, "The posterior covariance", remedy)
        mean = for_float64(mean)
        covariance = for_float64(covariance).double()
        root, failed = torch.linalg.cholesky_ex(covariance)
        for c in failed.nonzero()[:, 0].tolist():
            values, vectors = leading_eigen((covariance[c] + covariance[c].T) / 2, relative=0.0)
            root[c] = 0
            root[c, :, : len(values)] = vectors * values.sqrt()
        return cls(mean.double(), root.mT, None, precision(mean.dtype))

    @classmethod
    def join(cls, parts: Iterable["Moments"], n_rows: int) -> "Moments":
        """Put together the moments of consecutive blocks of rows, holding one block at a time."""
        whole, start = None, 0
        for part in parts:
            stop = start + part.mean.shape[1]
            if stop - start == n_rows:
                return part
            if whole is None:
                mean, factor = (t.new_empty(*t.shape[:-1], n_rows) for t in (part.mean, part.factor))
                whole = replace(part, mean=mean, factor=factor)
            whole.mean[:, start:stop], whole.factor[:, :, start:stop] = part.mean, part.factor
            start = stop
        assert whole is not None
        return whole

    def row_averages(self) -> Tensor:
        """Return the averages over the rows of the mean and of the factor, shape (C, 1 + K)."""
        return torch.cat([self.mean.mean(1, keepdim=True), self.factor.mean(2)], 1)

    def stacked(self) -> Tensor:
        """Return a copy of the mean and the factor as one tensor, shape (C, 1 + K, n)."""
        return torch.cat([self.mean[:, None], self.factor], 1)

    def at(self, rows: slice | Tensor) -> "Moments":
        return replace(self, mean=self.mean[:, rows], factor=self.factor[:, :, rows])

    def of_outputs(self, outputs: Sequence[int]) -> "Moments":
        return replace(self, mean=self.mean[list(outputs)], factor=self.factor[list(outputs)])

    def to(self, device: torch.device) -> "Moments":
        return replace(self, mean=self.mean.to(device), factor=self.factor.to(device))


#: The posterior of f at some rows, as users hold it.
Draws = Array | MultivariateNormal | LowRankMultivariateNormal | Moments


def as_moments(draws: Draws, n_rows: int) -> Moments:
    """Return the moments of draws, or of a multivariate normal, over the ``n_rows`` rows of X."""
    if isinstance(draws, Moments):
        return draws
    if isinstance(draws, MultivariateNormal | LowRankMultivariateNormal):
        if draws.event_shape != (n_rows,) or len(draws.batch_shape) > 1:
            raise ValueError(
                f"The distribution must be over the {n_rows} rows of X, with at most one batch axis for the "
                f"outputs, but has batch shape {tuple(draws.batch_shape)} and event shape "
                f"{tuple(draws.event_shape)}."
            )
        covariance = draws.covariance_matrix.detach().reshape(-1, n_rows, n_rows)
        return Moments.from_covariance(draws.mean.detach().reshape(-1, n_rows), covariance)
    draws = as_tensor(draws, "draws")
    check_draws(draws, n_rows)
    return Moments.from_draws(draws)


def check_draws(draws: Tensor, n_rows: int) -> None:
    """Refuse draws that are not finite values of f at ``n_rows`` rows."""
    shape = tuple(draws.shape)
    if shape == (n_rows,):
        raise ValueError(
            "RATE needs at least two posterior draws, but got one vector, which is a point estimate. "
            f"Pass draws of shape (draws, {n_rows})."
        )
    if draws.ndim == 3 and shape[2] == n_rows:
        raise ValueError(
            f"draws has shape {shape}, and its last axis has the length of X, so it may be (chains, draws, rows). Join "
            f"the chains with draws.reshape(-1, {n_rows}). If the last axis holds outputs, rank them in two calls."
        )
    if draws.ndim not in (2, 3) or shape[1] != n_rows or 0 in shape[1:]:
        hint = "They look transposed." if n_rows in shape else "Check that X is (rows, features), not transposed."
        raise ValueError(
            f"X has {n_rows} rows, so draws must have shape (draws, {n_rows}) or (draws, {n_rows}, outputs), "
            f"but they have shape {shape}. {hint}"
        )
    require_finite(draws, "draws", "Check that the model's training or sampling did not diverge.")
