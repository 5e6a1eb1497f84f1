"""Screens that say which terms are worth a test. Each is the score statistic (zᵀr)² / zᵀz of the residual r."""

from collections.abc import Collection, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from rate_torch._base.arrays import sorted_rows
from rate_torch.core.terms import Term, fences_of
from rate_torch.linalg.blocks import block_length, concatenated, top_with_ties
from rate_torch.linalg.design import Design, standardised
from rate_torch.linalg.tolerances import DEPENDENCE, TINY

Factors = tuple[int, ...]

#: How many curves, pairs and triples are proposed in a round, and among how many columns triples are looked for.
_PROPOSED, _IN_TRIPLES = (8, 16, 4), 12

#: Curves are screened as step functions on this many quantile bins.
_BINS = 8

#: The product of two columns that correlate more than this is a curve, not an interaction.
_SAME = 0.99

#: The most columns that terms may add. Only the many copies that duplicated features bring come near it.
MAX_COLUMNS = 1024

#: A shortlist takes this many columns from each of its screens.
SHORTLIST = 64

#: All pairs are scanned if n·p² is at most this, or p ≤ n, where the projection itself costs as much.
_PAIR_SCAN = 2**36


def shortlist(design: Design, columns: Tensor, residual: Tensor) -> Tensor:
    """Return those of many columns along which r rises, bends or spreads most, or which have the best product."""
    blocks = columns.split(block_length(design.n_rows))
    alone = (
        torch.stack([(residual @ x).square(), *_square_scores(x, residual)], 1) for x in map(design.columns, blocks)
    )
    screens = list(concatenated(alone, len(columns)).T)
    if len(columns) ** 2 <= max(_PAIR_SCAN // design.n_rows, design.n_rows**2):
        x = torch.cat([design.columns(block).float() for block in blocks], 1)
        weights = (residual / residual.std()).float()
        best = x.new_zeros(len(columns))
        for start in range(0, len(columns), SHORTLIST * 8):
            end = start + SHORTLIST * 8
            products = ((x[:, start:end].T * weights) @ x[:, start:]).abs_().triu_(1)
            best[start:end] = best[start:end].maximum(products.amax(1))
            best[start:] = best[start:].maximum(products.amax(0))
        screens.append(best)
    return columns[torch.cat([top_with_ties(scores, SHORTLIST) for scores in screens]).unique()]


def _square_scores(x: Tensor, residual: Tensor) -> Tensor:
    """Score each x_j² against r and against r² (the test of Breusch and Pagan). Returns shape (2, columns)."""
    targets = torch.stack([residual, residual.square()])
    squares = x.square().sub_(1)
    return _ratio((targets - targets.mean(1, keepdim=True)) @ squares, squares.square().sum(0), len(x))


def _ratio(products: Tensor, norms: Tensor, n_rows: int) -> Tensor:
    return torch.where(norms > DEPENDENCE * n_rows, products.square() / norms, 0)


class Screen:
    """Proposes curves, pairs and triples of some columns of the design."""

    def __init__(self, design: Design, columns: Tensor) -> None:
        self.columns = columns
        self.by_column = design.columns(columns).T.contiguous()
        n = design.n_rows
        ordered = sorted_rows(self.by_column)
        self.fences = fences_of(ordered)
        below = torch.arange(1, _BINS, device=ordered.device) * (n - 1) // _BINS
        cuts = (ordered[:, below].float() + ordered[:, n - 1 - below.flip(0)].float()) / 2
        # A screen only proposes, so float32 will do.
        x = self.by_column.float()
        # Values on a cut get a bin of their own, so that the bins mirror when a column changes sign.
        bins = torch.full_like(x, _BINS - 1)
        for cut in cuts.T:
            bins += (x - cut[:, None]).sign_()
        self.bins = bins.long()
        self.bin_sizes = self._bin_sums(torch.ones_like(x[0]))
        self.x = standardised(self.by_column.clamp(*self.fences[..., None]).T).float()
        self.distinct = (self.x.T @ self.x).abs() < _SAME * (n - 1)
        squares = self.x.square()
        self.pair_norms = (squares.T @ squares) * self.distinct.triu(1)

    def propose(self, residual: Tensor, skipped: Collection[Factors]) -> Iterator[tuple[Term, Tensor]]:
        """Yield the most promising terms of each kind, other than the skipped ones, with their columns."""
        x = self.x
        n = len(residual)
        residual = functional.normalize(residual, dim=0, eps=TINY).float()
        everything = torch.arange(len(self.columns), device=x.device)
        among = top_with_ties(_square_scores(x, residual)[1], _IN_TRIPLES)[: 4 * _IN_TRIPLES]
        curves = _ratio(self._bin_sums(residual), self.bin_sizes, n).sum(1)
        pairs = _ratio((x.T * residual) @ x, self.pair_norms, n)
        tables = ((curves, everything), (pairs, everything), (self._triples(among, residual), among))
        for (scores, places), count in zip(tables, _PROPOSED, strict=True):
            best = top_with_ties(scores.flatten(), count + sum(len(factors) == scores.ndim for factors in skipped))
            best = best[:MAX_COLUMNS]
            # Not torch.unravel_index, whose first use imports SymPy.
            steps = len(places) ** torch.arange(scores.ndim, device=best.device).flip(0)
            chosen = places[best[:, None] // steps % len(places)]
            if new := [i for i, factors in enumerate(self.columns[chosen].tolist()) if tuple(factors) not in skipped]:
                chosen = chosen[new]
                yield from Term.fit(
                    self.columns[chosen], self.by_column[chosen].mT, self.fences[:, chosen].movedim(0, 1)
                )

    def _bin_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.bins), 2 * _BINS).scatter_add_(1, self.bins, values.expand_as(self.bins))

    def _triples(self, among: Tensor, residual: Tensor) -> Tensor:
        """Score x_i x_j x_k for i ≤ j ≤ k. Two factors may be one column; a cube is a curve."""
        x = self.x[:, among]
        distinct = self.distinct[among][:, among]
        first, second = torch.triu_indices(len(among), len(among), device=x.device)
        pairs = x.T[first] * x.T[second]
        scores = x.new_zeros(3 * (len(among),))
        scores[first, second] = _ratio(pairs @ (x * residual[:, None]), pairs.square_() @ x.square(), len(x))
        ordered = (distinct | (among[:, None] == among)).triu()
        return scores * ordered[:, :, None] * ordered * distinct[:, None, :]
