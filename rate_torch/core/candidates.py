"""Cheap screens that say which terms are worth a proper test, given the residual of the posterior mean."""

from collections.abc import Collection

import torch
from torch import Tensor

from rate_torch.core.design import Design
from rate_torch.core.linalg import concatenated, gram_of, top_with_ties

Factors = tuple[int, ...]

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
    """Proposes curves, pairs and triples among some standardised columns of X."""

    def __init__(self, design: Design, features: Tensor) -> None:
        self.features = features
        self.x = x = design.columns(features)
        by_feature = x.T.contiguous()
        cuts = by_feature.sort().values[:, torch.arange(1, _BINS, device=x.device) * len(x) // _BINS].contiguous()
        self.bins = torch.searchsorted(cuts, by_feature)
        self.bin_sizes = self._bin_sums(torch.ones_like(x[:, 0])).clamp(min=1)
        self.distinct = gram_of(by_feature).abs() < _TWINS * len(x)
        self.pair_weights = (self.distinct / gram_of(by_feature.square()).clamp(min=1e-6 * len(x))).triu(1)

    def propose(self, residual: Tensor, known: Collection[Factors]) -> list[Factors]:
        """Return the most promising terms of each kind, other than the known ones."""
        x, everything = self.x, torch.arange(len(self.features), device=residual.device)
        curves = (self._bin_sums(residual).square() / self.bin_sizes).sum(1) - (residual @ x).square() / len(x)
        pairs = ((x.T * residual) @ x).square() * self.pair_weights
        varied = top_with_ties(_square_scores(x, residual)[1], _TRIPLE_FEATURES)[: 4 * _TRIPLE_FEATURES]
        return [
            *self._best(curves - curves.min() + curves.abs().max(), everything, _CURVES, known),
            *self._best(pairs, everything, _PAIRS, known),
            *self._best(self._triples(varied, residual), varied, _TRIPLES, known),
        ]

    def _bin_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.bins), _BINS).scatter_add_(1, self.bins, values.expand_as(self.bins))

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

    def _best(self, scores: Tensor, among: Tensor, count: int, known: Collection[Factors]) -> list[Factors]:
        """Name the best entries of a table that has one axis per factor."""
        skipped = sum(len(factors) == scores.ndim for factors in known)
        best = top_with_ties(scores.flatten(), count + skipped)
        if len(best) == 0:
            return []
        columns = self.features[among[torch.stack(torch.unravel_index(best, scores.shape), 1)]]
        return [factors for factors in map(tuple, columns.tolist()) if factors not in known]
