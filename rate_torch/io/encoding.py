"""From the columns of a table to a matrix of features."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from rate_torch.inputs.categories import one_hot
from rate_torch.io.cells import as_labels, as_text, listed, looks_like_an_id, named_like_an_id, parsed
from rate_torch.linalg.summary import usual_range
from rate_torch.questions.discoveries.held_out import FEWEST_UNITS

MAX_LEVELS = 200

#: A numeric column with at least so many gaps gets a second column that marks them, since they may carry information.
_MARKED_GAPS = 5

#: An id that repeats names subjects if it has at least so many values. With fewer it is a category, such as a site.
FEWEST_SUBJECTS = FEWEST_UNITS
_SUBJECT_NAME = re.compile(r"(?i)(subject|subj|patient|participant)([ _.-]?(no|nr|number|code|id))?")

#: A value this many ranges beyond the rest of its column is taken for a slip, or for a code that means missing.
_WILD = 10.0

#: A matrix with more cells than this is held in the narrowest type that is exact.
_LARGE = 2**22

_MISSING_LEVEL = "(missing)"


@dataclass
class Encoded:
    """A matrix with its columns' names, the columns of each feature that has several, and what was done, in words.

    ``gaps`` names the column that marks each numeric feature's gaps.
    """

    X: Tensor
    names: list[str]
    groups: dict[str, list[str]]
    gaps: dict[str, str]
    notes: list[str]


@dataclass
class Sorted:
    """A table's parsed features, its columns of ids, and what was left out or converted, in words."""

    features: dict[str, pd.Series]
    ids: dict[str, pd.Series]
    notes: list[str]

    @property
    def subject(self) -> str | None:
        """The coarsest id that repeats."""
        counts = {name: ids.nunique() for name, ids in self.ids.items() if ids.dropna().duplicated().any()}
        return min((name for name in counts if counts[name] >= FEWEST_SUBJECTS), key=counts.__getitem__, default=None)


def sort_columns(table: Mapping[str, pd.Series], categorical: Collection[str]) -> Sorted:
    """Parse each column, setting aside ids and leaving out those that say nothing."""
    features, ids = {}, {}
    kinds: dict[str, list[str]] = {"empty": [], "years": [], "hours": []}
    for name, cells in table.items():
        if name not in categorical and (named_like_an_id(name) or _SUBJECT_NAME.fullmatch(name)):
            labels = as_text(cells)
            n_labels = labels.nunique()
            if n_labels >= FEWEST_SUBJECTS or (named_like_an_id(name) and n_labels in (1, labels.count())):
                ids[name] = labels
                continue
        values = as_labels(cells) if name in categorical or named_like_an_id(name) else parsed(cells)
        is_numeric = pd.api.types.is_numeric_dtype(values)
        if name not in categorical and looks_like_an_id(values):
            ids[name] = values
        elif np.isnan(values.to_numpy()).all() if is_numeric else values.nunique(dropna=False) <= 1:
            kinds["empty"].append(name)
        else:
            kinds.get(values.attrs.get("unit", ""), []).append(name)
            features[name] = _narrowed(values) if is_numeric else values
    told = {
        "Left out as ids": [name or "the row names" for name in ids],
        "Left out as empty or one text throughout": kinds["empty"],
        "Read as dates, in years": kinds["years"],
        "Read as times, in hours": kinds["hours"],
    }
    return Sorted(features, ids, [f"{what}: {listed(names)}." for what, names in told.items() if names])


def without_wild_values(columns: dict[str, pd.Series]) -> list[str]:
    """Bring each wild value in to the end of its column's usual range, and return a note that names the cells."""
    cells = []
    for name, values in columns.items():
        if values.dtype.kind == "f" or (values.dtype.kind == "i" and np.ptp(values.to_numpy(int)) > _WILD):
            numbers = values.to_numpy(float)
            low, high = map(float, usual_range(torch.tensor(numbers)[:, None], _WILD))
            if (is_wild := (numbers < low) | (numbers > high)).any():
                cells += [f"{name} = {value:g} in row {row}" for row, value in values[is_wild].items()]
                columns[name] = values.astype(float).clip(low, high)
    note = f"Far outside the rest of their column, and so set to its nearest other value: {listed(cells)}. Check them."
    return [note] * bool(cells)


def encode(columns: dict[str, pd.Series]) -> Encoded:
    """One-hot encode the text columns, with a level for their gaps. Fill other gaps with the column's mean."""
    parts: list[NDArray[Any]] = []
    names, groups, gaps, imputed = [], {}, {}, {}
    for name, values in columns.items():
        if not pd.api.types.is_numeric_dtype(values):
            codes, levels = pd.factorize(values.fillna(_MISSING_LEVEL), sort=True)
            if len(levels) > MAX_LEVELS:
                raise ValueError(
                    f"The column {name!r} has {len(levels):,} different texts, such as {levels[0][:60]!r}, and "
                    f"a category may have {MAX_LEVELS}. Leave it out with --exclude, or turn it into numbers. With "
                    "genotypes, --shared takes any number of levels."
                )
            parts += list(one_hot(codes, len(levels)).T.astype(np.int8))
            groups[name] = [f"{name}={level}" for level in levels]
            names += groups[name]
            continue
        numbers = values.to_numpy()
        missing = np.isnan(numbers)
        if missing.any():
            imputed[name] = int(missing.sum())
            numbers = np.where(
                missing, 0 if missing.all() else numbers[~missing].mean(dtype=float), numbers.astype(float)
            )
        parts.append(numbers)
        names.append(name)
        if imputed.get(name, 0) >= _MARKED_GAPS:
            gaps[name] = f"{name} {_MISSING_LEVEL}"
            groups[name] = [name, gaps[name]]
            parts.append(missing.astype(np.int8))
            names.append(gaps[name])
    if not parts:
        raise ValueError("No column is left to use as a feature. Check the file, and --exclude.")
    categories = [name for name in groups if name not in gaps]
    notes = [f"Scored as categories: {listed(categories)}."] if categories else []
    if imputed:
        where = listed([f"{name} ({count:,})" for name, count in imputed.items()])
        notes.append(f"Imputed {sum(imputed.values()):,} missing values by the column's mean: {where}.")
    if gaps:
        notes.append(f"Whether a value is missing counts as part of the feature: {listed(list(gaps))}.")
    X = np.stack(parts, 1, dtype=None if len(parts) * len(parts[0]) > _LARGE else float)
    return Encoded(torch.from_numpy(X), names, groups, gaps, notes)


def _narrowed(values: pd.Series) -> pd.Series:
    numbers = values.to_numpy()
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in (np.int8, np.float32):
            if np.array_equal(narrow := numbers.astype(dtype), numbers, equal_nan=True):
                return pd.Series(narrow, values.index, name=values.name, copy=False)
    return values
