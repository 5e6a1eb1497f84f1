"""GPyTorch's Gaussian processes."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rate_torch.posteriors.base import Sampler, UntrainedError
from rate_torch.posteriors.gaussian import GaussianPosterior
from rate_torch.posteriors.gaussian_paths import Component, Gaussian


class GPyTorchGP(GaussianPosterior):
    """The latent function of an exact, variational or multitask GPyTorch model, with exact moments.

    Args:
        model: A module that returns a MultivariateNormal or a MultitaskMultivariateNormal.
        likelihood: Needed only for ``noise=True``, and only if the model does not hold it.
        logits: Whether the outputs are class logits. By default, yes for a classification likelihood.
    """

    def __init__(self, model: torch.nn.Module, likelihood: Any = None, *, logits: bool | None = None) -> None:
        import gpytorch

        self.model, self.modules = model, [model]
        self.likelihood: Any = getattr(model, "likelihood", None) if likelihood is None else likelihood
        classifies = isinstance(self.likelihood, gpytorch.likelihoods.DirichletClassificationLikelihood) or (
            isinstance(self.likelihood, gpytorch.likelihoods.SoftmaxLikelihood)
            and self.likelihood.mixing_weights is None
        )
        self.logits = classifies if logits is None else logits

    @contextmanager
    def active(self) -> Iterator[None]:
        import gpytorch

        if any(not getattr(part, "variational_params_initialized", True) for part in self.model.modules()):
            raise UntrainedError("The variational GP is untrained: it has never been called. Train it first.")
        with (
            super().active(),
            # The fast defaults use a root of rank 100, which can hold a tenth of the variance.
            gpytorch.settings.fast_computations(False, False, False),
            gpytorch.settings.fast_pred_var(False),
            gpytorch.settings.skip_posterior_variances(False),
            warnings.catch_warnings(action="ignore", category=gpytorch.utils.warnings.GPInputWarning),
        ):
            self.model.train().eval()  # clears the caches of earlier predictions
            try:
                yield
            finally:
                self.model.train()

    def components(self, n_draws: int, example: Tensor) -> Sequence[Component]:
        return [self._predict]

    def mean(self, n_draws: int, example: Tensor) -> Sampler:
        import gpytorch

        def mean(rows: Tensor) -> Tensor:
            with gpytorch.settings.skip_posterior_variances(True):
                f = self.layout.call(self.model, rows)
            by_row = isinstance(f, gpytorch.distributions.MultitaskMultivariateNormal)
            return (f.mean if by_row else f.mean.reshape(-1, len(rows)).T)[None]

        return mean

    def noisy_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        if self.likelihood is None:
            raise ValueError("noise=True needs the likelihood. Pass GPyTorchGP(model, likelihood).")
        sampler = self.sampler(n_draws, example)
        return lambda rows: self.likelihood(sampler(rows).to(rows.dtype)).sample()

    def _predict(self, rows: Tensor) -> Gaussian:
        import gpytorch

        n, f = len(rows), self.layout.call(self.model, rows)
        if isinstance(self.model, gpytorch.models.deep_gps.DeepGP):
            raise ValueError("A deep GP's output is not Gaussian. Pass its joint draws to rate().")
        if not isinstance(f, gpytorch.distributions.MultitaskMultivariateNormal):
            return Gaussian(f.mean.reshape(-1, n), f.covariance_matrix.reshape(-1, n, n))
        covariance, tasks = f.covariance_matrix, f.num_tasks
        if f._interleaved:
            covariance = covariance.reshape(n, tasks, n, tasks).permute(1, 0, 3, 2)
        return Gaussian(f.mean.T, covariance.reshape(1, tasks * n, tasks * n))
