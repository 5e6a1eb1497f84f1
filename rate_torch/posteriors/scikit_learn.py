"""scikit-learn's Gaussian processes and forests, alone or at the end of a pipeline."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg
import torch
from numpy.typing import NDArray
from sklearn import ensemble, gaussian_process
from sklearn.pipeline import Pipeline
from torch import Tensor

from rate_torch._base.arrays import as_tensor
from rate_torch._base.checks import require_same_columns
from rate_torch.posteriors.base import Posterior, Sampler, UntrainedError, stands_among
from rate_torch.posteriors.gaussian import GaussianPosterior
from rate_torch.posteriors.gaussian_paths import Component, Gaussian

_FORESTS = (
    ensemble.RandomForestRegressor,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.ExtraTreesClassifier,
)


def from_scikit_learn(model: Any) -> Posterior | None:
    """Return the model's posterior, or None for a kind that has none."""
    model = getattr(model, "best_estimator_", model)
    last = model[-1] if isinstance(model, Pipeline) else model
    if isinstance(last, gaussian_process.GaussianProcessRegressor | gaussian_process.GaussianProcessClassifier):
        return ScikitGP(model, last)
    return Forest(model, last) if isinstance(last, _FORESTS) else None


class _Estimator(Posterior):
    def __init__(self, model: Any, last: Any) -> None:
        if not hasattr(last, "n_features_in_"):
            raise UntrainedError(f"This {type(last).__name__} is untrained. Call fit(X, y) first.")
        self.model = model
        self.last = last
        self.labels = getattr(model, "feature_names_in_", None)

    def require_columns(self, labels: Sequence[str] | None) -> None:
        require_same_columns(labels, self.labels)

    def cast(self, rows: Tensor) -> Tensor:
        return rows.cpu()

    def _inputs(self, rows: Tensor) -> NDArray[Any]:
        """Return the rows as the last step gets them. The steps before it get the table that they were fitted to."""
        values = rows.flatten(1).numpy()
        if self.model is self.last or len(self.model) == 1:
            return values
        table = pd.DataFrame(values, columns=self.labels)
        for j, levels in self.layout.levels.items():
            table.isetitem(j, pd.Categorical.from_codes(values[:, j].astype(int), pd.Index(levels)))
        return as_tensor(self.model[:-1].transform(values if self.labels is None else table), "X").numpy()

    @contextmanager
    def active(self) -> Iterator[None]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            yield


class Forest(_Estimator):
    """Each tree is a draw. A classifier has no link, so its f is the probability of each class, or of the second."""

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        def sampler(rows: Tensor) -> Tensor:
            x = self._inputs(rows).astype(np.float32)
            return torch.stack([self._predict(tree, x) for tree in self.last.estimators_])

        return sampler

    def _predict(self, tree: Any, x: NDArray[Any]) -> Tensor:
        if not hasattr(tree, "predict_proba"):
            return torch.from_numpy(tree.predict(x))
        by_label = tree.predict_proba(x) if tree.n_outputs_ > 1 else [tree.predict_proba(x)]
        return torch.from_numpy(np.hstack([p[:, 1:] if p.shape[1] == 2 else p for p in by_label])).squeeze(1)


class ScikitGP(_Estimator, GaussianPosterior):
    """The latent function, with exact moments. A ``WhiteKernel`` counts as noise."""

    def components(self, n_draws: int, example: Tensor) -> Sequence[Component]:
        return [lambda rows: self._gaussian(self._inputs(torch.cat([rows, rows[:1]]))).without_white_noise()]

    def mean(self, n_draws: int, example: Tensor) -> Sampler:
        def mean(x: NDArray[Any]) -> NDArray[Any]:
            if binaries := self._binaries():
                return np.stack([_latent_mean(gp, gp.kernel_(gp.X_train_, x)) for gp in binaries], 1)
            return self.last.predict(x)

        return lambda rows: torch.from_numpy(mean(self._inputs(rows)))[None]

    def has_seen(self, X: Tensor) -> bool:
        training = (self._binaries() or [self.last])[0].X_train_
        return stands_among(torch.tensor(self._inputs(X.cpu())), torch.tensor(training))

    def _binaries(self) -> list[Any]:
        """Return a classifier's GPs: one, or one for each class against the rest."""
        if not hasattr(self.last, "base_estimator_"):
            return []
        return getattr(self.last.base_estimator_, "estimators_", [self.last.base_estimator_])

    def _gaussian(self, x: NDArray[Any]) -> Gaussian:
        if binaries := self._binaries():
            means, covariances = map(np.stack, zip(*(_latent(gp, x) for gp in binaries), strict=True))
        else:
            mean, covariance = self.last.predict(x, return_cov=True)
            means = mean.reshape(len(x), -1).T
            covariances = covariance.reshape(len(x), len(x), -1).transpose(2, 0, 1)
        return Gaussian(torch.from_numpy(means), torch.from_numpy(covariances))


def _latent_mean(gp: Any, cross: NDArray[Any]) -> NDArray[Any]:
    return cross.T @ (gp.y_train_ - gp.pi_)


def _latent(gp: Any, x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the mean and covariance of a binary classifier's f (Rasmussen and Williams 2006, Algorithm 3.2)."""
    cross = gp.kernel_(gp.X_train_, x)
    v = scipy.linalg.solve_triangular(gp.L_, gp.W_sr_[:, None] * cross, lower=True)
    return _latent_mean(gp, cross), gp.kernel_(x) - v.T @ v
