"""From whatever is passed as X to its rows."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils import data

from rate_torch._base.arrays import Array
from rate_torch.inputs.layout import packed
from rate_torch.inputs.loaders import LoaderRows
from rate_torch.inputs.rows import Rows, Selector, TensorRows

#: The rows to explain, as users hold them.
Inputs = Array | tuple[Array, ...] | Mapping[str, Array]
Data = Inputs | data.Dataset[Any] | data.DataLoader[Any]


def rows_of(X: Data | Rows, inputs: Selector | None = None) -> Rows:
    if isinstance(X, Rows):
        return X
    if isinstance(X, data.Dataset):
        return LoaderRows.over(data.DataLoader(X, batch_size=256), inputs)
    if isinstance(X, data.DataLoader):
        return LoaderRows.over(X, inputs)
    if isinstance(X, Iterator):
        raise ValueError("X is an iterator, which can be read only once. Pass a tensor or a DataLoader.")
    return TensorRows(*packed(X))
