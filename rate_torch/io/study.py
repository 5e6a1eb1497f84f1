"""What a command asks of its files, and the study that they make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from rate_torch._base.memory import require_memory
from rate_torch.io.genotypes.markers import Markers
from rate_torch.linalg.blocks import block_length
from rate_torch.linalg.design import standardised
from rate_torch.linalg.source import Matrix

#: Genotypes with no more calls than this are held in memory.
_HELD_CALLS = 2**25


@dataclass(frozen=True)
class StudyRequest:
    """The files and the columns that the user names. A sequence holds names, or lists of them with commas.

    Attributes:
        to_predict: Whether a model will be fitted and tested, which needs subjects, cases and no wild values.
        complete_rows: Whether to drop the rows with gaps, rather than fill them in.
        admit: Hears the numbers of samples and markers before any genotype is looked at, and may refuse them.
    """

    data: Path
    target: str | None = None
    pheno: Path | None = None
    groups: Path | None = None
    min_maf: float = 0.01
    covariates: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    subject: str | None = None
    to_predict: bool = False
    complete_rows: bool = False
    covar: Path | None = None
    shared: Sequence[str] = ()
    keep: Path | None = None
    extract: Path | None = None
    chromosomes: Sequence[str] = ()
    min_call_rate: float = 0.8
    admit: Callable[[int, int], None] = lambda n_samples, n_markers: None


@dataclass
class Study:
    """What a model is fitted to.

    Attributes:
        groups: The columns of each one-hot feature and of each of the user's groups.
        y: The target, or the number of its class.
        classes: The target's levels, if it is categorical.
        covariates: Parsed, one row for each row of X.
        shared: The labels of each shared environment.
        families: With genotypes, each sample's FID, if it has one.
        positions: ``chromosome`` and ``position`` by feature, where known.
        markers: With genotypes, all that passed quality control. X holds those that the user chose.
        gaps: For each numeric feature with many gaps, the column that marks them.
        subjects: The number of each row's subject, if those repeat.
        file_rows: Where each row stands in the file.
        ids: The columns that were left out as ids.
    """

    X: Matrix
    names: list[str]
    groups: dict[str, list[str]]
    notes: list[str]
    target: str = ""
    y: Tensor = field(default_factory=lambda: torch.empty(0))
    classes: list[str] = field(default_factory=list)
    covariates: dict[str, pd.Series] = field(default_factory=dict)
    positions: pd.DataFrame | None = None
    markers: Markers | None = None
    families: pd.Series | None = None
    shared: dict[str, pd.Series] = field(default_factory=dict)
    gaps: dict[str, str] = field(default_factory=dict)
    subjects: Tensor | None = None
    file_rows: Sequence[int] = ()
    ids: Sequence[pd.Series] = ()

    @property
    def has_genotypes(self) -> bool:
        return self.markers is not None

    def prepared(self, device: torch.device, *, standardise: bool) -> "Study":
        """Put X on the device. Genotypes stay in their file."""
        if isinstance(self.X, Markers):
            return replace(self, X=replace(self.X, device=device, standardise=standardise))
        X = self.X[:, :].to(device)
        return replace(self, X=standardised(X.double()) if standardise else X)

    def held(self, *, if_tall: bool = True) -> "Study":
        """Read the genotypes into memory, if they are few. A ranking can take many in blocks only if they are wide."""
        n, p = self.X.shape
        if not isinstance(self.X, Markers) or (n * p > _HELD_CALLS and not (if_tall and p <= n)):
            return self
        remedy = "Use fewer samples or markers."
        require_memory(4 * n * p, self.X.device, f"Holding {p:,} markers of {n:,} samples", remedy)
        X = torch.empty(n, p, dtype=self.X.dtype, device=self.X.device)
        for block in torch.arange(p).split(block_length(n)):
            X[:, int(block[0]) : int(block[-1]) + 1] = self.X.columns(block)
        return replace(self, X=X)

    def only(self, columns: NDArray[Any]) -> "Study":
        """Return the study of some of its markers, which are still in their file."""
        assert isinstance(self.X, Markers)
        names = [self.names[j] for j in columns]
        kept = set(names)
        groups = {name: own for name, members in self.groups.items() if (own := [m for m in members if m in kept])}
        return replace(self, X=self.X.only(columns), names=names, groups=groups)
