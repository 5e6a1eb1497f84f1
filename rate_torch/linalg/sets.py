"""The sets of design columns that are scored together: a feature or a group, with its added terms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sets:
    """``count`` sets, which may overlap or be empty. Entry i puts ``column[i]`` in set ``owner[i]``."""

    owner: Tensor
    column: Tensor
    count: int

    @classmethod
    def of(cls, groups: Sequence[Sequence[int]], n_columns: int) -> "Sets":
        """Return the groups, followed by a set of its own for each column that is in none."""
        grouped = torch.tensor([j for group in groups for j in group], dtype=torch.long)
        alone = torch.ones(n_columns, dtype=torch.bool).index_fill_(0, grouped, False).nonzero()[:, 0]
        sizes = torch.tensor([len(group) for group in groups] + [1] * len(alone))
        return cls(torch.repeat_interleave(sizes), torch.cat([grouped, alone]), len(sizes))

    def to(self, device: torch.device) -> "Sets":
        return Sets(self.owner.to(device), self.column.to(device), self.count)

    @property
    def sizes(self) -> Tensor:
        return torch.bincount(self.owner, minlength=self.count)

    def sums(self, values: Tensor) -> Tensor:
        """Add up the last axis within each set."""
        return values.new_zeros(*values.shape[:-1], self.count).index_add_(-1, self.owner, values[..., self.column])

    def where(self, kept: Tensor) -> "Sets":
        """Keep the entries that the mask marks."""
        return Sets(self.owner[kept], self.column[kept], self.count)

    def columns_of(self, chosen: Tensor) -> Tensor:
        """Return the union of the sets that the mask marks."""
        return self.column[chosen[self.owner]].unique()

    def masks(self, blocks: Iterable[Tensor | Sequence[int]], n_columns: int) -> Tensor:
        """Mark the columns of each block of sets, shape (blocks, n_columns)."""
        blocks = list(blocks)
        chosen = self.owner.new_zeros(len(blocks), self.count, dtype=torch.bool)
        for i, block in enumerate(blocks):
            chosen[i, torch.as_tensor(block, dtype=torch.long)] = True
        return self.unions(chosen, n_columns)

    def unions(self, chosen: Tensor, n_columns: int) -> Tensor:
        """Turn masks of sets, one in each row, into masks of their columns."""
        counts = chosen.new_zeros(len(chosen), n_columns, dtype=torch.float32)
        return counts.index_add_(1, self.column, chosen[:, self.owner].float()) > 0

    def with_term(self, parents: Sequence[int], columns: Tensor) -> "Sets":
        """Add a term's columns to every set that holds one of its parents."""
        owners = self.owner[torch.isin(self.column, self.column.new_tensor(parents))].unique()
        owner = torch.cat([self.owner, owners.repeat_interleave(len(columns))])
        return Sets(owner, torch.cat([self.column, columns.repeat(len(owners))]), self.count)

    def batches(self, max_columns: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the non-empty sets in batches of one size: their numbers (B,), and their columns (B, size)."""
        sizes = self.sizes
        column = self.column[self.owner.argsort(stable=True)]
        starts = sizes.cumsum(0) - sizes
        for size in sizes[sizes > 0].unique().tolist():
            offsets = torch.arange(size, device=sizes.device)
            for numbers in (sizes == size).nonzero()[:, 0].split(max(max_columns // size, 1)):
                yield numbers, column[starts[numbers, None] + offsets]
