"""A Gaussian over rows, and draws from a Gaussian process that stay the same functions at any rows."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch._base.arrays import for_float64
from rate_torch.core.moments import Moments
from rate_torch.linalg.tolerances import precision

#: The most values of f that a draw remembers, unless its first call has more. A call costs the cube of this.
_MAX_REMEMBERED = 4096

#: How far above the size of its rounding an eigenvalue must stand to be used.
_MARGIN = 10


@dataclass
class Gaussian:
    """C outputs at n rows.

    Attributes:
        mean: Shape (C, n).
        covariance: Shape (C, n, n) for independent outputs, or (1, C·n, C·n), ordered output by output.
    """

    mean: Tensor
    covariance: Tensor

    def __post_init__(self) -> None:
        self.mean = for_float64(self.mean)
        self.covariance = for_float64(self.covariance)

    def without_white_noise(self) -> "Gaussian":
        """Given that the last row is a copy of the first, drop it, and the variance that the two do not share."""
        n = self.mean.shape[1] - 1
        noise = self.covariance[:, 0, 0] - self.covariance[:, 0, n]
        return Gaussian(self.mean[:, :n], self.covariance[:, :n, :n] - torch.diag_embed(noise[:, None].expand(-1, n)))

    def marginals(self, *, centre: bool) -> tuple[Tensor, Tensor]:
        """Return each output's own mean and covariance, if ``centre`` after taking away the outputs' average."""
        outputs, n = self.mean.shape
        mean = self.mean.double()
        weights = torch.eye(outputs, dtype=mean.dtype, device=mean.device) - centre / outputs
        if len(self.covariance) == outputs:
            return weights @ mean, torch.tensordot(weights.square(), self.covariance.double(), 1)
        joint = self.covariance.double().reshape(outputs, n, outputs, n)
        return weights @ mean, torch.einsum("ca,aibj,cb->cij", weights, joint, weights)

    def draws(self, n_draws: int) -> Tensor:
        """Return draws of shape (n_draws, n, C)."""
        moments = Moments.from_covariance(self.mean.reshape(len(self.covariance), -1), self.covariance)
        noise = moments.factor.new_empty(len(moments.factor), n_draws, moments.factor.shape[1]).normal_()
        return ((noise @ moments.factor).movedim(1, 0).reshape(n_draws, *self.mean.shape) + self.mean).mT


Component = Callable[[Tensor], Gaussian]


class Paths:
    """Draws of a Gaussian process, made as rows are asked for, each time given the values that were drawn before.

    With f drawn at the rows a, that at new rows b is N(m_b + K_ba K_aa⁻¹ (f_a − m_a), K_bb − K_ba K_aa⁻¹ K_ab)
    (Rasmussen and Williams 2006, equation 2.19). Once no more can be remembered, new rows get the mean of that.
    """

    def __init__(self, component: Component, n_draws: int) -> None:
        self.component = component
        self.n_draws = n_draws
        self.known: tuple[Tensor, Tensor] | None = None

    def __call__(self, rows: Tensor) -> Tensor:
        """Return shape (n_draws, rows, C)."""
        self.device = rows.device
        rows = for_float64(rows)
        if self.known is None:
            distinct, back = rows.unique(dim=0, return_inverse=True)
            self.known = distinct, self.component(distinct.to(self.device)).draws(self.n_draws)
            return self.known[1][:, back]
        n_known = len(self.known[0])
        distinct, back = torch.cat([self.known[0], rows]).unique(dim=0, return_inverse=True)
        values = self.known[1].new_empty(self.n_draws, len(distinct), self.known[1].shape[2])
        values[:, back[:n_known]] = self.known[1]
        new = torch.ones_like(back[: len(distinct)]).index_fill_(0, back[:n_known], 0).nonzero()[:, 0]
        for block in new.split(max(n_known, _MAX_REMEMBERED // 4)) if len(new) else ():
            values[:, block] = self._extended(distinct[block], *self.known)
        return values[:, back[n_known:]]

    def _extended(self, rows: Tensor, known_rows: Tensor, known: Tensor) -> Tensor:
        all_rows = torch.cat([known_rows, rows])
        joint = self.component(all_rows.to(self.device))
        n_outputs = len(joint.mean)
        n_blocks = len(joint.covariance)
        a = (torch.arange(len(all_rows), device=known.device) < len(known_rows)).repeat(n_outputs // n_blocks)
        K = joint.covariance.to(known)
        mean = joint.mean.to(known).reshape(n_blocks, -1)
        variances, axes = torch.linalg.eigh(K[:, a][:, :, a])
        # Directions in which only rounding varies say nothing. The most negative eigenvalue shows its size.
        rounding = torch.maximum(-_MARGIN * variances[:, :1], precision(joint.covariance.dtype) * variances[:, -1:])
        whitening = axes * torch.where(variances > rounding, variances.rsqrt(), 0)[:, None]
        loadings = whitening.mT @ K[:, a][:, :, ~a]
        deviations = known.mT.reshape(self.n_draws, n_blocks, -1).transpose(0, 1) - mean[:, None, a]
        shifts = (deviations @ whitening @ loadings).transpose(0, 1).reshape(self.n_draws, n_outputs, -1).mT
        rest = Gaussian(mean[:, ~a].reshape(n_outputs, -1), K[:, ~a][:, :, ~a] - loadings.mT @ loadings)
        if known[0].numel() >= _MAX_REMEMBERED:
            return shifts + rest.mean.T
        values = shifts + rest.draws(self.n_draws)
        self.known = all_rows, torch.cat([known, values], 1)
        return values
