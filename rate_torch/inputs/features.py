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

    def __post_init__(self) -> None:
        require_count("patch", self.patch)
        if self.patch and self.groups:
            raise ValueError("patch= makes the groups of an image, so it cannot be combined with groups=.")

    def features(self, shape: torch.Size, labels: Sequence[str] | None) -> "Features":
        """Return the features of rows with this shape, and these labels of their own."""
        names = labels if self.names is None else self.names
        return Features(shape, names, patches(shape, self.patch) if self.patch else self.groups)


class Features:
    """The scored features: the groups in the user's order, then each column that is in no group."""

    def __init__(self, shape: torch.Size, names: Sequence[str] | None, groups: Groups | None = None) -> None:
        self.shape = shape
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


def _listed(keys: Any) -> list[Any]:
    keys = keys.tolist() if hasattr(keys, "tolist") else keys
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def _require_distinct(names: Sequence[str], rule: str) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"{rule}, but these stand more than once: {repeated[:5]}. Rename them.")
