"""The interface that the paper's comparison methods share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from rate_torch._base.arrays import Array, column_names
from rate_torch.linalg.design import Design, design_of
from rate_torch.linalg.source import Matrix
from rate_torch.linalg.tolerances import CANCELLATION
from rate_torch.models.covariates import Covariates
from rate_torch.models.inputs import new_rows, targets


class LinearMethod(ABC):
    """A linear method that scores each feature. ``fit`` sets the attributes.

    Attributes:
        scores: One per column of X. Larger is more important, and a constant column gets 0.
        effect_size: The effect of each column, in units of y per unit of the column.
    """

    scores: Tensor
    effect_size: Tensor

    def fit(self, X: Array | Matrix, y: Array, covariates: Array | None = None) -> Self:
        """Fit to X (n, p) and y (n,). Any covariates are first regressed out of both."""
        design = design_of(X)
        y = targets(y, design.n_rows, design.X.device, several=False)
        fixed = None if covariates is None else Covariates(covariates, design.n_rows, y.device)
        residual = (y - y.mean() if fixed is None else fixed.adjusted(y))[:, 0]
        sd = residual.std(correction=0)
        self._unit = sd * design.scaling.scale
        self.scores, effects = self._fit(Adjusted(design, fixed), residual / sd)
        self.effect_size = effects * self._unit
        self._design = Design(y.new_empty(0, design.width), design.scaling)
        self._labels = column_names(X)
        self._y_mean = y.mean()
        return self

    def predict(self, X: Array | Matrix) -> Tensor:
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
                block *= block.square().mean(0) > CANCELLATION  # rounding is all that is left of a covariate's copy
            yield block

    def dense(self) -> Tensor:
        return torch.cat(list(self.blocks()), 1)
