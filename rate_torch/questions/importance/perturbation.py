"""Estimating how much the posterior mean m changes when a set S of columns takes another row's values.

    R(S) = E (m(x) − m(x with x′_S))² / 2 = E δ² / 2

A pair (x, x′) is picked with probability proportional to 1 + d² / mean d², where d is its distance in S, and weighted
back. That suits a straight line, finds the few pairs in which a rare value differs, and leaves half of the effort to
effects that level off.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.engine.explainer import Explainer
from rate_torch.engine.replacing import Replacer, Swaps
from rate_torch.linalg.blocks import block_length, concatenated
from rate_torch.linalg.design import Scaling
from rate_torch.linalg.tolerances import TINY

#: The draws whose average stands for m.
N_DRAWS = 16

#: The rows x, and the pairs to pick from. Wide rows get fewer, down to a quarter, to keep to so many cells.
_ROWS, _PAIRS, _CELLS = 1024, 4096, 2**20

#: Very wide rows, such as large images, get no more pairs than make so many cells, but at least this many.
_MOST_CELLS, _FEWEST_PAIRS = 2**25, 32


@dataclass(frozen=True)
class Tally:
    """Sums over the pairs that were tried for each set, of the weighted δ²/2.

    Attributes:
        n_pairs: Shape (sets,).
        by_output: Shape (sets, C).
        squared: The sum of the squares of the totals over the outputs, shape (sets,).
        by_draw: With δ·δ_t in place of δ², where δ_t is the change in draw t. Shape (sets, T).
    """

    n_pairs: Tensor
    by_output: Tensor
    squared: Tensor
    by_draw: Tensor

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(getattr(self, name) + getattr(other, name) for name in vars(self)))

    @property
    def reliance(self) -> Tensor:
        """R for each output, shape (sets, C)."""
        return self.by_output / self.n_pairs.clamp(min=1)[:, None]

    @property
    def root_variance(self) -> Tensor:
        """The variance of √R, summed over the outputs, by the delta method: from the pairs and from the posterior."""
        n = self.n_pairs.clamp(min=1)
        total = self.reliance.sum(1)
        variance = (self.squared / n - total.square()).clamp(min=0) / n / 4
        if len(self.by_draw) and self.by_draw.shape[1] > 1:
            variance += (self.by_draw / n[:, None]).var(1)
        return variance / total.clamp(min=TINY)


class Perturbation:
    """The pairs of rows, which depend on the seed but not on the order of the rows, and the model to ask."""

    def __init__(self, explainer: Explainer, X: Tensor, columns: Scaling) -> None:
        self.X = X
        self.generator = torch.Generator().manual_seed(explainer.sampling.seed)
        self.scale = columns.scale
        n, p = X.shape
        self.effort = min(max(_CELLS / (_PAIRS * p), 0.25), 1)
        most = max(_MOST_CELLS // p, _FEWEST_PAIRS)
        shuffled = self._uniform(n).argsort()
        direction = self._uniform(p)[columns.varies.cumsum(0) - 1] * self.scale
        keys = concatenated((block.double() @ direction for block in X.split(block_length(p))), n)
        order = keys.argsort()[shuffled]
        self.generator.manual_seed(explainer.sampling.seed + 1)  # so that constant columns change nothing
        self.replacer = Replacer(explainer, N_DRAWS, X[order[: min(int(self.effort * _ROWS), most)]])
        self.rows = self.replacer.rows
        n_pairs = min(max(int(self.effort * _PAIRS), min(n, 4 * _CELLS // p)), most)
        pair = torch.arange(n_pairs, device=X.device)
        self.row = pair % len(self.rows)
        # The rows, which are in a random order, take turns as donors. None is its own.
        shift = pair // len(self.rows) * (len(self.rows) if len(self.rows) < n else 1)
        offset = 1 + shift % max(n - 1, 1)
        self.donor = order[(self.row + offset) % n]
        self.steps = (X[self.donor].to(torch.promote_types(X.dtype, torch.float32)) - self.rows[self.row]).float()
        self.distances = (self.steps * self.scale.float()).square_()

    def _uniform(self, size: int) -> Tensor:
        return torch.rand(size, generator=self.generator, dtype=torch.float64).to(self.X.device)

    def tally(self, masks: Tensor, n_pairs: Tensor | int) -> Tally:
        """Try so many pairs for each set of columns. ``masks`` has shape (sets, p)."""
        counts = torch.as_tensor(n_pairs, device=masks.device).expand(len(masks))
        distances = (masks.float() @ self.distances.T).double()
        chances = (distances > 0) + distances / distances.mean(1, keepdim=True).clamp(min=TINY)
        totals = chances.sum(1)
        tried = counts * (totals > 0)
        owner = torch.repeat_interleave(tried)
        # Systematic sampling: evenly spaced points on each set's cumulative chances.
        step = torch.arange(len(owner), device=owner.device) - (tried.cumsum(0) - tried)[owner]
        points = (totals.cumsum(0) - totals)[owner] + totals[owner] * (step + self._uniform(1)) / tried[owner]
        picked = torch.searchsorted(chances.flatten().cumsum(0), points).clamp(max=chances.numel() - 1)
        weights = totals[owner] / len(self.row) / chances.flatten()[picked].clamp(min=1) / 2
        pair = picked % len(self.row)
        n_draws, _, n_outputs = self.replacer.values.shape
        sums = distances.new_zeros(len(masks), n_outputs + 1 + n_draws)
        if len(pair):
            swaps = Swaps(self.rows, self.X, masks, self.row[pair], self.donor[pair], owner)
            by_output, by_draw = (weights[:, None] * self.replacer.changes(swaps, _squares)).tensor_split(
                [n_outputs], 1
            )
            sums.index_add_(0, owner, torch.cat([by_output, by_output.sum(1, keepdim=True).square(), by_draw], 1))
        return Tally(tried, sums[:, :n_outputs], sums[:, n_outputs], sums[:, n_outputs + 1 :])


def _squares(changes: Tensor) -> Tensor:
    """Map changes (T, pairs, C) to δ² for each output, then δ·δ_t for each draw."""
    mean = changes.mean(0)
    return torch.cat([mean.square(), (changes * mean).sum(2).T], 1)
