"""Bayesian variable selection with a spike-and-slab prior."""

import torch
from torch import Tensor

from rate_torch._base.checks import require_count, require_positive
from rate_torch.models.linear.method import Adjusted, LinearMethod


class SpikeAndSlab(LinearMethod):
    """Linear regression in which each effect is 0 or N(0, slab·σ²). ``scores`` holds the inclusion probabilities.

    X is standardised, p(σ²) ∝ 1/σ², and the share of effects that are not 0 has a Beta(1, p) prior. The sampler
    is weighted tempered Gibbs (Zanella and Roberts 2019), which moves readily between correlated markers. An
    iteration costs O(p·k²) with k features included.

    Args:
        slab: The prior variance of a standardised effect, relative to the noise.
        inclusion: Fixes the prior probability of inclusion.
        n_iterations: Iterations to keep. A fifth as many are discarded first.
        seed: Seeds the sampler.
    """

    def __init__(
        self, slab: float = 0.04, *, inclusion: float | None = None, n_iterations: int = 5000, seed: int = 0
    ) -> None:
        require_positive("slab", slab)
        require_count("n_iterations", n_iterations)
        if inclusion is not None and not 0 < inclusion < 1:
            raise ValueError(f"inclusion is a probability and must lie between 0 and 1, but is {inclusion}.")
        self.slab, self.inclusion, self.n_iterations, self.seed = slab, inclusion, n_iterations, seed

    @property
    def pip(self) -> Tensor:
        """The posterior inclusion probability of each feature."""
        return self.scores

    def _fit(self, X: Adjusted, y: Tensor) -> tuple[Tensor, Tensor]:
        dense = X.dense()
        used = dense.any(0)
        model = _Model(dense.T[used], y, X.degrees, self.slab, self.inclusion)
        n_burn_in = self.n_iterations // 5
        p = int(used.sum())
        uniforms = torch.rand(
            n_burn_in + self.n_iterations, generator=torch.Generator().manual_seed(self.seed), dtype=y.dtype
        )
        log_total = y.new_tensor(-torch.inf)
        averages = y.new_zeros(2, p)
        for iteration, uniform in enumerate(uniforms.tolist()):
            log_odds, effects = model.conditionals()
            chances = log_odds.sigmoid()
            # Pick a feature in proportion to its weight over the chance of its present state, and flip it.
            present = torch.where(model.included, log_odds, -log_odds)
            log_rates = (chances + 5 / p).log() - torch.nn.functional.logsigmoid(present)
            if iteration >= n_burn_in:
                log_weight = -log_rates.logsumexp(0)
                log_total = log_total.logaddexp(log_weight)
                averages.lerp_(torch.stack([chances, chances * effects]), (log_weight - log_total).exp())
            model.flip(min(int(torch.searchsorted(log_rates.softmax(0).cumsum(0), uniform)), p - 1))
        results = y.new_zeros(2, len(used))
        results[:, used] = averages
        return results[0], results[1]


class _Model:
    """A set of included features, with the effects and σ² integrated out."""

    def __init__(self, features: Tensor, y: Tensor, degrees: int, slab: float, inclusion: float | None) -> None:
        self.features, self.degrees, self.slab, self.inclusion = features, degrees, slab, inclusion
        self.products = features @ y
        self.total = y @ y
        self.diagonal = features.square().sum(1) + 1 / slab
        self.included = torch.zeros(len(features), dtype=torch.bool, device=y.device)
        self.members: dict[int, Tensor] = {}  # each one's row of XᵀX + I/slab

    def flip(self, j: int) -> None:
        self.included[j] = j not in self.members
        if self.members.pop(j, None) is None:
            self.members[j] = self.features @ self.features[j]
            self.members[j][j] = self.diagonal[j]

    def conditionals(self) -> tuple[Tensor, Tensor]:
        """Return each feature's log odds of inclusion given all the others, and its mean effect if included."""
        index = torch.tensor(list(self.members), dtype=torch.long, device=self.total.device)
        rows = torch.stack([*self.members.values()]) if self.members else self.products.new_zeros(0, len(self.products))
        inverse = rows[:, index].inverse()
        beta = inverse @ self.products[index]
        misfit = self.total - beta @ self.products[index]
        # A feature's precision and effect next to the other included ones.
        precision = (self.diagonal - (inverse @ rows).mul_(rows).sum(0)).index_copy_(0, index, 1 / inverse.diagonal())
        effects = ((self.products - beta @ rows) / precision).index_copy_(0, index, beta)
        gain = effects.square() * precision / misfit
        fit = torch.where(self.included, gain.log1p(), -(-gain).clamp(min=1e-15 - 1).log1p())
        p = len(self.products)
        others = len(index) - self.included.double()
        odds = (1 + others) / (2 * p - 1 - others) if self.inclusion is None else self.inclusion / (1 - self.inclusion)
        return (self.degrees * fit - (self.slab * precision / odds**2).log()) / 2, effects
