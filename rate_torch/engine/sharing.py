"""Sharing the rows among processes, and picking the same sample of them however they are shared."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.core.sample import sample_index
from rate_torch.engine.processes import Processes
from rate_torch.inputs.rows import Rows, batch_size_for
from rate_torch.linalg.summary import Summary
from rate_torch.linalg.tolerances import DEPENDENCE


def shared_example(rows: Rows, processes: Processes) -> Tensor:
    """Return a few rows, the same on every process."""
    with processes.together():
        example = rows.example()
    return processes.gather(example, example.device)[0]


@dataclass(frozen=True)
class Share:
    """One process's rows, the position of their first among all rows, and the number of all rows if it is known."""

    rows: Rows
    offset: int
    n_rows: int | None

    @classmethod
    def of(cls, rows: Rows, example: Tensor, processes: Processes) -> "Share":
        """If every process was given the same data, each takes a share. Otherwise each was given its share."""
        if processes.count == 1:
            return cls(rows, 0, rows.count)
        with processes.together():
            fingerprint = _fingerprint(rows, example)
        counts, checksums = zip(*processes.gather(fingerprint), strict=True)
        n_rows = sum(counts)
        if len(set(counts)) == 1 and all(own.allclose(checksums[0], rtol=DEPENDENCE, atol=0) for own in checksums):
            n_rows = counts[0]
            rows = rows.share(processes.rank, processes.count)
            counts = tuple(processes.gather(rows.count or 0))
        return cls(rows, sum(counts[: processes.rank]), n_rows)

    def sample(self, size: int, example: Tensor, processes: Processes) -> tuple[Tensor, Summary]:
        """Return up to ``size`` of all processes' rows, in order, and a summary of all of them."""
        parts = [(example[:0], torch.arange(0, device=example.device))]
        summary: list[Summary] = []
        start = self.offset
        with processes.together():
            for x in self.rows.batches(batch_size_for(example)):
                parts.append((x, torch.arange(start, start + len(x), device=x.device)))
                start += len(x)
                summary = [functools.reduce(Summary.merged, [*summary, Summary.of(x.flatten(1))])]
                if sum(len(held) for held, _ in parts) > 2 * size:
                    parts = [_thinned(parts, size)]
        X, _ = _thinned(processes.gather(_thinned(parts, size), example.device), size)
        return X, functools.reduce(Summary.merged, itertools.chain(*processes.gather(summary, example.device)))


def _fingerprint(rows: Rows, example: Tensor) -> tuple[int, Tensor]:
    """Return the number of rows and a checksum. A stream may come in any order, so its checksum covers all of it."""
    batches = rows.batches(batch_size_for(example))
    sums = [(len(x), x.double().square().sum(0)) for x in (batches if rows.count is None else [next(batches, example)])]
    return rows.count or sum(n for n, _ in sums), sum((squares for _, squares in sums), torch.zeros(()))


def _thinned(parts: Sequence[tuple[Tensor, Tensor]], size: int) -> tuple[Tensor, Tensor]:
    """Join rows with their positions, and keep the sample."""
    X, positions = map(torch.cat, zip(*parts, strict=True))
    kept = sample_index(positions, size)
    return X[kept], positions[kept]
