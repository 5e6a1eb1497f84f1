"""Nonlinear variable selection for one response."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import pandas as pd
import torch
from torch import Tensor

from rate_torch._base.arrays import Array, as_rows, column_names
from rate_torch._base.checks import require_level, require_same_columns
from rate_torch.api.importance import explain
from rate_torch.inputs.features import Column, Features
from rate_torch.models.inputs import matching_rows, targets
from rate_torch.models.ndag.base import Rule, Selection
from rate_torch.models.prediction import Prediction, mixture_interval
from rate_torch.posteriors.base import Posterior, Sampler, stands_among

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class NDAGRegression(Selection, Posterior):
    """y = μ + Σ_j γ_j f_j(x_j) + ε, where each f_j is a spline and γ_j says whether it is in the model.

    It is a Posterior, so :func:`rate_torch.explain` takes it. The arguments are those of
    :class:`~.ndag.base.Selection`, with 700 scans by default.

    >>> X = torch.randn(100, 3, generator=torch.Generator().manual_seed(0))
    >>> NDAGRegression(n_scans=50).fit(X[:, :2], X[:, 1] ** 2 + 0.3 * X[:, 2]).select()
    tensor([False,  True])
    """

    _default_scans = 700

    def fit(self, X: Array, y: Array) -> Self:
        """Fit to X of shape (n, p) and y of shape (n,)."""
        rows = as_rows(X).flatten(1)
        labels = column_names(X)
        features = Features(rows.shape[1:], labels)
        name = str(getattr(y, "name", None) or "y")
        allowed = torch.ones(rows.shape[1], 1, dtype=torch.bool, device=rows.device)
        self._fit(rows, targets(y, len(rows), rows.device, several=False), allowed, features.names, [name])
        self._features, self._labels = features, labels
        return self

    @property
    def pip(self) -> Tensor:
        """Each feature's posterior inclusion probability, shape (p,)."""
        return self._pip[:, 0]

    @property
    def nonlinear(self) -> Tensor:
        """The probability that each feature's effect is nonlinear, if it has one. NaN under ``prior="ndag"``."""
        return self._nonlinear[:, 0]

    def select(self, rule: Rule = "median", fdr: float = 0.05) -> Tensor:
        """Mark the selected features.

        Args:
            rule: ``"median"`` takes those with a probability above ½, ``"highest"`` the most visited model, and
                ``"fdr"`` the most features whose expected share of false ones is at most ``fdr``.
        """
        return self._select(rule, fdr)[:, 0]

    def to_frame(self, rule: Rule = "median", fdr: float = 0.05) -> pd.DataFrame:
        """Return one row per feature, most probable first, with its RATE at the training rows beside it."""
        result = explain(self, self._fitted.X, names=self._parents, distributed=False)
        table = self._table(self._allowed, rule, fdr).drop(columns="child").rename(columns={"parent": "feature"})
        return table.merge(result.to_frame()[["feature", "rate"]], on="feature")

    def predict(self, X: Array) -> Tensor:
        """Return the model-averaged prediction at each row."""
        return self._fitted.f_mean(0, self._rows(X))

    def predict_interval(self, X: Array, *, level: float = 0.95) -> Prediction:
        """Return :meth:`predict` with a central interval for a new y."""
        require_level(level)
        fitted = self._fitted
        parts = [
            mixture_interval(fitted.f_draws(0, x), fitted.noise_sd(0)[:, None], level) for x in self._rows(X).split(128)
        ]
        return Prediction(*map(torch.cat, zip(*parts, strict=True)))

    def curve(self, feature: Column, *, level: float = 0.95) -> pd.DataFrame:
        """Return a feature's model-averaged, centred effect over its range, with a pointwise band."""
        require_level(level)
        return self._curve(self._position(feature), 0, level)

    def plot_curve(self, feature: Column, *, ax: "Axes | None" = None) -> "Axes":
        """Draw :meth:`curve` with its 95% band, and return the axes."""
        return self._plot_curve(self._position(feature), 0, ax)

    def require_columns(self, labels: Sequence[str] | None) -> None:
        self._require_fit()
        require_same_columns(labels, self._labels)

    def has_seen(self, X: Tensor) -> bool:
        return stands_among(X, self._fitted.X)

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        fitted = self._fitted
        draws = self._thinned(n_draws)
        return lambda rows: fitted.f_draws(0, self._rows(rows), draws)

    def noisy_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        sampler = self.sampler(n_draws, example)
        sd = self._fitted.noise_sd(0)[self._thinned(n_draws), None]
        return lambda rows: (f := sampler(rows)) + sd * torch.randn_like(f)

    def _thinned(self, n_draws: int) -> Tensor:
        count = min(n_draws, self._fitted.n_draws)
        return torch.arange(count, device=self._fitted.X.device) * self._fitted.n_draws // count

    def _rows(self, X: Array) -> Tensor:
        return matching_rows(X, self._fitted.X, self._labels).double()

    def _position(self, feature: Column) -> int:
        self._require_fit()
        return self._features.position(feature, "feature")
