"""The rows of X as batches that can be read more than once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from rate_torch.inputs.layout import Layout
from rate_torch.linalg.source import require_finite_rows

#: Chooses a part of a batch or of a model's output: a position, a key, or a function. Several choose several.
Selector = int | str | Callable[[Any], Any] | Sequence[int | str]


#: A prime that few other axes have as their length, so that the axis of the rows can be told from them.
EXAMPLE_ROWS = 11


def select(value: Any, selector: Selector) -> Any:
    if callable(selector):
        return selector(value)
    if not isinstance(selector, str) and isinstance(selector, Sequence):
        parts = tuple(select(value, key) for key in selector)
        return dict(zip(selector, parts, strict=True)) if isinstance(value, Mapping) else parts
    if not isinstance(value, Tensor):
        try:
            return value[selector]
        except (KeyError, IndexError, TypeError):
            pass
    found = f"the keys {list(value)}" if isinstance(value, Mapping) else f"type {type(value).__name__}"
    raise ValueError(f"Cannot take the part {selector!r} of a value with {found}. Check inputs= and output=.")


def example_of(x: Tensor) -> Tensor:
    """Return a fixed small number of rows, repeating them if there are fewer."""
    return x[torch.arange(EXAMPLE_ROWS, device=x.device) % len(x)]


class Rows(ABC):
    """A source of rows. ``count`` is None where it is unknown before a pass."""

    count: int | None = None
    layout: Layout

    @abstractmethod
    def batches(self, size: int) -> Iterator[Tensor]:
        """Yield the rows in order, at most ``size`` at a time."""

    @abstractmethod
    def with_targets(self, size: int, y: Tensor | None, targets: Selector | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of rows with their targets."""

    @abstractmethod
    def share(self, rank: int, n_ranks: int) -> "Rows":
        """Return one process's consecutive share of the rows."""

    def example(self) -> Tensor:
        first = next(self.batches(EXAMPLE_ROWS), None)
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
    layout: Layout = field(default_factory=Layout)

    def __post_init__(self) -> None:
        require_finite_rows(self.X)
        self.count = len(self.X)

    def batches(self, size: int) -> Iterator[Tensor]:
        return (self.X[start : start + size] for start in range(0, len(self.X), size))

    def with_targets(self, size: int, y: Tensor | None, targets: Selector | None) -> Iterator[tuple[Tensor, Tensor]]:
        if y is None or y.shape[:1] != self.X.shape[:1]:
            raise ValueError(f"y must hold a target for each of the {len(self.X)} rows of X.")
        return zip(self.batches(size), y.split(size), strict=True)

    def share(self, rank: int, n_ranks: int) -> Rows:
        return replace(self, X=self.X.tensor_split(n_ranks)[rank])
