"""The markers that pass quality control, as a matrix that is read from its file in blocks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from rate_torch.data.quality import allele_counts, impute, minor_frequency, rarity_note
from rate_torch.io.genotypes.base import Genotypes
from rate_torch.linalg.blocks import block_length, concatenated
from rate_torch.linalg.design import standardised
from rate_torch.linalg.source import ColumnSource


@dataclass(frozen=True)
class Markers(ColumnSource):
    """Imputed doses.

    Attributes:
        samples: The samples in the analysis, as positions in the file.
        kept: The markers, likewise.
        frequency: That of the effect allele among those samples, for every marker of the file.
        has_gaps: Whether it lacks a call among them, likewise.
    """

    genotypes: Genotypes
    samples: NDArray[Any]
    kept: NDArray[Any]
    frequency: NDArray[Any]
    has_gaps: NDArray[Any]
    standardise: bool = False
    device: torch.device = ColumnSource.device

    @classmethod
    def filtered(
        cls, genotypes: Genotypes, samples: NDArray[Any], min_maf: float, min_call_rate: float
    ) -> tuple["Markers", list[str]]:
        """Return the markers with enough calls and a common enough minor allele, and what was done, in words."""
        n, p = len(samples), len(genotypes.markers)
        blocks = np.array_split(np.arange(p), p // block_length(n) + 1)
        summaries = (_summary(torch.from_numpy(genotypes.read(samples, block))) for block in blocks)
        copies, n_called, varies = concatenated(summaries, p).T
        is_called = n_called >= min_call_rate * n
        is_common = (minor_frequency(copies, genotypes.ploidy * n_called) > min_maf) & varies.bool()
        kept = is_called & is_common
        notes = [f"Dropped {int((~is_called).sum()):,} of {p:,} markers with a call rate below {min_call_rate}."]
        notes = [*notes[: int(not is_called.all())], rarity_note(int((is_called & ~is_common).sum()), p, min_maf)]
        if not kept.any():
            raise ValueError(f"No marker is left. {' '.join(notes)} Check the file, or lower --maf or --call-rate.")
        if n_missing := int((n - n_called[kept]).sum()):
            notes.append(f"Imputed {n_missing:,} missing calls by the mean of the family, or else of all samples.")
        frequency = copies / (genotypes.ploidy * n_called)
        return cls(genotypes, samples, kept.nonzero()[:, 0].numpy(), frequency.numpy(), (n_called < n).numpy()), notes

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return torch.Size([len(self.samples), len(self.kept)])

    @property
    def table(self) -> pd.DataFrame:
        """Each marker's place, its alleles and its ``frequency``."""
        return self.genotypes.markers.iloc[self.kept].assign(frequency=self.frequency[self.kept])

    def only(self, markers: NDArray[Any]) -> "Markers":
        return replace(self, kept=self.kept[markers])

    def columns(self, index: Tensor) -> Tensor:
        if not len(index):
            return torch.empty(len(self), 0, dtype=self.dtype, device=self.device)
        markers = self.kept[index.numpy()]
        block = torch.from_numpy(self.genotypes.read(self.samples, markers))
        if self.has_gaps[markers].any():
            families = self.genotypes.samples.get("FID")
            block = impute(block, None if families is None else families.iloc[self.samples]).X
        if self.standardise:
            block = standardised(block)
        return block.to(self.device)


def _summary(block: Tensor) -> Tensor:
    """Return each marker's copies of the allele, its number of calls, and whether those differ."""
    copies, n_called = allele_counts(block)
    low, high = (block, block) if n_called.eq(len(block)).all() else (block.nan_to_num(v) for v in (torch.inf, -1))
    return torch.stack([copies, n_called, low.amin(0) < high.amax(0)], 1)
