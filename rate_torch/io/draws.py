"""Files of posterior draws that were made elsewhere, such as in R or Stan."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor

from rate_torch._base.arrays import as_tensor
from rate_torch.io.sheets import require_file
from rate_torch.io.tables import find_column, named_like_an_id, parsed, read_table

ARRAYS = (".npy", ".safetensors")
_MAX_ARRAY_BYTES = 2**32


def read_array(path: Path, variable: str | None = None) -> Tensor:
    require_file(path, _MAX_ARRAY_BYTES)
    try:
        if path.suffix.lower() == ".npy":
            return as_tensor(np.load(path, mmap_mode="r"), str(path))
        tensors = safetensors.torch.load_file(path)
    except (ValueError, EOFError, safetensors.SafetensorError) as error:
        raise ValueError(f"{path} is cut off, or is not an array of numbers in the {path.suffix} format.") from error
    return tensors[_chosen(list(tensors), variable, path)]


def read_draws(path: Path, n_rows: int, variable: str | None = None) -> Tensor:
    """Return draws of shape (T, n) or (T, n, C). A table has a row for each draw, and a column for each row of X."""
    if path.suffix.lower() in ARRAYS:
        return read_array(path, variable)
    table = read_table(path, need_header=False)
    names = [name for name in table.columns if not (named_like_an_id(name) or name.endswith("__") or name[0] == ".")]
    if variable is not None or len(names) != n_rows:  # Stan's files hold other variables too: f.1, f.2, …, sigma
        by_variable: dict[str, list[str]] = {}
        for name in names:
            by_variable.setdefault(re.sub(r"[._\[]?\d+\]?$", "", name), []).append(name)
        fitting = [stem for stem, columns in by_variable.items() if len(columns) == n_rows]
        if fitting or variable is not None:
            names = by_variable[_chosen(fitting or list(by_variable), variable, path)]
    numbered = [re.fullmatch(r"(.*?)(\d+)\]?", name) for name in names]
    if all(numbered) and len({match[1] for match in numbered if match}) == 1:
        names.sort(key=lambda name: int(re.findall(r"\d+", name)[-1]))
    columns = [parsed(table[name]) for name in names]
    if text := [column.name for column in columns if not pd.api.types.is_numeric_dtype(column)]:
        raise ValueError(f"The columns {text[:3]} of {path} hold text. A file of draws must hold only numbers.")
    return torch.from_numpy(np.stack([column.to_numpy(float) for column in columns], 1))


def _chosen(names: list[str], variable: str | None, path: Path) -> str:
    if variable is not None:
        return find_column(variable, names, "--variable")
    if len(names) != 1:
        raise ValueError(f"{path} holds {names[:8]}. Say which is the noise-free f with --variable.")
    return names[0]
