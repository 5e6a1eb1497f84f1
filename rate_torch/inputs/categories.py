"""Labels that put rows in categories, such as families, cages or the levels of a column."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor


def group_codes(labels: Any, n_rows: int, name: str) -> Tensor:
    """Number the distinct labels from 0. A missing label gets −1."""
    values = pd.Series(labels.tolist() if isinstance(labels, Tensor) else list(labels), dtype=object)
    if len(values) != n_rows:
        raise ValueError(f"{name} must hold one label for each of the {n_rows} rows, but has {len(values)}.")
    return torch.tensor(pd.factorize(values)[0])


def complete_codes(labels: Any, n_rows: int, name: str) -> Tensor:
    """Number the distinct labels from 0. A row with no label gets a number of its own."""
    codes = group_codes(labels, n_rows, name)
    alone = codes < 0
    codes[alone] = codes.max() + 1 + torch.arange(int(alone.sum()))
    return codes


def group_sums(values: Tensor, codes: Tensor) -> Tensor:
    """Add up the rows that have each code."""
    return values.new_zeros(int(codes.max()) + 1, *values.shape[1:]).index_add_(0, codes, values)


def one_hot(codes: NDArray[Any], n_levels: int) -> NDArray[Any]:
    """Return a column of 0s and 1s for each level. A row whose code is negative, which means missing, gets NaN."""
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(n_levels))
