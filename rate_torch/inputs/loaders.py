"""The rows of a DataLoader, read without disturbing it."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from rate_torch._base.arrays import as_tensor
from rate_torch._base.isolation import seeded
from rate_torch.inputs.layout import Layout, packed
from rate_torch.inputs.rows import EXAMPLE_ROWS, Rows, Selector, select
from rate_torch.linalg.source import require_finite_rows

_USUAL_KEYS = ("x", "X", "input", "inputs", "features", "image", "images", "pixel_values")
_TARGET_KEYS = ("y", "Y", "target", "targets", "label", "labels")


def inputs_of(batch: Any, selector: Selector | None) -> tuple[Tensor, Layout]:
    """Return the part of a batch that is X: by default the first item, or the one with a usual key."""
    if selector is not None:
        x = select(batch, selector)
    elif isinstance(batch, Mapping):
        keys = [key for key in _USUAL_KEYS if key in batch]
        if len(keys) != 1:
            raise ValueError(
                f"Cannot tell which part of a batch with the keys {list(batch)} is X. Say so with inputs=: a key, "
                "several keys, or a function of the batch."
            )
        x = batch[keys[0]]
    else:
        x = batch[0] if isinstance(batch, tuple | list) else batch
    if isinstance(x, Mapping | tuple | list):
        return packed(tuple(x) if isinstance(x, list) else x)
    x = x if isinstance(x, Tensor) else as_tensor(x, "X")
    return packed(x[:, None] if x.ndim == 1 else x)


def targets_of(batch: Any, selector: Selector | None) -> Tensor:
    """Return the part of a batch that is y: by default the second of two items, or the one with a usual key."""
    if selector is None:
        is_pair = isinstance(batch, tuple | list) and len(batch) == 2
        keys: list[Any] = [key for key in _TARGET_KEYS if key in batch] if isinstance(batch, Mapping) else [1] * is_pair
        if len(keys) != 1:
            raise ValueError("Cannot tell which part of a batch is y. Say so with targets=: a position or a key.")
        selector = keys[0]
    return as_tensor(select(batch, selector), "y")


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

    @cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        with seeded(0):
            first = next(self.whole_batches(EXAMPLE_ROWS), None)
        return Layout() if first is None else inputs_of(first, self.inputs)[1]

    @property
    def _fetches_batches(self) -> bool:
        return self.loader.batch_sampler is None and isinstance(self.loader.sampler, data.BatchSampler)

    def batches(self, size: int) -> Iterator[Tensor]:
        held: list[Tensor] = []
        for batch in self.whole_batches(size):
            held.append(inputs_of(batch, self.inputs)[0])
            require_finite_rows(held[-1])
            if sum(map(len, held)) >= size:
                blocks = list(torch.cat(held).split(size))
                held = [blocks.pop()] if len(blocks[-1]) < size else []
                yield from blocks
        if held:
            yield torch.cat(held)

    def with_targets(self, size: int, y: Tensor | None, targets: Selector | None) -> Iterator[tuple[Tensor, Tensor]]:
        if y is not None:
            raise ValueError("With a DataLoader the targets come from its batches. Leave y out.")
        return ((inputs_of(b, self.inputs)[0], targets_of(b, targets)) for b in self.whole_batches(size))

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
            return (_indexed(dataset, torch.tensor(chunk)) for chunk in chunks)
        if size > EXAMPLE_ROWS:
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


def _indexed(dataset: Any, index: Tensor) -> list[Tensor]:
    """Index tensors directly, which is many times faster than fetching and stacking single rows."""
    if type(dataset) is data.Subset:
        return _indexed(dataset.dataset, torch.tensor([int(dataset.indices[i]) for i in index.tolist()]))
    return [tensor[index] for tensor in dataset.tensors]
