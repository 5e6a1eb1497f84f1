"""What gets a score: the names of the columns, their groups, and which of those are nullified."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from rate_torch._base.checks import require_count
from rate_torch.inputs.layout import Layout
from rate_torch.linalg.sets import Sets

Column = str | int
Columns = Column | Iterable[Column]
Groups = Mapping[Any, Columns]


@dataclass(frozen=True)
class Naming:
    """The options that say what the features are."""

    names: Sequence[str] | None = None
    groups: Groups | None = None
    patch: int | None = None
    group_axis: int | None = None
    categorical: Columns = ()

    def __post_init__(self) -> None:
        require_count("patch", self.patch)
        if bool(self.patch) + bool(self.groups) + (self.group_axis is not None) > 1:
            raise ValueError("groups=, patch= and group_axis= each make the groups, so they cannot be combined.")

    def features(self, shape: torch.Size, layout: Layout) -> "Features":
        """Return the features of rows with this shape."""
        names = layout.labels if self.names is None else self.names
        groups = patches(shape, self.patch) if self.patch else self.groups
        if self.group_axis is not None:
            groups = along = _along_axis(
                [part.shape for part in layout.parts] or [shape], self.group_axis, layout, self.names
            )
            names = [f"{name}[{i}]" if len(along[name]) > 1 else name for name, i in _members_in_order(along)]
        features = Features(shape, names, groups)
        named = (features.position(key, "categorical") for key in _listed(self.categorical))
        features.categorical = sorted({*layout.categorical, *named})
        return features


class Features:
    """The scored features: the groups in the user's order, then each column that is in no group."""

    def __init__(self, shape: torch.Size, names: Sequence[str] | None, groups: Groups | None = None) -> None:
        self.shape = shape
        self.categorical: list[int] = []  # the columns that hold codes
        n_columns = shape.numel()
        self.columns = tuple(f"x{j}" for j in range(n_columns)) if names is None else tuple(map(str, names))
        if len(self.columns) != n_columns or isinstance(names, str):
            raise ValueError(f"X has {n_columns} columns, but names has {len(self.columns)}. Give one name to each.")
        _require_distinct(self.columns, "Columns must have distinct names")
        self._position = {name: j for j, name in enumerate(self.columns)}
        if not isinstance(groups, Mapping | None):
            raise TypeError("groups must map each group's name to its columns, as in {'gene': ['x0', 'x1']}.")
        members = [self._members(name, columns) for name, columns in (groups or {}).items()]
        self.sets = Sets.of(members, n_columns)
        alone = self.sets.column[self.sets.owner >= len(members)].tolist()
        self.names = (*map(str, groups or ()), *(self.columns[j] for j in alone))
        _require_distinct(self.names, "A group must not share its name with another group or an ungrouped column")

    def columns_of(self, feature: int) -> list[int]:
        return self.sets.column[self.sets.owner == feature].tolist()

    def mask(self, nullify: Columns) -> Tensor:
        """Mark the features that ``nullify`` names."""
        marked = torch.zeros(len(self.names), dtype=torch.bool)
        place = {name: i for i, name in enumerate(self.names)}
        for key in _listed(nullify):
            if not (isinstance(key, str) and key in place):
                column = self.position(key, "nullify", self.names)
                owner = self.sets.owner[self.sets.column == column]
                key = self.names[int(owner[0])]
                if self.sets.sizes[owner[0]] > 1:
                    raise ValueError(
                        f"nullify names the column {self.columns[column]!r}, which is scored as part of the "
                        f"group {key!r}. Nullify the group, or take the column out of it."
                    )
            marked[place[key]] = True
        return marked

    def _members(self, group: Any, columns: Columns) -> list[int]:
        members = [self.position(key, f"The group {group!r}") for key in _listed(columns)]
        if not members:
            raise ValueError(f"The group {group!r} is empty. Give it a column, or leave it out of groups.")
        return list(dict.fromkeys(members))

    def position(self, key: Any, where: str, choices: Sequence[str] = ()) -> int:
        """Return the column that a name or a position means. The other arguments word the error."""
        choices = choices or self.columns
        if isinstance(key, bool) or not isinstance(key, Integral):
            if isinstance(key, str) and key in self._position:
                return self._position[key]
            close = difflib.get_close_matches(str(key), choices[:10_000]) or choices[:3]
            raise ValueError(f"{where} has the unknown name {key!r}. Known names include {list(close)}.")
        position = int(key)
        if self._position.get(str(position), position) != position:
            raise ValueError(
                f"{where} has {position}, which is both a position and another column's name. "
                f"Write names as text, such as '{position}'."
            )
        if not 0 <= position < len(self.columns):
            raise ValueError(f"{where} has the unknown column {position}. X has columns 0 to {len(self.columns) - 1}.")
        return position


def patches(shape: torch.Size, size: int) -> dict[str, list[int]]:
    """Group an image of shape (H, W) or (C, H, W) into squares, named by their first row and column."""
    if len(shape) not in (2, 3):
        raise ValueError(
            f"patch= needs images of shape (height, width) or (channels, height, width), but a row of X has shape "
            f"{tuple(shape)}. Reshape X."
        )
    index = torch.arange(shape.numel()).reshape(-1, *shape[-2:]).numpy()
    return {
        f"r{row}c{column}": index[:, row : row + size, column : column + size].ravel().tolist()
        for row in range(0, shape[-2], size)
        for column in range(0, shape[-1], size)
    }


def _along_axis(
    shapes: Sequence[torch.Size], axis: int, layout: Layout, names: Sequence[str] | None
) -> dict[str, list[int]]:
    """Make a group of each index of an axis of X. An input whose rows have one axis keeps a feature to a column."""
    members: list[list[int]] = []
    labels, start = [], 0
    for i, shape in enumerate(shapes):
        index = start + torch.arange(shape.numel()).reshape(1, *shape or [1])
        if len(shape) > 1 or len(shapes) == 1:
            if not 0 < abs(axis) < index.ndim:
                raise ValueError(f"group_axis must be an axis of X from 1 to {len(shape)}, or negative, but is {axis}.")
            index = index.movedim(axis, 1)
        for k, columns in enumerate(index[0].reshape(index.shape[1], -1).tolist()):
            own = layout.labels[columns[0]] if layout.labels and layout.keys and len(columns) == 1 else None
            labels.append(own or (f"{layout.keys[i]}[{k}]" if layout.keys else f"x{len(members)}"))
            members.append(columns)
        start += shape.numel()
    labels = labels if names is None else list(map(str, names))
    if len(labels) != len(members):
        raise ValueError(f"group_axis makes {len(members)} features, but names has {len(labels)}. Give one to each.")
    _require_distinct(labels, "Features must have distinct names")
    return dict(zip(labels, members, strict=True))


def _members_in_order(groups: Mapping[str, list[int]]) -> list[tuple[str, int]]:
    """Return each column's group and its place in it, for groups that share out all the columns."""
    places = {j: (name, i) for name, columns in groups.items() for i, j in enumerate(columns)}
    return [places[j] for j in range(len(places))]


def _listed(keys: Any) -> list[Any]:
    keys = keys.tolist() if hasattr(keys, "tolist") else keys
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def _require_distinct(names: Sequence[str], rule: str) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"{rule}, but these stand more than once: {repeated[:5]}. Rename them.")
