"""Checking the data that the statistical baselines are fitted to."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rate_torch._base.arrays import Array, as_rows, as_tensor, column_names
from rate_torch._base.checks import require_finite, require_same_columns
from rate_torch._base.memory import require_memory
from rate_torch.linalg.design import Design
from rate_torch.linalg.source import ColumnSource, Matrix, require_finite_rows
from rate_torch.linalg.summary import varying

#: A kernel model and its ranking hold about so many n × n matrices of float64 at once.
_DENSE_MATRICES = 6


def new_rows(X: Array | Matrix, design: Design, labels: Sequence[str] | None) -> Design:
    """Return other rows, standardised as the training rows were."""
    return Design(X if isinstance(X, ColumnSource) else matching_rows(X, design.X, labels), design.scaling)


def matching_rows(X: Array, training: Matrix, labels: Sequence[str] | None) -> Tensor:
    """Return other rows, after checking that they have the columns of the training rows."""
    rows = as_rows(X).flatten(1).to(training.device)
    if rows.shape[1] != training.shape[1]:
        raise ValueError(f"The model was fitted to {training.shape[1]} features, but X has {rows.shape[1]}.")
    require_same_columns(column_names(X), labels)
    require_finite_rows(rows)
    return rows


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


def dense_bytes(n_rows: int) -> int:
    return 8 * _DENSE_MATRICES * n_rows**2


def require_dense(n_rows: int, device: torch.device, model: str) -> None:
    remedy = "Use a subset of the rows, a sparse GP (Pyro's VariationalSparseGP, or GPyTorch) or BayesianMLP."
    require_memory(dense_bytes(n_rows), device, f"{model} holds n × n matrices, and on {n_rows:,} rows", remedy)
