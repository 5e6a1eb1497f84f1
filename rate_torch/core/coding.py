"""From the columns of X to those that f is projected on: some are left out, and a category gets one for each level."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.linalg.sets import Sets
from rate_torch.linalg.source import Matrix

#: The categories share this many columns, which go to their most frequent levels. The rest share the baseline.
_MAX_LEVELS = 1024


@dataclass(frozen=True)
class Coding:
    """Design column k is column ``source[k]`` of X or, from ``n_plain`` on, whether that equals ``levels``."""

    n_columns: int
    source: Tensor
    levels: Tensor

    @classmethod
    def of(cls, X: Matrix, kept: Tensor, categorical: Sequence[int]) -> "Coding":
        """Take the levels from the rows X, and use the columns that the mask ``kept`` marks."""
        plain = kept.clone()
        most = max(min(_MAX_LEVELS // max(len(categorical), 1), len(X) // 2), 2)
        sources = []
        levels = [torch.zeros(0, dtype=X.dtype, device=X.device)]
        for j in categorical:
            plain[j] = False
            if kept[j]:
                values, counts = X[:, j : j + 1].unique(return_counts=True)
                levels.append(values[counts.argsort(descending=True, stable=True)[:most]])
                sources.append(torch.full_like(levels[-1], j, dtype=torch.long))
        return cls(len(kept), torch.cat([plain.nonzero()[:, 0], *sources]), torch.cat(levels))

    @property
    def n_plain(self) -> int:
        return len(self.source) - len(self.levels)

    def __call__(self, X: Matrix) -> Matrix:
        if self.n_plain == self.n_columns:
            return X
        columns = X[:, self.source]
        columns[:, self.n_plain :] = columns[:, self.n_plain :] == self.levels
        return columns

    def sets(self, sets: Sets) -> Sets:
        """Return sets of columns of X as sets of design columns."""
        if self.n_plain == self.n_columns:
            return sets
        widths = self.source.bincount(minlength=self.n_columns)
        order = self.source.argsort(stable=True)
        counts = widths[sets.column]
        entry = torch.repeat_interleave(counts)
        within = torch.arange(len(entry), device=entry.device) - (counts.cumsum(0) - counts)[entry]
        return Sets(sets.owner[entry], order[(widths.cumsum(0) - widths)[sets.column[entry]] + within], sets.count)

    def per_column(self, values: Tensor) -> Tensor:
        """Carry values along the last axis back to X. Categories and the columns that were left out get 0."""
        whole = values.new_zeros(*values.shape[:-1], self.n_columns)
        return whole.index_copy_(-1, self.source[: self.n_plain], values[..., : self.n_plain])
