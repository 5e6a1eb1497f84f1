"""A wide matrix that stays on disk."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from rate_torch._base.arrays import Array, as_rows
from rate_torch._base.checks import require_finite


class ColumnSource(ABC):
    """Stands in for a finite X with more columns than rows, and is read in blocks of columns: ``X[:, index]``."""

    shape: torch.Size
    dtype = torch.float32
    device = torch.device("cpu")

    @abstractmethod
    def columns(self, index: Tensor) -> Tensor:
        """Return the chosen columns, shape (n, len(index)), on ``device``."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: tuple[slice, slice | Tensor]) -> Tensor:
        rows, index = key
        if isinstance(index, slice):
            index = torch.arange(*index.indices(self.shape[1]))
        return self.columns(index.cpu())[rows]


Matrix = Tensor | ColumnSource


def as_matrix(X: Array | Matrix) -> Matrix:
    """Return X with its rows flattened."""
    return X if isinstance(X, ColumnSource) else as_rows(X).flatten(1)


def require_finite_rows(X: Matrix) -> None:
    if isinstance(X, Tensor):
        require_finite(X, "X", "Impute the missing values or drop their rows.")
