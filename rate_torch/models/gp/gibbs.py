"""The Gibbs sampler of GP regression and BKRR, in the eigenbasis of the kernel matrix.

The model is f ~ N(0, σ²K), y = f + ε, ε ~ N(0, τ²I). With K = Q diag(e) Qᵀ and z = Qᵀy, the coordinates of f are
independent given the variances, with mean w z and variance w τ², where w = σ²e / (σ²e + τ²). So an iteration
costs O(n). These are Algorithms 1 and 2 of the supplement, with their misprinted conditionals corrected.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class VariancePrior:
    """Scaled inverse χ² on each variance that is not fixed. ``fixed`` holds σ² and τ², or None to sample."""

    a: float
    b: float
    fixed: tuple[float | None, float | None]


def sample_variances(e: Tensor, z: Tensor, prior: VariancePrior, n_chains: int, n_kept: int, n_burn_in: int) -> Tensor:
    """Return draws of (σ², τ²) with shape (traits, chains, n_kept, 2), for z of shape (traits, n).

    It uses torch's global generator.
    """
    start = e.new_tensor([0.5 if value is None else value for value in prior.fixed])
    free = torch.tensor([value is None for value in prior.fixed], device=e.device)
    if not free.any():
        return start.expand(len(z), n_chains, n_kept, 2)
    chains = _Chains(e, z.repeat_interleave(n_chains, 0), prior, free)
    # Dispersed starts, so that R-hat can tell whether the chains forgot them.
    variances = start * (torch.randn(len(z) * n_chains, 2, dtype=e.dtype, device=e.device) * free).exp()
    trace = []
    for iteration in range(n_burn_in + n_kept):
        if iteration <= n_burn_in and iteration % 10 == 0:
            chains.tune(variances)
        variances = chains.step(variances)
        trace.append(variances)
    return torch.stack(trace[n_burn_in:], 1).unflatten(0, (len(z), n_chains))


class _Chains:
    def __init__(self, e: Tensor, z: Tensor, prior: VariancePrior, free: Tensor) -> None:
        self.z = z
        self.z2 = z.square()
        self.prior = prior
        self.free = free
        self.parts = torch.stack([e, torch.ones_like(e)])
        self.inverse_e = torch.where(e > 0, 1 / e, 0)
        counts = torch.stack([(e > 0).sum(), torch.tensor(len(e), device=e.device)]).to(e.dtype)
        self.chi_square = torch.distributions.Chi2((prior.a + counts).expand(len(z), 2), validate_args=False)

    def tune(self, variances: Tensor) -> None:
        """Shape the Metropolis proposal by the Fisher information of the log variances."""
        shares = variances[:, :, None] * self.parts / (variances @ self.parts)[:, None] * self.free[:, None]
        information = shares @ shares.mT / 2 + torch.diag_embed(self.prior.a * self.prior.b / 2 / variances + 0.5)
        self.proposal = 1.7 * torch.linalg.cholesky(information.inverse()) * self.free[:, None]

    def step(self, variances: Tensor) -> Tensor:
        return self._gibbs(self._metropolis(variances))

    def _metropolis(self, variances: Tensor) -> Tensor:
        """Move the variances with f integrated out. Given f they are pinned down, so Gibbs alone crawls."""
        both = torch.stack(
            [variances, variances * (self.proposal @ torch.randn_like(variances)[..., None])[..., 0].exp()]
        )
        totals = both @ self.parts
        misfit = torch.addcdiv(totals[1].div(totals[0]).log_(), self.z2, totals[1]).addcdiv_(
            self.z2, totals[0], value=-1
        )
        penalty = (self.prior.a * (both.log() + self.prior.b / both)).sum(2)
        log_ratio = (penalty[0] - penalty[1] - misfit.sum(1)) / 2
        return torch.where((torch.rand_like(log_ratio).log() < log_ratio)[:, None], both[1], both[0])

    def _gibbs(self, variances: Tensor) -> Tensor:
        w = (variances[:, :1] * self.parts[0]).div_(variances @ self.parts)
        # Normal deviates in float32 are four times as quick to draw, and as good.
        noise = torch.randn(w.shape, dtype=torch.float32, device=w.device)
        f = (w * variances[:, 1:]).sqrt_().mul_(noise).addcmul_(w, self.z)
        squares = torch.stack([f.square() @ self.inverse_e, f.sub_(self.z).square_().sum(1)], 1)
        return torch.where(self.free, (self.prior.a * self.prior.b + squares) / self.chi_square.sample(), variances)
