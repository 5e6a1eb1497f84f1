"""The markers that pass quality control, as a matrix that is read from its file in blocks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rate_torch.data.quality import impute, rare_markers, rarity_note
from rate_torch.io.genotypes import Genotypes
from rate_torch.linalg.blocks import block_length
from rate_torch.linalg.design import standardised
from rate_torch.linalg.source import ColumnSource


@dataclass(frozen=True)
class Markers(ColumnSource):
    """Imputed allele counts.

    Attributes:
        samples: The samples in the analysis, as positions in the file.
        kept: The markers, likewise.
        rows: Those of the samples that this matrix shows. Imputation always uses all of them.
    """

    genotypes: Genotypes
    samples: NDArray[Any]
    kept: NDArray[Any]
    rows: Tensor | slice
    standardise: bool = False
    device: torch.device = ColumnSource.device

    @classmethod
    def filtered(cls, genotypes: Genotypes, samples: NDArray[Any], min_maf: float) -> tuple["Markers", list[str]]:
        """Return the markers whose minor allele frequency is above the minimum, and what was done, in words."""
        everything = np.arange(len(genotypes.markers))
        n_missing = 0
        kept = np.zeros(len(everything), bool)
        for index in np.array_split(everything, len(everything) // block_length(len(samples)) + 1):
            block = torch.from_numpy(genotypes.read(samples, index))
            common = ~_one_value(block)
            common[list(rare_markers(block, min_maf))] = False
            kept[index] = common.numpy()
            n_missing += int(block.isnan().sum(0)[common].sum())
        markers = cls(genotypes, samples, everything[kept], slice(None))
        if len(markers.kept) == 0:
            raise ValueError(f"No marker has a minor allele frequency above {min_maf}. Check the file, or lower --maf.")
        dropped = len(everything) - len(markers.kept)
        notes = [rarity_note(dropped, len(everything), min_maf)]
        if n_missing:
            notes.append(f"Imputed {n_missing:,} missing calls by the mean of the family, or else of all samples.")
        return markers, notes

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return torch.Size([len(self.samples if isinstance(self.rows, slice) else self.rows), len(self.kept)])

    def at(self, rows: Tensor) -> "Markers":
        return replace(self, rows=rows)

    def columns(self, index: Tensor) -> Tensor:
        block = torch.from_numpy(self.genotypes.read(self.samples, self.kept[index.numpy()]))
        if block.sum().isnan():
            families = self.genotypes.samples.get("FID")
            block = impute(block, None if families is None else families.iloc[self.samples]).X
        if self.standardise:
            block = standardised(block)
        return block[self.rows].to(self.device)


def _one_value(block: Tensor) -> Tensor:
    """Mark markers at which every call is the same, such as those at which all samples are heterozygous."""
    return block.nan_to_num(3).amin(0) == block.nan_to_num(-1).amax(0)
