"""The paper's comparison methods share one interface. Here it is, with the three that are plain regressions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor

from rate_torch.core import effect_size_analog
from rate_torch.core.design import Design, design_of
from rate_torch.features import column_names
from rate_torch.models.inputs import Covariates, new_rows, targets


class LinearMethod(ABC):
    """A linear method that scores each feature. ``fit`` sets the attributes.

    Attributes:
        scores: One per column of X. Larger is more important, and a constant column gets 0.
        effect_size: The effect of each column, in units of y per unit of the column.
    """

    scores: Tensor
    effect_size: Tensor

    def fit(self, X: Any, y: Any, covariates: Any = None) -> Self:
        """Fit to X (n, p) and y (n,). Any covariates are first regressed out of both."""
        design = design_of(X)
        y = targets(y, design.n_rows, design.X.device, several=False)
        fixed = None if covariates is None else Covariates(covariates, design.n_rows, y.device)
        residual = (y - y.mean() if fixed is None else fixed.adjusted(y))[:, 0]
        sd = residual.std(correction=0)
        self._unit = sd * design.scaling.scale
        self.scores, effects = self._fit(Adjusted(design, fixed), residual / sd)
        self.effect_size = effects * self._unit
        self._design, self._labels, self._y_mean = (
            Design(y.new_empty(0, design.width), design.scaling),
            column_names(X),
            y.mean(),
        )
        return self

    def predict(self, X: Any) -> Tensor:
        """Return the prediction of y at each row, with any covariates' part left out."""
        rows = new_rows(X, self._design, self._labels)
        return rows.centred() @ self.effect_size + self._y_mean

    @abstractmethod
    def _fit(self, X: "Adjusted", y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores and the effects, for standardised X and y."""


class Adjusted:
    """Standardised columns with the covariates regressed out. ``degrees`` is what those leave of the n rows."""

    def __init__(self, design: Design, covariates: Covariates | None) -> None:
        self.design, self.covariates = design, covariates
        self.degrees = design.n_rows - (1 if covariates is None else covariates.basis.shape[1])

    def blocks(self) -> Iterator[Tensor]:
        for block in self.design.column_blocks():
            if self.covariates is not None:
                block = self.covariates.removed_from(block)
                block *= block.square().mean(0) > 1e-12  # rounding is all that is left of a covariate's copy
            yield block

    def dense(self) -> Tensor:
        return torch.cat(list(self.blocks()), 1)


class LeastSquares(LinearMethod):
    """Ordinary least squares, of least norm when p > n. A score is the size of a standardised effect."""

    def _fit(self, X: Adjusted, y: Tensor) -> tuple[Tensor, Tensor]:
        effects = effect_size_analog(y[None], X.dense())[0] * X.design.scaling.varies
        return effects.abs(), effects


class ElasticNet(LinearMethod):
    """scikit-learn's elastic net, with the penalty chosen by cross-validation. Scores are as for least squares.

    Args:
        l1_ratio: The lasso's share of the penalty.
        n_folds: For the cross-validation.
        seed: Seeds the folds.
    """

    def __init__(self, l1_ratio: float = 0.5, *, n_folds: int = 5, seed: int = 0) -> None:
        self.l1_ratio, self.n_folds, self.seed = l1_ratio, n_folds, seed

    def _fit(self, X: Adjusted, y: Tensor) -> tuple[Tensor, Tensor]:
        from sklearn.linear_model import ElasticNetCV
        from sklearn.model_selection import KFold

        folds = KFold(self.n_folds, shuffle=True, random_state=self.seed)
        shortest = 1e-2 if X.design.width >= len(y) else 1e-3  # a path that nears interpolation is slow and useless
        model = ElasticNetCV(l1_ratio=self.l1_ratio, cv=folds, eps=shortest, max_iter=5000, random_state=self.seed)
        effects = y.new_tensor(model.fit(X.dense().cpu().numpy(), y.cpu().numpy()).coef_)
        return effects.abs(), effects


class Lasso(ElasticNet):
    """The elastic net with only its ℓ₁ penalty."""

    def __init__(self, *, n_folds: int = 5, seed: int = 0) -> None:
        super().__init__(1.0, n_folds=n_folds, seed=seed)
