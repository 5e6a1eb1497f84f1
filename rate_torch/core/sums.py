"""The first step from rows to effects: gathering sums over the rows. They do not grow with the rows, and they merge."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from rate_torch.core.coding import Coding
from rate_torch.core.moments import Moments
from rate_torch.core.terms import Term, term_columns
from rate_torch.linalg.blocks import Gram, block_length
from rate_torch.linalg.design import Scaling


class RowSums:
    """Sums of the products among the columns [1, design, terms] and the values [mean, factor] of each output of f.

    The design's columns and f enter about estimates of their averages, so that a large offset costs no digits.

    Args:
        origin: Standardises the coded columns, at least roughly.
        terms: Each output's terms, which take those standardised columns.
        sample: The moments of f at a sample of the rows.
    """

    def __init__(self, coding: Coding, origin: Scaling, terms: Sequence[Sequence[Term]], sample: Moments) -> None:
        # A column that is constant in the sample may vary elsewhere.
        self.origin = replace(origin, scale=torch.where(origin.varies, origin.scale, 1))
        self.coding = coding
        self.terms = terms
        self.offsets = sample.row_averages()
        n_outputs, depth = self.offsets.shape
        width = 1 + len(origin.scale)
        added = [sum(term.width for term in own) for own in terms]
        zeros = self.offsets.new_zeros
        self.gram = Gram(width, self.offsets.device)
        self.cross = zeros(n_outputs, depth, width)
        self.squares = zeros(n_outputs, depth)
        self.term_gram = [zeros(k, width + k) for k in added]
        self.term_cross = [zeros(depth, k) for k in added]
        self.extremes: Tensor | None = None

    def add(self, X: Tensor, moments: Moments) -> Self:
        """Add rows of X, with the moments of f at them."""
        step = block_length(max(X.shape[1], self.squares.numel()))
        for start in range(0, len(X), step):
            self._add_block(self.coding(X[start : start + step])[:, :], moments.at(slice(start, start + step)))
        return self

    def _add_block(self, X: Tensor, moments: Moments) -> None:
        self._widen(torch.stack([X.amin(0), X.amax(0)]))
        columns = torch.nn.functional.pad(self.origin.apply(X), (1, 0), value=1)
        values = moments.stacked().sub_(self.offsets[:, :, None])
        self.gram.add(columns.T)
        self.cross.flatten(0, 1).addmm_(values.flatten(0, 1), columns)
        self.squares += torch.linalg.vector_norm(values, dim=2).square()
        for c, terms in enumerate(self.terms):
            if terms:
                added = term_columns(terms, X, self.origin)
                self.term_gram[c] += torch.cat([added.T @ columns, added.T @ added], 1)
                self.term_cross[c].addmm_(values[c], added)

    def merge(self, other: "RowSums") -> Self:
        """Add the sums over other rows, made from the same sample."""
        for mine, theirs in zip(self._totals(), other._totals(), strict=True):
            mine += theirs
        if other.extremes is not None:
            self._widen(other.extremes)
        return self

    def _totals(self) -> list[Tensor]:
        return [self.gram.lower, self.cross, self.squares, *self.term_gram, *self.term_cross]

    def _widen(self, extremes: Tensor) -> None:
        both = extremes if self.extremes is None else torch.cat([self.extremes, extremes])
        self.extremes = torch.stack([both.amin(0), both.amax(0)])
