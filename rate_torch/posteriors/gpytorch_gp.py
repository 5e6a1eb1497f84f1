"""GPyTorch's Gaussian processes."""

import functools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rate_torch.posteriors.base import Sampler, UntrainedError, stands_among
from rate_torch.posteriors.gaussian import MAX_COMPONENTS, GaussianPosterior
from rate_torch.posteriors.gaussian_paths import Component, Gaussian

#: Some models form the rows' own kernel matrix even for a mean, so it is asked for this many rows at a time.
_MEAN_ROWS = 512


class GPyTorchGP(GaussianPosterior):
    """The latent function of an exact, variational or multitask GPyTorch model, with exact moments.

    A batch of models with one set of targets, as MCMC leaves, is a mixture. Any other batch, or a list, is outputs.

    Args:
        model: A module that returns a MultivariateNormal or a MultitaskMultivariateNormal.
        likelihood: Needed only for ``noise=True``, and only if the model does not hold it.
        logits: Whether the outputs are class logits. By default, yes for a classification likelihood.
    """

    def __init__(self, model: torch.nn.Module, likelihood: Any = None, *, logits: bool | None = None) -> None:
        from gpytorch import likelihoods

        self.model: Any = model
        self.modules = [model]
        self.likelihood: Any = getattr(model, "likelihood", None) if likelihood is None else likelihood
        classifies = isinstance(self.likelihood, likelihoods.DirichletClassificationLikelihood) or (
            isinstance(self.likelihood, likelihoods.SoftmaxLikelihood) and self.likelihood.mixing_weights is None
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
            for attributes in (
                part.__dict__ for part in self.model.modules()
            ):  # set aside the caches of earlier predictions
                for name in [name for name in attributes if name.startswith(("_memoize_cache", "_cached_"))]:
                    del attributes[name]
                if "prediction_strategy" in attributes:
                    attributes["prediction_strategy"] = None
            yield

    def has_seen(self, X: Tensor) -> bool:
        for part in self.model.modules():
            held = getattr(part, "_original_train_inputs", None)  # BoTorch's, before its transform
            held = (getattr(part, "train_inputs", None) or [None])[0] if held is None else held
            if held is not None and stands_among(X, held.detach().reshape(-1, *held.shape[-2:])[0]):
                return True
        return False

    def distributions(self, rows: Tensor) -> list[tuple[Any, bool]]:
        """Return the distribution of each group of outputs, and whether its batch is a mixture."""
        import gpytorch

        if isinstance(self.model, gpytorch.models.deep_gps.DeepGP):
            raise ValueError("A deep GP's output is not Gaussian. Pass its joint draws to rate().")
        models = self.model.models if isinstance(self.model, gpytorch.models.IndependentModelList) else [self.model]
        outputs = [self.layout.call(model, rows) for model in models]
        return [(f, _shares_targets(model, f)) for f, model in zip(outputs, models, strict=True)]

    def components(self, n_draws: int, example: Tensor) -> Sequence[Component]:
        sizes = [f.batch_shape.numel() if is_mixture else 1 for f, is_mixture in self.distributions(example)]
        count = min(max(sizes), n_draws, MAX_COMPONENTS)
        last: list[Any] = []  # one call of the model serves all the components

        def component(k: int, rows: Tensor) -> Gaussian:
            if not (last and last[0].equal(rows)):
                last[:] = rows, [(_means(*group), _covariances(*group)) for group in self.distributions(rows)]
            parts = [Gaussian(mean[k * len(mean) // count], cov[k * len(cov) // count]) for mean, cov in last[1]]
            if len(parts) == 1:
                return parts[0]
            return Gaussian(*map(torch.cat, zip(*(part.marginals(centre=False) for part in parts), strict=True)))

        return [functools.partial(component, k) for k in range(count)]

    def mean(self, n_draws: int, example: Tensor) -> Sampler:
        import gpytorch

        def mean(rows: Tensor) -> Tensor:
            with gpytorch.settings.skip_posterior_variances(True):
                return torch.cat([_means(*group).mean(0) for group in self.distributions(rows)]).T

        return lambda rows: torch.cat([mean(block) for block in rows.split(_MEAN_ROWS)])[None]

    def noisy_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        if self.likelihood is None:
            raise ValueError("noise=True needs the likelihood. Pass GPyTorchGP(model, likelihood).")
        sampler = self.sampler(n_draws, example)
        return lambda rows: self.likelihood(sampler(rows).to(rows.dtype).to(rows.device)).sample()


def _shares_targets(model: Any, f: Any) -> bool:
    targets = getattr(model, "train_targets", None)
    if targets is None:
        return False
    by_model = targets.reshape(-1, *targets.shape[-len(f.event_shape) :])
    return bool((by_model == by_model[0]).all())


def _means(f: Any, is_mixture: bool) -> Tensor:
    """Return shape (components, C, n)."""
    mean = f.mean.mT if len(f.event_shape) == 2 else f.mean
    return mean.reshape(f.batch_shape.numel() if is_mixture else 1, -1, f.event_shape[0])


def _covariances(f: Any, is_mixture: bool) -> Tensor:
    """Return the covariance of each component, in the form that a Gaussian takes."""
    covariance = f.covariance_matrix
    if len(f.event_shape) == 2 and f._interleaved:
        covariance = covariance.reshape(-1, *f.event_shape, *f.event_shape).permute(0, 2, 1, 4, 3)
    size = f.event_shape.numel()
    return covariance.reshape(f.batch_shape.numel() if is_mixture else 1, -1, size, size)
