"""Checking the data that the statistical baselines are fitted to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rate_torch.core.design import Design, Scaling, varying
from rate_torch.core.inputs import as_rows, as_tensor, require_finite, require_finite_rows
from rate_torch.core.linalg import gram_of, leading_eigen
from rate_torch.core.memory import require_memory
from rate_torch.core.source import ColumnSource, Matrix
from rate_torch.features import column_names

#: The most rows for a model that holds n × n matrices.
MAX_DENSE_ROWS = 15_000


def new_rows(X: Any, design: Design, labels: Sequence[str] | None) -> Design:
    """Return other rows, standardised as the training rows were."""
    return Design(X if isinstance(X, ColumnSource) else matching_rows(X, design.X, labels), design.scaling)


def matching_rows(X: Any, training: Matrix, labels: Sequence[str] | None) -> Tensor:
    """Return other rows, after checking that they have the columns of the training rows."""
    rows = as_rows(X).flatten(1).to(training.device)
    if rows.shape[1] != training.shape[1]:
        raise ValueError(f"The model was fitted to {training.shape[1]} features, but X has {rows.shape[1]}.")
    require_same_columns(column_names(X), labels)
    require_finite_rows(rows)
    return rows


def require_same_columns(given: Sequence[str] | None, fitted: Sequence[str] | None) -> None:
    if given is not None and fitted is not None and list(given) != list(fitted):
        raise ValueError("The columns of X differ from those that the model was fitted to, or are in another order.")


def targets(y: Any, n_rows: int, device: torch.device, *, several: bool, allow_missing: bool = False) -> Tensor:
    """Return y in float64, with shape (n, traits)."""
    values = as_tensor(y, "y")
    if values.ndim not in (1, 2) or len(values) != n_rows or (not several and values.numel() != n_rows):
        shapes = f"({n_rows},) or ({n_rows}, traits)" if several else f"({n_rows},)"
        raise ValueError(f"X has {n_rows} rows, so y must have shape {shapes}, but has shape {tuple(values.shape)}.")
    values = values.reshape(n_rows, -1)
    known = values[~values.isnan().any(1)] if allow_missing else values
    require_finite(known, "y", "Drop the rows without a target.")
    if len(known) < 3:
        raise ValueError(f"At least 3 rows with a target are needed, but there are {len(known)}.")
    if not varying(known.amin(0), known.amax(0)).all():
        raise ValueError("The target y is constant, so there is nothing to explain. Check which column it is.")
    return values.to(device, torch.float64)


def require_dense(n_rows: int, device: torch.device, model: str) -> None:
    remedy = "Use a subset of the rows, a sparse GP (Pyro's VariationalSparseGP, or GPyTorch) or BayesianMLP."
    if n_rows > MAX_DENSE_ROWS:
        raise ValueError(
            f"{model} holds n × n matrices and takes at most {MAX_DENSE_ROWS:,} rows, not {n_rows:,}. {remedy}"
        )
    require_memory(8 * 6 * n_rows**2, device, f"{model} on {n_rows:,} rows", remedy)


class Covariates:
    """Fixed effects to adjust for, with an intercept. Text and categorical columns are one-hot encoded.

    Attributes:
        basis: An orthonormal basis of the intercept and the covariates at the training rows, shape (n, k).
    """

    def __init__(self, values: Any, n_rows: int, device: torch.device) -> None:
        table, self.device = _table(values, n_rows), device
        self.names = list(table.columns)
        text = table.select_dtypes(exclude=["number", "bool"])
        self.levels = {name: list(text[name].unique()) for name in text}
        encoded = self._encoded(table)
        self.scaling = Scaling.of(encoded, standardise=True)
        squares, axes = leading_eigen(gram_of(self._with_intercept(encoded).T), relative=1e-10)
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
        if (residual.std(0) < 1e-7 * y.std(0)).any():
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
            parts.append(codes[:, None] == np.arange(len(self.levels[name])))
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
