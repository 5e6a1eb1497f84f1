"""BoTorch's models."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rate_torch.posteriors.base import Sampler, UntrainedError
from rate_torch.posteriors.gpytorch_gp import GPyTorchGP


class BoTorchModel(GPyTorchGP):
    """What a BoTorch model's own ``posterior`` gives, with its input transform and in the units of y.

    A nonlinear outcome transform, such as ``Log``, is a link: f is the output before it.
    """

    @contextmanager
    def active(self) -> Iterator[None]:
        if getattr(self.model, "covar_module", True) is None:
            raise UntrainedError(f"This {type(self.model).__name__} is untrained. Fit it first.")
        with super().active():
            yield

    def distributions(self, rows: Tensor) -> list[tuple[Any, bool]]:
        return [(f, True) for f in _gaussian_parts(self.model.posterior(rows))]

    def noisy_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        def noisy(rows: Tensor) -> Tensor:
            draws = self.model.posterior(rows, observation_noise=True).rsample(torch.Size([n_draws]))
            by_component = draws.reshape(n_draws, -1, *draws.shape[-2:])
            return by_component[range(n_draws), torch.arange(n_draws) % by_component.shape[1]].squeeze(2)

        return noisy


def _gaussian_parts(posterior: Any) -> list[Any]:
    if hasattr(posterior, "posteriors"):  # a list of models
        return [part for each in posterior.posteriors for part in _gaussian_parts(each)]
    if hasattr(posterior, "_posterior"):  # transformed
        return _gaussian_parts(posterior._posterior)
    if not hasattr(getattr(posterior, "distribution", None), "lazy_covariance_matrix"):
        raise ValueError(f"A {type(posterior).__name__} is not Gaussian. Draw from it, and call rate(draws, X).")
    return [posterior.distribution]
