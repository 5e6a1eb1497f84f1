"""Turning what users pass into tensors."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Frame(Protocol):
    """A DataFrame, Series or other object that NumPy can read."""

    def __array__(self) -> NDArray[Any]: ...


#: Numbers as users hold them.
Array = Tensor | np.ndarray | Frame | Sequence[Any]


def as_tensor(values: Any, name: str) -> Tensor:
    """Return a tensor, array, DataFrame or nested list as a real tensor, sharing memory where it can."""
    if isinstance(values, Tensor):
        tensor = for_float64(values.detach().to_dense())
    else:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            return as_tensor(torch.stack(list(values)), name)
        tensor = torch.from_numpy(_as_array(values, name))
    if tensor.is_complex():
        raise ValueError(f"{name} holds complex numbers. Pass real values.")
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


def float64_device(device: torch.device) -> torch.device:
    """Return the device itself, or the CPU for one that has no float64, such as Apple's GPUs."""
    if device.type not in ("cpu", "cuda"):
        try:
            torch.zeros(1, dtype=torch.float64, device=device)
        except (TypeError, RuntimeError):
            return torch.device("cpu")
    return device


def for_float64(values: Tensor) -> Tensor:
    """Return a model's output on a device where it can be turned into float64."""
    return values.to(float64_device(values.device))


def _as_array(values: Any, name: str) -> NDArray[Any]:
    if hasattr(values, "toarray"):
        values = values.toarray()
    if hasattr(values, "columns") and hasattr(values, "select_dtypes"):
        text = list(values.select_dtypes(exclude=["number", "bool"]).columns)
        if text:
            raise ValueError(
                f"{name} has columns that are not numeric: {text}. Drop them, or one-hot encode each and score its "
                "columns together with groups=. explain() and rate() also take them after astype('category')."
            )
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "fiubc":
            array = values.to_numpy(float, na_value=np.nan) if hasattr(values, "iloc") else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind == "u" and array.itemsize > 1:  # torch has few operations on these
        return array.astype(np.int64)
    odd_strides = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if odd_strides or not array.dtype.isnative or not array.flags.writeable:  # torch cannot share these
        return array.astype(array.dtype.newbyteorder("="), order="C")
    return array


def as_rows(X: Array) -> Tensor:
    """Return X as a tensor with one row per observation. Rows keep their shape."""
    rows = as_tensor(X, "X")
    if rows.ndim < 2 or 0 in rows.shape:
        raise ValueError(
            f"X must have shape (rows, features) with at least one of each, but has shape {tuple(rows.shape)}. "
            "For a single feature, pass X[:, None]."
        )
    return rows


def column_names(X: Any) -> Sequence[str] | None:
    """Return the column labels of a DataFrame."""
    return [str(label) for label in X.columns] if hasattr(X, "columns") and not callable(X.columns) else None


def sorted_rows(values: Tensor) -> Tensor:
    """Sort along the last axis. On a CPU, NumPy does that ten times faster than torch."""
    return torch.from_numpy(np.sort(values.numpy())) if values.device.type == "cpu" else values.sort().values
