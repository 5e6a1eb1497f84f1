"""Fixed effects that the statistical baselines adjust for."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rate_torch._base.checks import require_finite
from rate_torch.inputs.categories import one_hot
from rate_torch.linalg.blocks import gram_of, leading_eigen
from rate_torch.linalg.design import Scaling
from rate_torch.linalg.tolerances import DEPENDENCE, precision


class Covariates:
    """Fixed effects to adjust for, with an intercept. Text and categorical columns are one-hot encoded.

    Attributes:
        basis: An orthonormal basis of the intercept and the covariates at the training rows, shape (n, k).
    """

    def __init__(self, values: Any, n_rows: int, device: torch.device) -> None:
        table = _table(values, n_rows)
        self.device = device
        self.names = list(table.columns)
        text = table.select_dtypes(exclude=["number", "bool"])
        self.levels = {name: list(text[name].unique()) for name in text}
        encoded = self._encoded(table)
        self.scaling = Scaling.of(encoded, standardise=True)
        squares, axes = leading_eigen(gram_of(self._with_intercept(encoded).T), relative=DEPENDENCE)
        if len(squares) > n_rows - 3:
            raise ValueError(
                f"The covariates have {len(squares)} independent columns for {n_rows} rows, which leaves nothing to "
                "explain. Check that none of them is an id."
            )
        self.weights = axes / squares.sqrt()
        self.basis = self._with_intercept(encoded) @ self.weights

    def at(self, values: Any, n_rows: int) -> Tensor:
        """Return the same functions of the covariates as ``basis``, at other rows."""
        table = _table(values, n_rows)
        if sorted(map(str, table.columns)) != sorted(map(str, self.names)):
            raise ValueError(f"The model was fitted with the covariates {self.names}, not {list(table.columns)}.")
        return self._with_intercept(self._encoded(table)) @ self.weights

    def removed_from(self, values: Tensor) -> Tensor:
        """Return the residuals of the columns of ``values``."""
        return values - self.basis @ (self.basis.T @ values)

    def adjusted(self, y: Tensor) -> Tensor:
        residual = self.removed_from(y - y.mean(0))
        if (residual.std(0) < precision(torch.float32) * y.std(0)).any():
            raise ValueError("The covariates explain all of y. Check that the target is not among them.")
        return residual

    def _encoded(self, table: pd.DataFrame) -> Tensor:
        parts = []
        for name in self.names:
            column = table[name]
            if name not in self.levels:
                parts.append(column.to_numpy(float)[:, None])
                continue
            codes = pd.Index(self.levels[name]).get_indexer(pd.Index(column))
            if (codes < 0).any():
                raise ValueError(f"The covariate {name!r} has the level {column[codes < 0].iloc[0]!r}, which is new.")
            parts.append(one_hot(codes, len(self.levels[name])))
        encoded = torch.tensor(np.hstack(parts), dtype=torch.float64, device=self.device)
        require_finite(encoded, "covariates", "Drop those rows.")
        return encoded

    def _with_intercept(self, encoded: Tensor) -> Tensor:
        return torch.nn.functional.pad(self.scaling.apply(encoded), (1, 0), value=1)


def _table(values: Any, n_rows: int) -> pd.DataFrame:
    table = pd.DataFrame(values.detach().cpu().numpy() if isinstance(values, Tensor) else values).infer_objects()
    if len(table) != n_rows or table.empty:
        raise ValueError(f"X has {n_rows} rows, but covariates has shape {table.shape}.")
    if missing := list(table.columns[table.isna().any()]):
        raise ValueError(f"The covariates {missing} have missing values. Impute them or drop those rows.")
    return table
