"""The processes that share the rows, and what they tell each other. One process is the plain case."""

import datetime
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed

S = TypeVar("S")
T = TypeVar("T")

_PATIENCE = datetime.timedelta(minutes=2)
_meetings = itertools.count()


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    @classmethod
    def current(cls) -> "Processes":
        """Return the default process group of torch.distributed, if there is one."""
        if distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    @classmethod
    def met(cls) -> "Processes":
        """Wait for the current processes, and raise an error rather than hang if they do not come."""
        processes = cls.current()
        if processes.count == 1:
            return processes
        store = distributed.distributed_c10d._get_default_store()
        prefix = f"rate_torch/{next(_meetings)}"
        store.set(f"{prefix}/{processes.rank}", "here")
        try:
            store.wait([f"{prefix}/{rank}" for rank in range(processes.count)], _PATIENCE)
        except RuntimeError as error:
            raise RuntimeError(
                "Under torch.distributed every process must make this call, but some did not within two minutes. "
                "To work on one process only, pass distributed=False."
            ) from error
        return processes

    def gather(self, value: T, device: torch.device | None = None) -> list[T]:
        """Return every process's value, in the order of their ranks, with its tensors on ``device`` or the CPU."""
        if self.count == 1:
            return [value]
        buffer = io.BytesIO()
        torch.save(value, buffer)
        parts = [b""] * self.count
        distributed.all_gather_object(parts, buffer.getvalue())
        return [torch.load(io.BytesIO(part), map_location=device or "cpu", weights_only=False) for part in parts]

    def shared(self, work: Callable[[slice], T], length: int, device: torch.device) -> list[T]:
        """Have each process work on its part of ``length`` items, and return the results for the parts in order."""
        start, stop = (length * rank // self.count for rank in (self.rank, self.rank + 1))
        with self.together():
            mine = [work(slice(start, stop))] if stop > start else []
        return [result for theirs in self.gather(mine, device) for result in theirs]

    def dealt(self, work: Callable[[S], T], items: Sequence[S], device: torch.device) -> list[T]:
        """Deal the items out to the processes in turn, and return all the results in the order of the items."""
        with self.together():
            mine = [work(item) for item in items[self.rank :: self.count]]
        theirs = self.gather(mine, device)
        return [theirs[i % self.count][i // self.count] for i in range(len(items))]

    def add_up(self, values: torch.Tensor) -> None:
        """Replace each process's values by their sum over the processes."""
        if self.count > 1:
            distributed.all_reduce(values)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Run work of each process's own. If it fails on one, it fails on all, so that none is left waiting."""
        try:
            yield
        except Exception as error:
            self.gather(f"{type(error).__name__}: {error}")
            raise
        for rank, failure in enumerate(self.gather("")):
            if failure:
                raise RuntimeError(f"Process {rank} failed with {failure}")
