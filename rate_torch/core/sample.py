"""The rows that are held in memory: all of them, or an evenly spread sample."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch._base.memory import require_memory
from rate_torch.core.moments import Moments
from rate_torch.core.sums import RowSums
from rate_torch.linalg.design import Scaling
from rate_torch.linalg.source import Matrix, require_finite_rows

_FEWEST_ROWS, _MOST_ROWS = 2_000, 10_000

#: Values of f to hold for the sample: 128 MB.
_MOST_VALUES = 2**24


def sample_size(n_columns: int, values_per_row: int) -> int:
    """Return how many rows to hold. With twice as many as columns, a wide X is always held whole."""
    return max(min(_MOST_ROWS, _MOST_VALUES // values_per_row), _FEWEST_ROWS, 2 * n_columns)


def sample_index(positions: Tensor, size: int) -> Tensor | slice:
    """Choose up to ``size`` of the row numbers, spread evenly. Choosing within parts first gives the same choice."""
    if len(positions) <= size:
        return slice(None)
    keys = positions * 0x61C8864680B583EB  # wraps round: a multiple of the golden ratio, modulo 1
    return keys.topk(size, largest=False).indices.sort().values


def evenly(n_rows: int, size: int) -> Tensor:
    """Return the numbers of up to ``size`` rows, spread evenly."""
    positions = torch.arange(n_rows)
    return positions[sample_index(positions, size)]


def require_room(n_rows: int, n_columns: int, n_outputs: int, n_factors: int, device: torch.device) -> None:
    """Refuse a problem whose matrices cannot fit."""
    held = min(n_rows, sample_size(n_columns, n_outputs * n_factors))
    side = min(n_rows, n_columns)
    require_memory(
        8 * (7 * side**2 + (n_outputs + 2) * n_factors * (held + side)),
        device,
        f"Ranking {n_columns:,} features on {n_rows:,} rows, with {n_outputs:,} output(s) and {n_factors:,} draws,",
        "Use fewer rows, features, draws or outputs.",
    )


@dataclass(frozen=True)
class Sample:
    """The held rows (m, p) with the moments of f there.

    Attributes:
        n_rows: The number of all rows.
        columns: The mean and sd of each column over all rows, and whether it varies.
        add_all: Takes empty sums, and returns those over all rows.
    """

    X: Matrix
    moments: Moments
    n_rows: int
    columns: Scaling
    add_all: Callable[[RowSums], RowSums]

    @classmethod
    def of(cls, X: Matrix, moments: Moments) -> "Sample":
        """Sample rows whose moments are all in memory, just as a stream of them would be."""
        require_finite_rows(X)
        n_outputs, n_factors, n_rows = moments.factor.shape
        require_room(n_rows, X.shape[1], n_outputs, n_factors, X.device)
        index = sample_index(torch.arange(n_rows, device=X.device), sample_size(X.shape[1], n_outputs * n_factors))
        held = X if isinstance(index, slice) else X[:, :][index]
        return cls(
            held, moments.at(index), n_rows, Scaling.of(X, standardise=True), lambda sums: sums.add(X[:, :], moments)
        )
