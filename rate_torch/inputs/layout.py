"""Several inputs as one matrix, and the way back to the arguments that the model takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rate_torch._base.arrays import as_rows, as_tensor, column_names, float64_device
from rate_torch.linalg.tolerances import precision


@dataclass(frozen=True)
class Part:
    """One input: the shape of a row of it, and its dtype if that is not a floating one."""

    shape: torch.Size
    dtype: torch.dtype | None


@dataclass(frozen=True)
class Layout:
    """How the columns of X make a model's arguments. With no parts, X is the one argument.

    Attributes:
        keys: The parts' names, if they came in a dict.
        labels: The columns' own names, if they have any.
        categorical: The columns that are known to hold the codes of a category.
        levels: The labels of those that are pandas categories, by column.
        device: Where X was, if it had to be moved for want of float64.
        largest_code: The largest value seen in an integer part.
    """

    parts: tuple[Part, ...] = ()
    keys: tuple[str, ...] | None = None
    labels: Sequence[str] | None = None
    categorical: tuple[int, ...] = ()
    largest_code: int = 0
    levels: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    device: torch.device | None = None

    def arguments(
        self, function: Callable[..., Any], rows: Tensor, **options: Any
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the parts one by one, or as one tuple or dict if that is all that the function takes."""
        if not self.parts:
            return (rows,), {}
        if self.largest_code > 2 / precision(rows.dtype):
            raise ValueError(f"Codes up to {self.largest_code:,} do not fit {rows.dtype}. Use the model in float64.")
        blocks = rows.split([part.shape.numel() for part in self.parts], 1)
        values = tuple(
            block.reshape(len(rows), *part.shape).to(part.dtype or rows.dtype).contiguous()
            for block, part in zip(blocks, self.parts, strict=True)
        )
        if self.keys is None:
            return (values, {}) if _accepts(function, *values, **options) else ((values,), {})
        named = dict(zip(self.keys, values, strict=True))
        return ((), named) if _accepts(function, **named, **options) else ((named,), {})

    def call(self, function: Callable[..., Any], rows: Tensor, **options: Any) -> Any:
        args, kwargs = self.arguments(function, rows, **options)
        try:
            return function(*args, **kwargs, **options)
        except TypeError as error:
            try:
                signature_of(function).bind(*args, **kwargs, **options)
            except TypeError:
                raise ValueError(f"X does not fit the model's arguments: {error}. {SEVERAL_INPUTS}") from error
            raise


SEVERAL_INPUTS = (
    "If it takes several inputs with a value for each row, pass X as a tuple or dict of them, or with a DataLoader "
    "name them in inputs=, as in inputs=(0, 1). Bind constants with functools.partial."
)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    function = getattr(function, "_orig_mod", function)  # inside torch.compile
    is_module = isinstance(function, nn.Module) and type(function).forward is not nn.Module.forward
    return inspect.signature(function.forward if is_module else function)  # type: ignore[union-attr]


def _accepts(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    try:
        signature_of(function).bind_partial(*args, **kwargs)
    except TypeError:
        return False
    return True


def packed(X: Any) -> tuple[Tensor, Layout]:
    """Return an array or frame, or a tuple or dict of them, as one tensor of rows with its layout."""
    if not has_parts(X):
        values, levels = _coded(X)
        return as_rows(values), Layout(
            labels=column_names(X), categorical=tuple(levels), levels=levels, device=_moved_from(X)
        )
    keys = tuple(X) if isinstance(X, Mapping) else None
    blocks: list[Tensor] = []
    labels: list[str] = []
    parts = []
    categorical: tuple[int, ...] = ()
    levels = {}
    device = None
    for key, given in X.items() if keys else enumerate(X):
        values, own = _coded(given)
        device = device or _moved_from(given)
        values = as_tensor(values, f"X[{key!r}]")
        if values.ndim == 0 or (blocks and len(values) != len(blocks[0])):
            raise ValueError(
                f"Every part of X must have the same rows, but X[{key!r}] has shape {tuple(values.shape)}."
            )
        start = len(labels)
        width = values.shape[1:].numel()
        is_code = not values.is_floating_point()
        categorical += tuple(start + j for j in (range(width) if is_code and values.ndim < 3 else own))
        levels |= {start + j: names for j, names in own.items()}
        labels += column_names(given) or [_label(key, start, j, width) for j in range(width)]
        is_mask = getattr(given, "dtype", None) in (torch.bool, np.dtype(bool))
        parts.append(Part(values.shape[1:], torch.bool if is_mask else values.dtype if is_code else None))
        blocks.append(values.reshape(len(values), width))
    largest = max((int(b.abs().max()) for b in blocks if b.numel() and not b.is_floating_point()), default=0)
    needs_double = largest > 2 / precision(torch.float32) or any(block.dtype == torch.float64 for block in blocks)
    rows = torch.cat(
        [block.to(blocks[0].device, torch.float64 if needs_double else torch.float32) for block in blocks], 1
    )
    return as_rows(rows), Layout(tuple(parts), keys, labels, categorical, largest, levels, device)


def require_same_layout(own: Layout, own_rows: Tensor, other: Layout, other_rows: Tensor) -> None:
    """Refuse background rows whose columns do not mean what those of X do."""
    if own_rows.shape[1:] != other_rows.shape[1:]:
        raise ValueError(
            f"A row of X has shape {tuple(own_rows.shape[1:])}, but one of background has "
            f"{tuple(other_rows.shape[1:])}. Give both the same columns."
        )
    if own.labels and other.labels and list(own.labels) != list(other.labels):
        raise ValueError(f"background must have the columns of X, in their order: {list(own.labels)[:8]}.")
    for j in own.levels.keys() & other.levels.keys():
        if list(own.levels[j]) != list(other.levels[j]):
            raise ValueError(
                f"The category in column {j} has other levels in background than in X. Convert it with "
                "astype('category') before you split the rows."
            )


def has_parts(X: Any) -> bool:
    """A dict or a tuple of arrays is several inputs. A list is too, unless it can be a stack of rows."""
    if not isinstance(X, tuple | list) or not X or not all(getattr(part, "ndim", 0) for part in X):
        return isinstance(X, Mapping)
    return isinstance(X, tuple) or len({part.shape for part in X}) > 1


def _moved_from(X: Any) -> torch.device | None:
    return X.device if isinstance(X, Tensor) and float64_device(X.device) != X.device else None


def _label(key: str | int, start: int, j: int, width: int) -> str:
    if isinstance(key, int):
        return f"x{start + j}"
    return key if width == 1 else f"{key}[{j}]"


def _coded(X: Any) -> tuple[Any, dict[int, Sequence[Any]]]:
    """Replace a DataFrame's or Series's categories by their codes, and return their levels by column."""
    if not hasattr(X, "iloc"):
        return X, {}
    table = X if X.ndim == 2 else X.to_frame()
    categorical = {j: dtype.categories for j, dtype in enumerate(table.dtypes) if dtype.name == "category"}
    table = table.copy() if categorical else table
    for j in categorical:
        codes = table.iloc[:, j].cat.codes.astype("int64")
        if (codes < 0).any():
            raise ValueError(f"The category {table.columns[j]!r} has missing values. Make them a level of their own.")
        table.isetitem(j, codes)
    return table if X.ndim == 2 else table.iloc[:, 0], categorical
