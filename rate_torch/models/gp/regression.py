"""Gaussian process regression and Bayesian kernel ridge regression (Algorithms 1 and 2 of the supplement)."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from rate_torch._base.arrays import Array, column_names
from rate_torch._base.checks import require_count, require_level, require_positive, require_same_columns
from rate_torch._base.isolation import seeded
from rate_torch.api.importance import draw
from rate_torch.core import effect_size_analog
from rate_torch.core.moments import Moments
from rate_torch.linalg.design import Design, design_of
from rate_torch.linalg.source import Matrix
from rate_torch.models.covariates import Covariates
from rate_torch.models.gp.gibbs import VariancePrior, sample_variances
from rate_torch.models.gp.kernels import Kernel, KernelFunction
from rate_torch.models.gp.weights import Weights, eigenbasis
from rate_torch.models.inputs import new_rows, require_dense, targets
from rate_torch.models.prediction import Prediction
from rate_torch.posteriors.base import Sampler, UntrainedError, stands_among
from rate_torch.posteriors.gaussian import GaussianPosterior
from rate_torch.posteriors.gaussian_paths import Component, Gaussian

_BATCH_ROWS = 1024


class BKRR(GaussianPosterior):
    """Bayesian kernel ridge regression: f ~ N(0, σ²K) and y = f + ε, with ε ~ N(0, τ²I).

    X and y are standardised (divisor n), and the settings are on that scale. Results are in the units of y.
    It is a Posterior, so ``explain(model, X)`` ranks the features from its moments. Fitting costs one
    eigendecomposition of K, and memory for several such matrices.

    Args:
        lengthscale: ℓ. By default the median distance between distinct rows.
        noise: Fixes τ². By default it is sampled.
        signal: Fixes σ². By default it is sampled.
        kernel: ``"gaussian"``, ``"matern"`` (ν = 5/2), ``"matern32"``, ``"matern12"``, ``"linear"``,
            ``"polynomial"``, or a function of two matrices of standardised rows.
        degree: Of the polynomial kernel.
        a: The degrees of freedom of the variances' scaled inverse χ² prior.
        b: Its scale.
        n_iterations: Iterations to keep, over all chains together.
        n_chains: Chains, which run as one batch.
        n_burn_in: Iterations to discard at the start of each chain.
        seed: Seeds the sampler.

    Attributes:
        signal_draws: The draws of σ², shape (chains, iterations), with a first axis of traits if y had several.
        noise_draws: The same of τ².

    >>> X = torch.linspace(-2, 2, 60)[:, None]
    >>> model = BKRR().fit(X, X[:, 0] ** 2)
    >>> round(model.predict([[1.0]]).item())
    1
    """

    def __init__(
        self,
        lengthscale: float | None = None,
        noise: float | None = None,
        *,
        signal: float | None = None,
        kernel: str | KernelFunction = "gaussian",
        degree: int = 2,
        a: float = 5.0,
        b: float = 0.4,
        n_iterations: int = 10_000,
        n_chains: int = 8,
        n_burn_in: int = 100,
        seed: int = 0,
    ) -> None:
        for name, value in {"noise": noise, "signal": signal, "a": a, "b": b}.items():
            require_positive(name, value)
        require_count("n_chains", n_chains)
        require_count("n_iterations", n_iterations, 4 * n_chains)
        require_count("n_burn_in", n_burn_in, 0)
        self._unfitted_kernel = Kernel(kernel, lengthscale, degree)
        self._prior = VariancePrior(a, b, (signal, noise))
        self._lengths = (n_chains, math.ceil(n_iterations / n_chains), n_burn_in)
        self.seed = seed
        self._traits: list[Weights] = []

    def fit(self, X: Array | Matrix | Design, y: Array, covariates: Array | None = None) -> Self:
        """Fit to y of shape (n,), or (n, traits) for several traits, which share the eigendecomposition.

        ``covariates`` (n, k), such as sex, batch or principal components, get fixed effects with a flat prior.
        f then leaves them out.
        """
        design = design_of(X)
        n, device = design.n_rows, design.X.device
        require_dense(n, device, type(self).__name__)
        y = targets(y, n, device, several=True)
        fixed = None if covariates is None else Covariates(covariates, n, device)
        centred = y - y.mean(0) if fixed is None else fixed.adjusted(y)
        kernel, K = self._unfitted_kernel.fitted(design)
        e, Q = eigenbasis(K, fixed)

        if isinstance(design.X, Tensor):  # the user may change theirs later
            design = replace(design, X=design.X.clone())
        self._design = design
        self._labels = column_names(X)
        self._kernel, self._covariates, self._e, self._Q = kernel, fixed, e, Q
        self._y_mean = y.mean(0)
        self._y_sd = centred.std(0, correction=0)
        z = (centred / self._y_sd).T @ Q
        with seeded(self.seed):
            self._variances = sample_variances(e, z, self._prior, *self._lengths)
        self._traits = [Weights.of(e, *trait) for trait in zip(z, self._variances.flatten(1, 2), strict=True)]
        self.signal_draws, self.noise_draws = self._variances.squeeze(0).unbind(-1)
        if fixed is not None:  # the fixed effects fit what f leaves of y, and so share f's uncertainty
            self._K = K
            self._fixed_y = fixed.basis.T @ (y - self._y_mean)
            self._fixed_K = fixed.basis.T @ K
        vars(self).pop("effect_size", None)
        return self

    @property
    def lengthscale(self) -> float | None:
        """The lengthscale in use."""
        return (self._kernel if self._traits else self._unfitted_kernel).lengthscale

    def predict(self, X: Array | Matrix, covariates: Array | None = None) -> Tensor:
        """Return the posterior mean of y at each row, with a last axis of traits if there are several."""
        return self._predictive(X, covariates, spread=False)[0]

    def predict_interval(
        self, X: Array | Matrix, covariates: Array | None = None, *, level: float = 0.95
    ) -> Prediction:
        """Return :meth:`predict` with a central interval for a new y, from the predictive mean and variance."""
        require_level(level)
        mean, sd = self._predictive(X, covariates, spread=True)
        reach = sd * torch.special.ndtri(sd.new_tensor((1 + level) / 2))
        return Prediction(mean, mean - reach, mean + reach)

    @cached_property
    def effect_size(self) -> Tensor:
        """The posterior mean of the effect size analog X†f on standardised X, per unit of the user's X."""
        self._require_fit()
        design = self._design
        f = self._kernel(design, design) @ self._Q @ self._means() * self._y_sd
        beta = effect_size_analog(f.T, design.scaling.apply(design.X))
        return (beta * design.scaling.scale).squeeze(0)

    def predict_linear(self, X: Array | Matrix) -> Tensor:
        """Predict y from the effect size analog alone, as in section 1.1 of the supplement."""
        beta = self.effect_size.reshape(len(self._traits), -1)
        rows = new_rows(X, self._design, self._labels)
        return (rows.centred() @ beta.T + self._y_mean).squeeze(1)

    def draw(self, X: Array | None = None, n_draws: int = 256, *, seed: int = 0) -> Tensor:
        """Return Gaussian draws with the posterior moments of f, by default at the training rows."""
        self._require_fit()
        return draw(self, self._design.X[:, :] if X is None else X, n_draws=n_draws, seed=seed)

    def diagnostics(self) -> pd.DataFrame:
        """Return the mean, sd, split R-hat and effective sample size of each variance that was sampled."""
        from pyro.ops import stats

        self._require_fit()
        rows = []
        for trait, variances in enumerate(self._variances.cpu()):
            for name, draws, fixed in zip(("signal", "noise"), variances.unbind(-1), self._prior.fixed, strict=True):
                if fixed is None:
                    figures = (
                        draws.mean(),
                        draws.std(),
                        stats.split_gelman_rubin(draws),
                        stats.effective_sample_size(draws),
                    )
                    rows.append((trait, name, *map(float, figures)))
        return pd.DataFrame(rows, columns=["trait", "variance", "mean", "sd", "r_hat", "ess"])

    @contextmanager
    def active(self) -> Iterator[None]:
        self._require_fit()
        yield

    def require_columns(self, labels: Sequence[str] | None) -> None:
        self._require_fit()
        require_same_columns(labels, self._labels)

    def has_seen(self, X: Tensor) -> bool:
        return isinstance(self._design.X, Tensor) and stands_among(X, self._design.X)

    def components(self, n_draws: int, example: Tensor) -> Sequence[Component]:
        def gaussian(X: Tensor) -> Gaussian:
            rows = new_rows(X, self._design, None)
            return self._gaussian(self._kernel(rows, rows), self._kernel(rows, self._design))

        return [gaussian]

    def mean(self, n_draws: int, example: Tensor) -> Sampler:
        covariances = self._kernel.with_rows(self._design)
        weights = self._Q @ self._means() * self._y_sd
        return lambda X: (covariances(X.flatten(1).to(weights.device)) @ weights + self._y_mean)[None]

    def moments(self, n_draws: int, example: Tensor) -> Callable[[Tensor], Moments]:
        general = super().moments(n_draws, example)
        training = self._design.X

        def moments(X: Tensor) -> Moments:
            same = X.flatten(1).shape == training.shape and X.flatten(1).to(training.device).equal(training[:, :])
            return self.training_moments() if same else general(X)

        return moments

    def training_moments(self) -> Moments:
        """Return the moments of f at the training rows, which :func:`rate_torch.rate` takes in place of draws."""
        self._require_fit()
        if self._covariates is not None:
            gaussian = self._gaussian(self._K, self._K)
            return Moments.from_covariance(gaussian.mean, gaussian.covariance)
        mean = self._Q @ (self._e[:, None] * self._means()) * self._y_sd + self._y_mean
        factor = torch.stack([trait.training_factor(self._e, self._Q) for trait in self._traits])
        return Moments(mean.T, factor.mul_(self._y_sd[:, None, None]))

    def _gaussian(self, prior: Tensor, cross: Tensor) -> Gaussian:
        B = cross @ self._Q
        covariance = torch.stack([trait.covariance(prior, B) for trait in self._traits])
        return Gaussian((B @ self._means() * self._y_sd + self._y_mean).T, covariance * self._y_sd[:, None, None] ** 2)

    def noisy_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        sampler = self.sampler(n_draws, example)
        sd = self._y_sd * self._y_sd.new_tensor([trait.noise for trait in self._traits]).sqrt()
        return lambda rows: (f := sampler(rows)) + sd * torch.randn_like(f)

    def _require_fit(self) -> None:
        if not self._traits:
            raise UntrainedError(f"This {type(self).__name__} is untrained. Call fit(X, y) first.")

    def _means(self) -> Tensor:
        return torch.stack([trait.mean for trait in self._traits], 1)

    def _predictive(self, X: Array | Matrix, covariates: Any, *, spread: bool) -> tuple[Tensor, Tensor]:
        """Return the mean of y and, if ``spread``, its sd."""
        self._require_fit()
        rows = new_rows(X, self._design, self._labels)
        fixed = self._covariates
        if (fixed is None) != (covariates is None):
            raise ValueError("Pass covariates= to predict if, and only if, the model was fitted with them.")
        loadings = self._Q.new_zeros(rows.n_rows, 0) if fixed is None else fixed.at(covariates, rows.n_rows)
        means, variances = [], []
        blocks = rows.X.split(_BATCH_ROWS) if isinstance(rows.X, Tensor) else [rows.X]
        for x, h in zip(blocks, loadings.split([len(x) for x in blocks]), strict=True):
            batch = Design(x, rows.scaling)
            k = self._kernel(batch, self._design)
            offset = self._y_mean
            prior = self._kernel(batch, batch).diagonal() if spread else k[:, 0]
            if fixed is not None:  # the unknown is f(x) − hᵀ(basisᵀ f)
                prior = prior + ((h @ self._fixed_K - 2 * k) @ fixed.basis * h).sum(1)
                k = k - h @ self._fixed_K
                offset = offset + h @ self._fixed_y
            means.append(k @ (self._Q @ self._means()) * self._y_sd + offset)
            if spread:
                B = k @ self._Q
                share = 1 + h.square().sum(1)
                variances.append(torch.stack([t.variance(prior, B) + t.noise * share for t in self._traits], 1))
        sd = torch.cat(variances).clamp(min=0).sqrt() * self._y_sd if spread else self._y_sd[None]
        return torch.cat(means).squeeze(1), sd.squeeze(1)


class GPRegression(BKRR):
    """Gaussian process regression: :class:`BKRR`, whose other arguments it takes, with σ² fixed at 1.

    >>> X = torch.linspace(-2, 2, 60)[:, None]
    >>> round(GPRegression().fit(X, 3 * X[:, 0]).predict([[1.0]]).item())
    3
    """

    def __init__(
        self,
        lengthscale: float | None = None,
        noise: float | None = None,
        *,
        kernel: str | KernelFunction = "gaussian",
        degree: int = 2,
        a: float = 5.0,
        b: float = 0.4,
        n_iterations: int = 10_000,
        n_chains: int = 8,
        n_burn_in: int = 100,
        seed: int = 0,
    ) -> None:
        chains = {"n_iterations": n_iterations, "n_chains": n_chains, "n_burn_in": n_burn_in, "seed": seed}
        super().__init__(lengthscale, noise, signal=1.0, kernel=kernel, degree=degree, a=a, b=b, **chains)
