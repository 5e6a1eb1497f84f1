"""What the Gaussian processes share: exact moments from a dense covariance over all rows."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rate_torch.core.memory import require_memory
from rate_torch.core.moments import Moments
from rate_torch.posteriors.base import Posterior, Sampler


@dataclass(frozen=True)
class Gaussian:
    """C outputs at n rows.

    Attributes:
        mean: Shape (C, n).
        covariance: Shape (C, n, n) for independent outputs, or (1, C·n, C·n), ordered output by output.
    """

    mean: Tensor
    covariance: Tensor

    def marginals(self, *, centre: bool) -> tuple[Tensor, Tensor]:
        """Return each output's own mean and covariance, if ``centre`` after taking away the outputs' average."""
        (outputs, n), mean = self.mean.shape, self.mean.double()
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
        components = self.components(n_draws, example)
        counts = [len(share) for share in torch.arange(n_draws).tensor_split(len(components))]

        def sampler(rows: Tensor) -> Tensor:
            distinct, back = rows.unique(dim=0, return_inverse=True)  # so that equal rows get equal draws
            parts = [component(distinct).draws(count) for component, count in zip(components, counts, strict=True)]
            return torch.cat(parts)[:, back].squeeze(2)

        return sampler

    def moments(self, n_draws: int, example: Tensor) -> Callable[[Tensor], Moments]:
        components = self.components(n_draws, example)

        def moments(rows: Tensor) -> Moments:
            means, total = [], torch.zeros((), dtype=torch.float64, device=rows.device)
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
