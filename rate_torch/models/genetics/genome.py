"""Markers along their chromosomes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rate_torch._base.arrays import Array, column_names
from rate_torch.core.sample import evenly
from rate_torch.linalg.blocks import block_length
from rate_torch.linalg.design import unit_columns
from rate_torch.linalg.source import Matrix, as_matrix, require_finite_rows
from rate_torch.linalg.summary import varying

#: Markers that are all on one chromosome are tested in so many stretches.
_STRETCHES = 10

#: Linkage is looked for among so many markers on each side.
_REACH = 1000

#: Two markers are linked if r² passes the first number, and n·r² the second, which chance does not reach.
_LINKED_R2, _LINKED_CHI2 = 0.1, 25

#: Relatives are looked for with so many markers from each half of the genome, and need so many standard deviations.
_PROBED, _RELATED = 256, 5

#: A square that keeps less than this share of its norm beside the dose is rounding: the marker has two genotypes.
_STRAIGHT = 1e-3


@dataclass(frozen=True)
class Genome:
    """Positions of markers are those of X's columns, and stay on the CPU.

    Attributes:
        places: ``chromosome`` and ``position``, indexed by name.
        chromosomes: The markers of each, in the order of the map. Those with none count as one more.
        chromosome_of: The number of each marker's chromosome.
    """

    X: Matrix
    places: pd.DataFrame
    chromosomes: list[Tensor]
    chromosome_of: Tensor

    @classmethod
    def of(
        cls,
        X: Array | Matrix,
        chromosomes: Array | None = None,
        positions: Array | None = None,
        names: Sequence[str] | None = None,
    ) -> "Genome":
        rows = as_matrix(X)
        require_finite_rows(rows)
        p = rows.shape[1]
        names = column_names(X) if names is None else names
        given = {"chromosomes": chromosomes, "positions": positions, "names": names}
        if wrong := [name for name, values in given.items() if values is not None and np.shape(values) != (p,)]:
            raise ValueError(f"X has {p:,} markers, so {wrong[0]} must hold one value for each of them.")
        places = pd.DataFrame(
            {"chromosome": _series(chromosomes, p), "position": _series(positions, p).astype("Float64").astype(float)}
        )
        codes = pd.factorize(places["chromosome"], use_na_sentinel=False)[0]
        # A marker with no position stays behind the one before it in the file.
        order = np.lexsort((places["position"].groupby(codes).ffill().fillna(-np.inf), codes))
        members = torch.tensor(order).split(np.bincount(codes).tolist())
        labels = pd.Index([f"x{j}" for j in range(p)] if names is None else list(names))
        return cls(rows, places.set_axis(labels), list(members), torch.tensor(codes))

    @property
    def dtype(self) -> torch.dtype:
        """The precision of the large products: that of X, and at least float32."""
        return torch.promote_types(self.X.dtype, torch.float32)

    @property
    def parts(self) -> list[Tensor]:
        """The sets of markers that are tested with one kinship."""
        if len(self.chromosomes) > 1:
            return self.chromosomes
        return list(self.chromosomes[0].tensor_split(min(_STRETCHES, self.X.shape[1])))

    def left_out(self, part: int) -> Tensor:
        """Return the markers to leave out while testing one of the parts. A stretch is linked to its neighbours."""
        return self.parts[part] if len(self.chromosomes) > 1 else torch.cat(self.parts[max(part - 1, 0) : part + 2])

    def blocks(self, markers: Tensor) -> Iterator[Tensor]:
        return iter(markers.split(block_length(len(self.X))) if len(markers) else ())

    def doses(self, markers: Tensor) -> Tensor:
        """Return the markers' columns about their means. Those that do not vary are 0."""
        block = self.X[:, markers].to(self.dtype)
        varies = varying(block.amin(0), block.amax(0))
        block = block.sub_(block.mean(0))
        return block if varies.all() else block.mul_(varies)

    def codes(self, markers: Tensor) -> Tensor:
        """Return the markers' doses and then their dominance, shape (2, markers, n)."""
        doses = self.doses(markers)
        return torch.stack([doses.T, dominance(doses).T])

    def unit_doses(self, markers: Tensor) -> Tensor:
        return unit_columns(self.doses(markers))[0]

    @cached_property
    def has_relatives(self) -> bool:
        """Whether unlinked markers correlate beyond chance, as they do among families but not in one cross."""
        parts = self.parts
        if len(parts) < 2:
            return False
        halves = torch.cat(parts[: len(parts) // 2]), torch.cat(parts[len(parts) // 2 :])
        A, B = (self.unit_doses(half[evenly(len(half), _PROBED)]).double() for half in halves)
        degrees = len(A) - 1
        # The mean and the sd of ‖AᵀB‖² if the rows of B are shuffled.
        mean = A.square().sum() * B.square().sum() / degrees
        sd = 2**0.5 * (A.T @ A).norm() * (B.T @ B).norm() / degrees
        return bool((A.T @ B).square().sum() > mean + _RELATED * sd)

    def r2(self, marker: int, others: Tensor) -> Tensor:
        """Return a marker's squared correlations with others, on the CPU."""
        return (self.unit_doses(torch.tensor([marker]))[:, 0] @ self.unit_doses(others)).square().cpu()

    def widened(self, markers: Tensor, margin: int) -> Tensor:
        """Return the stretch of a chromosome that holds the markers, and so many more on each side."""
        chromosome = self.chromosomes[int(self.chromosome_of[markers[0]])]
        places = torch.isin(chromosome, markers).nonzero()[:, 0]
        return chromosome[max(int(places[0]) - margin, 0) : int(places[-1]) + margin + 1]

    def region(self, marker: int) -> Tensor:
        """Return the stretch from the first to the last marker that is linked to this one."""
        near = self.widened(torch.tensor([marker]), _REACH)
        is_linked = (self.r2(marker, near) >= max(_LINKED_R2, min(_LINKED_CHI2 / len(self.X), 0.5))) | (near == marker)
        ends = is_linked.nonzero()[:, 0]
        return near[int(ends[0]) : int(ends[-1]) + 1]

    def are_linked(self, first: int, second: int) -> bool:
        """Return whether the two markers' regions meet, so that together they may tag a third variant."""
        if self.chromosome_of[first] != self.chromosome_of[second]:
            return False
        return bool(torch.isin(self.region(first), self.region(second)).any())


def dominance(doses: Tensor) -> Tensor:
    """Return heterozygosity, less its regression on the dose. For doses of 0, 1 and 2 it is 1 − (x − 1)²."""
    squares = doses.square()
    norms = squares.sum(0)
    slopes = ((squares * doses).sum(0) / norms).nan_to_num_(0)
    codes = torch.addcmul(norms / len(doses) - squares, doses, slopes)
    return codes.mul_(torch.linalg.vector_norm(codes, dim=0) > _STRAIGHT * torch.linalg.vector_norm(squares, dim=0))


def _series(values: Any, length: int) -> pd.Series:
    if values is None:
        return pd.Series([None] * length, dtype=object)
    return pd.Series(values.tolist() if isinstance(values, Tensor) else list(values), dtype=object)
