"""From the columns of a table to a matrix of features."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rate_torch.inputs.categories import one_hot
from rate_torch.io.tables import as_labels, looks_like_an_id, named_like_an_id, parsed

MAX_LEVELS = 200


@dataclass
class Encoded:
    """A matrix with its columns' names, the columns of each one-hot feature, and what was done, in words."""

    X: Tensor
    names: list[str]
    groups: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def usable_columns(
    table: Mapping[str, pd.Series], categorical: Collection[str]
) -> tuple[dict[str, pd.Series], list[str]]:
    """Parse each column, leaving out ids and empty ones. Returns the columns, and what was left out, in words."""
    columns, ids, empty = {}, [], []
    for name, cells in table.items():
        values = as_labels(cells) if name in categorical else cells if named_like_an_id(name) else parsed(cells)
        if name not in categorical and (named_like_an_id(name) or looks_like_an_id(values)):
            ids.append(name or "the row names")
        elif np.isnan(values.to_numpy()).all() if pd.api.types.is_numeric_dtype(values) else values.nunique() <= 1:
            empty.append(name)
        else:
            columns[name] = values
    notes = [
        f"Left out as {why}: {listed(names)}."
        for why, names in (("ids", ids), ("empty or one text throughout", empty))
        if names
    ]
    return columns, notes


def encode(columns: dict[str, pd.Series]) -> Encoded:
    """One-hot encode the text columns, and fill gaps with the column's mean."""
    parts, names, groups, gaps = [], [], {}, {}
    for name, values in columns.items():
        if pd.api.types.is_numeric_dtype(values):
            block = values.to_numpy(float)[:, None]
            names.append(name)
        else:
            codes, levels = pd.factorize(values, sort=True)
            if len(levels) > MAX_LEVELS:
                raise ValueError(
                    f"The column {name!r} has {len(levels):,} different texts, such as {levels[0]!r}, and a category "
                    f"may have {MAX_LEVELS}. Leave it out with --exclude, or turn it into numbers."
                )
            block = one_hot(codes, max(len(levels), 1))
            groups[name] = [f"{name}={level}" for level in levels] or [f"{name}="]
            names += groups[name]
        missing = np.isnan(block[:, 0])
        if missing.any():
            gaps[name] = int(missing.sum())
            block = np.where(missing[:, None], 0 if missing.all() else block[~missing].mean(0), block)
        parts.append(block)
    if not parts:
        raise ValueError("No column is left to use as a feature. Check the file, and --exclude.")
    notes = [f"Scored as categories: {listed(list(groups))}."] if groups else []
    if gaps:
        where = listed([f"{name} ({count:,})" for name, count in gaps.items()])
        notes.append(f"Imputed {sum(gaps.values()):,} missing values by the column's mean: {where}.")
    return Encoded(torch.from_numpy(np.vstack([part.T for part in parts]).T), names, groups, notes)


def listed(names: list[str], limit: int = 8) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
