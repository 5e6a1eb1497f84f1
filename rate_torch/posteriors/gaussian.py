"""What the Gaussian processes share: exact moments from a dense covariance over all rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rate_torch._base.arrays import float64_device
from rate_torch._base.memory import require_memory
from rate_torch.core.moments import Moments
from rate_torch.posteriors.base import Posterior, Sampler
from rate_torch.posteriors.gaussian_paths import Component, Paths

#: Uncertain hyper-parameters are drawn at most this often, because each draw costs a dense covariance.
MAX_COMPONENTS = 32


class GaussianPosterior(Posterior):
    """An equal mixture of Gaussian processes. There is one component unless hyper-parameters are uncertain."""

    @abstractmethod
    def components(self, n_draws: int, example: Tensor) -> Sequence[Component]:
        """Return at most ``n_draws`` components."""

    def needs_all_rows(self, example: Tensor) -> bool:
        return True

    def require_room(self, n_rows: int, device: torch.device) -> None:
        require_memory(
            8 * 6 * n_rows**2,
            device,
            f"A Gaussian process's covariance over {n_rows:,} rows",
            "Explain a random subset of a few thousand rows (in the callback, pass it as data=).",
        )

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        return _paths(self.components(n_draws, example), n_draws)

    def joint_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        components = self.components(n_draws, example)
        return lambda rows: _paths(components, n_draws)(rows)

    def moments(self, n_draws: int, example: Tensor) -> Callable[[Tensor], Moments]:
        components = self.components(n_draws, example)

        def moments(rows: Tensor) -> Moments:
            means = []
            total = torch.zeros((), dtype=torch.float64, device=float64_device(rows.device))
            for component in components:
                gaussian = component(rows)
                mean, covariance = gaussian.marginals(centre=self.logits and len(gaussian.mean) > 1)
                means.append(mean)
                total = covariance.add_(total)
            stacked = torch.stack(means, 1)
            spread = stacked - stacked.mean(1, keepdim=True)
            exact = Moments.from_covariance(stacked.mean(1), total.baddbmm_(spread.mT, spread).div_(len(means)))
            return replace(exact, precision=torch.finfo(gaussian.mean.dtype).eps)

        return moments


def _paths(components: Sequence[Component], n_draws: int) -> Sampler:
    shares = torch.arange(n_draws).tensor_split(len(components))
    paths = [Paths(component, len(share)) for component, share in zip(components, shares, strict=True)]
    return lambda rows: torch.cat([draws(rows) for draws in paths]).squeeze(2)
