"""Labels that put rows in groups, such as families or cages."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor


def group_codes(labels: Any, n_rows: int, name: str) -> Tensor:
    """Number the distinct labels from 0. A missing label gets −1."""
    values = pd.Series(labels.tolist() if isinstance(labels, Tensor) else list(labels), dtype=object)
    if len(values) != n_rows:
        raise ValueError(f"{name} must hold one label for each of the {n_rows} rows, but has {len(values)}.")
    return torch.tensor(pd.factorize(values)[0])
