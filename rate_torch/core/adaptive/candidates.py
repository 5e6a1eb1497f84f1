"""Cheap screens that say which terms are worth a proper test, given the residual of the posterior mean."""

import functools
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from rate_torch.core.terms import Tails
from rate_torch.linalg.blocks import concatenated, gram_of, top_with_ties
from rate_torch.linalg.design import Design


class Candidate(NamedTuple):
    """The columns of X in a term, and whether their long tails are drawn in."""

    factors: tuple[int, ...]
    tamed: bool


#: Up to this many features are all searched. Of more, each of three screens picks a third as many.
SEARCHED = 768

_BINS = 8
_CURVES, _PAIRS, _TRIPLES = 8, 16, 4
_TRIPLE_FEATURES = 12

#: The product of two features that correlate more than this is a curve, not an interaction.
_TWINS = 0.99


def leading_features(design: Design, residual: Tensor) -> Tensor:
    """Return the columns with which the residual's mean rises, its mean bends, or its size grows."""
    blocks = design.column_blocks()
    parts = (torch.stack([(residual @ x).square(), *_square_scores(x, residual)], 1) for x in blocks)
    return torch.cat([top_with_ties(scores, SEARCHED // 3) for scores in concatenated(parts, design.width).T]).unique()


def _square_scores(x: Tensor, residual: Tensor) -> Tensor:
    """Score the correlation of each x_j² with the residual and with its square. Returns shape (2, features)."""
    targets = torch.stack([residual, residual.square()])
    squares = x.square().sub_(1)
    scores = ((targets - targets.mean(1, keepdim=True)) @ squares).square()
    return scores / squares.square_().sum(0).add_(1e-6 * len(x))


class Candidates:
    """Proposes curves, pairs and triples among some columns of X: as they are, and with any long tails drawn in."""

    def __init__(self, design: Design, features: Tensor) -> None:
        x = design.columns(features)
        by_feature = x.T.contiguous()
        ordered, below = by_feature.sort().values, torch.arange(1, _BINS, device=x.device) * (len(x) - 1) // _BINS
        # The bins mirror when a feature changes sign: values on a cut have one of their own.
        cuts = (ordered[:, below] + ordered[:, len(x) - 1 - below.flip(0)]) / 2
        bins = torch.stack([(by_feature > cut).byte() + (by_feature >= cut) for cut in cuts.T[..., None]]).sum(0)
        self.screens, tails = [_Screen(x, bins, features, None)], Tails.of(ordered)
        if tails.long.any():
            tamed = tails.tamed(x)
            tamed = (tamed - tamed.mean(0)) / tamed.std(0, correction=0)
            self.screens.append(_Screen(tamed, bins, features, tails.long))

    def propose(self, residual: Tensor, known: Collection[Candidate]) -> list[Candidate]:
        """Return the most promising terms of each kind, other than the known ones."""
        return [candidate for screen in self.screens for candidate in screen.propose(residual, known)]


class _Screen:
    """Scores the terms of standardised columns x. If some are marked as ``tamed``, a term must have one of those."""

    def __init__(self, x: Tensor, bins: Tensor, features: Tensor, tamed: Tensor | None) -> None:
        self.x, self.bins, self.features, self.tamed = x, bins, features, tamed
        self.bin_sizes = self._bin_sums(torch.ones_like(x[:, 0])).clamp(min=1)
        by_feature = x.T.contiguous()
        self.distinct = gram_of(by_feature).abs() < _TWINS * len(x)
        self.pair_weights = (self.distinct / gram_of(by_feature.square()).clamp(min=1e-6 * len(x))).triu(1)

    def propose(self, residual: Tensor, known: Collection[Candidate]) -> list[Candidate]:
        x, everything = self.x, torch.arange(len(self.features), device=residual.device)
        curves = (self._bin_sums(residual).square() / self.bin_sizes).sum(1)
        if self.tamed is None:
            curves -= (residual @ x).square() / len(x)
        pairs = ((x.T * residual) @ x).square() * self.pair_weights
        varied = top_with_ties(_square_scores(x, residual)[1], _TRIPLE_FEATURES)[: 4 * _TRIPLE_FEATURES]
        return [
            *self._best(curves - curves.min() + curves.abs().max(), everything, _CURVES, known),
            *self._best(pairs, everything, _PAIRS, known),
            *self._best(self._triples(varied, residual), varied, _TRIPLES, known),
        ]

    def _bin_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.bins), 2 * _BINS).scatter_add_(1, self.bins, values.expand_as(self.bins))

    def _triples(self, among: Tensor, residual: Tensor) -> Tensor:
        """Score x_i x_j x_k for i ≤ j ≤ k. Two factors may be one feature; a cube is a curve."""
        x = self.x[:, among]
        squares = x.square()
        scores = x.new_zeros(3 * (len(among),))
        for i in range(len(among)):
            norms = (squares.T * squares[:, i]) @ squares
            scores[i] = ((x.T * (residual * x[:, i])) @ x).square() / norms.clamp(min=1e-6 * len(x))
        allowed = (self.distinct[among][:, among] | (among[:, None] == among)).triu()
        return scores * allowed[:, :, None] * allowed * self.distinct[among][:, among][:, None, :]

    def _best(self, scores: Tensor, among: Tensor, count: int, known: Collection[Candidate]) -> list[Candidate]:
        """Name the best entries of a table that has one axis per factor."""
        tamed = self.tamed is not None
        if self.tamed is not None:
            axes = torch.meshgrid([self.tamed[among]] * scores.ndim, indexing="ij")
            scores = scores * functools.reduce(torch.logical_or, axes)
        skipped = sum(len(other.factors) == scores.ndim and other.tamed == tamed for other in known)
        best = top_with_ties(scores.flatten(), count + skipped)
        if len(best) == 0:
            return []
        columns = self.features[among[torch.stack(torch.unravel_index(best, scores.shape), 1)]]
        candidates = (Candidate(tuple(factors), tamed) for factors in columns.tolist())
        return [candidate for candidate in candidates if candidate not in known]
