"""Features that are categories: a column of codes, or a group of indicators."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.inputs.features import Features
from rate_torch.inputs.layout import Layout


@dataclass(frozen=True)
class Levels:
    """The label of each level that occurs in some rows, and the number of each row's level."""

    labels: tuple[str, ...]
    of_rows: Tensor


def levels_of(features: Features, layout: Layout, columns: Sequence[int], X: Tensor) -> Levels | None:
    """Return the levels of some columns at the flat rows X, or None if they are no category."""
    values = X[:, list(columns)]
    if len(columns) == 1 and columns[0] in features.categorical:
        codes, of_rows = values[:, 0].unique(return_inverse=True)
        known = layout.levels.get(columns[0])
        return Levels(tuple(f"{c:.15g}" if known is None else str(known[int(c)]) for c in codes.tolist()), of_rows)
    if (
        len(columns) == 1
        or len(features.shape) > 1
        or not (((values == 0) | (values == 1)).all() and values.sum(1).max() <= 1)
    ):
        return None
    codes, of_rows = torch.where(values.any(1).bool(), values.float().argmax(1), len(columns)).unique(
        return_inverse=True
    )
    names = [features.columns[j] for j in columns]
    stem = "".join(names[0].partition("=")[:2])  # as in "colour=red"
    is_shared = all(name.startswith(stem) and name != stem for name in names)
    labels = [*(name.removeprefix(stem * is_shared) for name in names), "other"]
    return Levels(tuple(labels[code] for code in codes.tolist()), of_rows)


def levels_by_feature(features: Features, layout: Layout, X: Tensor) -> tuple[tuple[str, ...], ...]:
    """Return each feature's level in each row, or an empty tuple for one that is no category."""
    found = (levels_of(features, layout, features.columns_of(j), X) for j in range(len(features.names)))
    return tuple(() if levels is None else tuple(levels.labels[i] for i in levels.of_rows.tolist()) for levels in found)
