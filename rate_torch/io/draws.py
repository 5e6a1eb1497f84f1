"""Files of posterior draws that were made elsewhere, such as in R or Stan."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from rate_torch._base.arrays import as_tensor
from rate_torch.io.cells import named_like_an_id, parsed
from rate_torch.io.files import read_text, require_file
from rate_torch.io.tables import find_column, read_table

ARRAYS = (".npy", ".safetensors")
_MAX_ARRAY_BYTES = 2**32

#: The usual names of log likelihoods, and of predictions with noise.
_NOT_F = re.compile(r"(?i)log_?(lik|prob)|^(ll|lp)$|rep$|tilde$|^y_?(sim|new|ppc|pred)$")


def read_array(path: Path, variable: str | None = None) -> Tensor:
    require_file(path, _MAX_ARRAY_BYTES)
    try:
        if path.suffix.lower() == ".npy":
            return as_tensor(np.load(path, mmap_mode="r"), str(path))
        tensors = safetensors.torch.load_file(path)
    except (ValueError, EOFError, safetensors.SafetensorError) as error:
        raise ValueError(f"{path} is cut off, or is not an array of numbers in the {path.suffix} format.") from error
    return tensors[_chosen(list(tensors), variable, path)]


def read_draws(
    path: Path, n_rows: int, variable: str | None = None, ids: Sequence[pd.Series] = ()
) -> tuple[Tensor, list[str]]:
    """Return draws of shape (T, n) or (T, n, C), and notes. ``ids`` are X's columns of ids.

    A table has a row for each draw. Its columns follow the rows of X, unless their names are Stan's or X's ids.
    """
    if path.suffix.lower() in ARRAYS:
        return read_array(path, variable), []
    table = read_table(path, need_header=False)
    notes = []
    if warm_up := _warm_up_rows(path, table):
        table = table.drop(warm_up)
        notes.append(f"Skipped {len(warm_up):,} warm-up rows of {path.name}.")
    names = [name for name in table.columns if not (named_like_an_id(name) or name.endswith("__") or name[0] == ".")]
    variables = _variables(names)
    fitting = [stem for stem, columns in variables.items() if n_rows in columns.shape]
    matching = [column.tolist() for column in ids if set(column) <= set(names) and column.is_unique]
    if variable is None and matching:
        columns = np.array(matching[0])
        notes.append(f"Matched the columns of {path.name} to the rows of X by their ids.")
    elif variable is None and not fitting:
        columns = np.array(names)
    else:
        stem = _chosen(list(variables), variable, path) if variable else _noise_free(fitting, path)
        columns = variables[stem] if variables[stem].shape[0] == n_rows else variables[stem].T
        notes.append(f"Took the variable {stem} of {path.name} for f.")
    values = [parsed(table[name]) for name in columns.ravel()]
    if text := [column.name for column in values if not pd.api.types.is_numeric_dtype(column)]:
        raise ValueError(f"The columns {text[:3]} of {path} hold text. A file of draws must hold only numbers.")
    draws = np.stack([column.to_numpy(float) for column in values], 1)
    return torch.from_numpy(draws.reshape(len(draws), *columns.shape)), notes


def _variables(names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Return the column names of each vector or matrix, as in f.1 or f[1,2], in an array of its shape.

    Names such as f1 or f_1 are a vector too, but they stay in the order of the file, since they may be ids.
    """
    indexed: dict[str, dict[tuple[int, ...], str]] = {}
    numbered: dict[str, list[str]] = {}
    for name in names:
        if match := re.fullmatch(r"(.+?)(?:\.(\d+(?:\.\d+)?)|\[(\d+(?:, ?\d+)?)\])", name):
            indexed.setdefault(match[1], {})[tuple(map(int, re.findall(r"\d+", match[2] or match[3])))] = name
        elif match := re.fullmatch(r"(.*\D)\d+", name):
            numbered.setdefault(match[1].rstrip("_"), []).append(name)
    variables = {stem: np.array(columns) for stem, columns in numbered.items()}
    for stem, columns in indexed.items():
        shape = [len(set(axis)) for axis in zip(*columns, strict=False)]
        is_whole = math.prod(shape) == len(columns) and all(
            max(axis) <= len(set(axis)) for axis in zip(*columns, strict=False)
        )
        variables[stem] = (
            np.array([columns[i] for i in sorted(columns)]).reshape(shape)
            if is_whole
            else np.array(list(columns.values()))
        )
    return variables


def _noise_free(fitting: list[str], path: Path) -> str:
    likely = ["f"] if "f" in fitting else [stem for stem in fitting if not _NOT_F.search(stem)]
    if len(likely) != 1:
        raise ValueError(
            f"{path} holds {fitting[:8]}. Say which is the noise-free f with --variable. A log likelihood or a "
            "prediction with noise is not: if f is missing, save it from the model too."
        )
    return likely[0]


def _warm_up_rows(path: Path, table: pd.DataFrame) -> list[int]:
    """Return the rows of Stan's output that stand between a header and the comment that ends the adaptation."""
    if "lp__" not in table or path.suffix.lower() in (".parquet", ".xlsx"):
        return []
    rows: list[int] = []
    header = 0
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.startswith("lp__"):
            header = number
        elif line.startswith("# Adaptation terminated"):
            rows += [row for row in range(header, number) if row in table.index]
    return rows


def _chosen(names: list[str], variable: str | None, path: Path) -> str:
    if variable is not None:
        return find_column(variable, names, "--variable")
    if len(names) != 1:
        raise ValueError(f"{path} holds {names[:8]}. Say which is the noise-free f with --variable.")
    return names[0]
