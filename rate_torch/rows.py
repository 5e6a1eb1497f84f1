"""The rows of X as batches that can be read more than once, from a tensor, a table or a DataLoader."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from rate_torch.core.inputs import as_rows, as_tensor, require_finite_rows
from rate_torch.features import column_names
from rate_torch.isolation import seeded

#: Chooses a part of a batch or of a model's output: a position, a key, or a function.
Selector = int | str | Callable[[Any], Any]

_USUAL_KEYS = ("x", "X", "input", "inputs", "features", "image", "images", "pixel_values")

#: A prime that few other axes have as their length, so that the axis of the rows can be told from them.
_EXAMPLE_ROWS = 11


def select(value: Any, selector: Selector) -> Any:
    if callable(selector):
        return selector(value)
    if not isinstance(value, Tensor):
        try:
            return value[selector]
        except (KeyError, IndexError, TypeError):
            pass
    parts = f"the keys {list(value)}" if isinstance(value, Mapping) else f"type {type(value).__name__}"
    raise ValueError(f"Cannot take the part {selector!r} of a value with {parts}. Check inputs= and output=.")


def inputs_of(batch: Any, selector: Selector | None) -> Tensor:
    """Return the part of a batch that is X: by default the first item, or the one with a usual key."""
    if selector is not None:
        batch = select(batch, selector)
    elif isinstance(batch, tuple | list):
        batch = batch[0]
    elif isinstance(batch, Mapping):
        keys = [key for key in _USUAL_KEYS if key in batch]
        batch = batch[keys[0]] if len(keys) == 1 else batch
    if isinstance(batch, Mapping | tuple | list):
        parts = f"the keys {list(batch)}" if isinstance(batch, Mapping) else f"{len(batch)} parts"
        raise ValueError(
            f"Cannot tell which part of a batch with {parts} is X. Say so with inputs=: a key, a position, "
            "or a function of the batch."
        )
    x = as_tensor(batch, "X")
    return as_rows(x[:, None] if x.ndim == 1 else x)


def example_of(x: Tensor) -> Tensor:
    """Return a fixed small number of rows, repeating them if there are fewer."""
    return x[torch.arange(_EXAMPLE_ROWS, device=x.device) % len(x)]


class Rows(ABC):
    """A source of rows. ``count`` is None where it is unknown before a pass."""

    count: int | None = None
    labels: Sequence[str] | None = None

    @staticmethod
    def of(X: Any, *, inputs: Selector | None = None) -> "Rows":
        if isinstance(X, Rows):
            return X
        if isinstance(X, data.Dataset):
            X = data.DataLoader(X, batch_size=256)
        if isinstance(X, data.DataLoader):
            return LoaderRows.over(X, inputs)
        if isinstance(X, Iterator):
            raise ValueError("X is an iterator, which can be read only once. Pass a tensor or a DataLoader.")
        return TensorRows(as_rows(X), column_names(X))

    @abstractmethod
    def batches(self, size: int) -> Iterator[Tensor]:
        """Yield the rows in order, at most ``size`` at a time."""

    @abstractmethod
    def with_targets(self, size: int, y: Tensor | None, targets: Selector) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of rows with their targets."""

    @abstractmethod
    def share(self, rank: int, n_ranks: int) -> "Rows":
        """Return one process's consecutive share of the rows."""

    def example(self) -> Tensor:
        first = next(self.batches(_EXAMPLE_ROWS), None)
        if first is None:
            raise ValueError("The data has no rows. If it is a stream that can be read only once, pass a tensor.")
        return example_of(first)

    def default_batch_size(self) -> int:
        return batch_size_for(self.example())


def batch_size_for(example: Tensor) -> int:
    """Return a number of rows whose activations an ordinary network can hold."""
    return min(max(2 ** (20 if example.ndim > 2 else 21) // example[0].numel(), 8), 10_000)


@dataclass
class TensorRows(Rows):
    X: Tensor
    labels: Sequence[str] | None = None

    def __post_init__(self) -> None:
        require_finite_rows(self.X)
        self.count = len(self.X)

    def batches(self, size: int) -> Iterator[Tensor]:
        return (self.X[start : start + size] for start in range(0, len(self.X), size))

    def with_targets(self, size: int, y: Tensor | None, targets: Selector) -> Iterator[tuple[Tensor, Tensor]]:
        if y is None or y.shape[:1] != self.X.shape[:1]:
            raise ValueError(f"y must hold a target for each of the {len(self.X)} rows of X.")
        return zip(self.batches(size), y.split(size), strict=True)

    def share(self, rank: int, n_ranks: int) -> Rows:
        return replace(self, X=self.X.tensor_split(n_ranks)[rank])


@dataclass
class LoaderRows(Rows):
    """Reads a DataLoader's data through a loader of its own: in order, each row once, and none dropped.

    The user's loader is never iterated, because that would move its generator and reset its workers.

    Attributes:
        indices: The items of the dataset to read, or None for an iterable dataset.
        transfer: What to do to each batch before X is taken from it.
        max_batches: Where to stop reading an iterable dataset, which may be endless.
    """

    loader: data.DataLoader[Any]
    inputs: Selector | None
    indices: Sequence[int] | None
    transfer: Callable[[Any], Any] | None = None
    max_batches: int | None = None

    @classmethod
    def over(cls, loader: data.DataLoader[Any], inputs: Selector | None) -> "LoaderRows":
        return cls(loader, inputs, None if isinstance(loader.dataset, data.IterableDataset) else _indices(loader))

    def __post_init__(self) -> None:
        items_are_rows = self.loader.batch_sampler is not None or self._fetches_batches
        self.count = len(self.indices) if self.indices is not None and items_are_rows else None

    @property
    def _fetches_batches(self) -> bool:
        return self.loader.batch_sampler is None and isinstance(self.loader.sampler, data.BatchSampler)

    def batches(self, size: int) -> Iterator[Tensor]:
        held: list[Tensor] = []
        for batch in self.whole_batches(size):
            held.append(inputs_of(batch, self.inputs))
            require_finite_rows(held[-1])
            if sum(map(len, held)) >= size:
                blocks = list(torch.cat(held).split(size))
                held = [blocks.pop()] if len(blocks[-1]) < size else []
                yield from blocks
        if held:
            yield torch.cat(held)

    def with_targets(self, size: int, y: Tensor | None, targets: Selector) -> Iterator[tuple[Tensor, Tensor]]:
        if y is not None:
            raise ValueError("With a DataLoader the targets come from its batches. Leave y out.")
        return ((inputs_of(b, self.inputs), as_tensor(select(b, targets), "y")) for b in self.whole_batches(size))

    def share(self, rank: int, n_ranks: int) -> Rows:
        if self.indices is None:  # the copies of a stream may differ in order, so one process reads it all
            return self if rank == 0 else replace(self, max_batches=0)
        n = len(self.indices)
        return replace(self, indices=self.indices[n * rank // n_ranks : n * (rank + 1) // n_ranks])

    def whole_batches(self, size: int) -> Iterator[Any]:
        """Yield batches as the user's loader would make them."""
        for batch in itertools.islice(self._fresh_loader(size), self.max_batches):
            yield batch if self.transfer is None else self.transfer(batch)

    def _fresh_loader(self, size: int) -> Iterable[Any]:
        loader, dataset = self.loader, self.loader.dataset
        options: dict[str, Any] = {"collate_fn": loader.collate_fn, "generator": torch.Generator()}
        if self.indices is None:  # without workers, which would each repeat a stream that does not shard itself
            return data.DataLoader(dataset, batch_size=loader.batch_size, **options)
        chunks = [self.indices[start : start + size] for start in range(0, len(self.indices), size)]
        if loader.collate_fn is data.default_collate and _holds_tensors(dataset):
            return (_rows_of(dataset, torch.tensor(chunk)) for chunk in chunks)
        if size > _EXAMPLE_ROWS:
            options |= {"num_workers": loader.num_workers, "worker_init_fn": loader.worker_init_fn}
        if loader.batch_sampler is not None:
            return data.DataLoader(dataset, batch_sampler=map(list, chunks), **options)
        sampler = map(list, chunks) if self._fetches_batches else self.indices
        return data.DataLoader(dataset, batch_size=None, sampler=sampler, **options)


def _indices(loader: data.DataLoader[Any]) -> Sequence[int]:
    """Return the items that the loader's sampler can yield, in order and once each."""
    dataset: Any = loader.dataset
    sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    if type(sampler) is data.BatchSampler:
        sampler = sampler.sampler
    # Under DDP, Lightning wraps a custom sampler in a distributed one.
    sampler = getattr(getattr(sampler, "dataset", None), "_sampler", sampler)
    if isinstance(sampler, data.SequentialSampler | data.RandomSampler):
        return range(len(sampler.data_source))
    if isinstance(sampler, data.DistributedSampler):
        return range(len(dataset))
    if isinstance(sampler, data.WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    with seeded(0):  # a sampler draws from its own generator, or from the global one
        drawn = list(copy.deepcopy(sampler, {id(dataset): dataset}))
    return sorted({int(i) for item in drawn for i in np.ravel(item)})


def _holds_tensors(dataset: Any) -> bool:
    return type(dataset) is data.TensorDataset or (type(dataset) is data.Subset and _holds_tensors(dataset.dataset))


def _rows_of(dataset: Any, index: Tensor) -> list[Tensor]:
    """Index tensors directly, which is many times faster than fetching and stacking single rows."""
    if type(dataset) is data.Subset:
        return _rows_of(dataset.dataset, torch.tensor([int(dataset.indices[i]) for i in index.tolist()]))
    return [tensor[index] for tensor in dataset.tensors]
