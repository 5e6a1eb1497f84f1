"""The two forms in which f reaches the basis U of the design: through XᵀX if it is tall, through XXᵀ if it is wide.

Both give the same things for an output c, whose values are its mean and its factor:

- ``levels(c)``: the values' averages over the rows, and their variances about those. Each has shape (1 + K,).
- ``in_basis(c, removed)``: the basis, then Uᵀm, UᵀΩU and Uᵀ1, after taking ``removed`` from the values.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rate_torch.core.method import Method
from rate_torch.core.moments import Moments
from rate_torch.core.sums import RowSums
from rate_torch.core.terms import Term, term_columns
from rate_torch.linalg.basis import Basis, Factorisation, tall_basis
from rate_torch.linalg.blocks import block_length, gram_of
from rate_torch.linalg.design import Scaling
from rate_torch.linalg.summary import varying

#: With this many times more draws than rows, it is cheaper to form Ω than to carry each draw into the basis.
_MANY_DRAWS = 1.5


class TallForm:
    """Reads the sums over all rows. ``sample`` lends any basis of X that it has, if it holds all those rows."""

    def __init__(self, sums: RowSums, sample: Factorisation, method: Method) -> None:
        assert sums.extremes is not None
        self.sums = sums
        self.method = method
        self.dtype = sums.extremes.dtype
        self.gram = sums.gram.matrix()
        self.n_rows = n = int(self.gram[0, 0])
        means = self.gram[0, 1:] / n
        sds = (self.gram.diagonal()[1:] / n - means.square()).clamp(min=0).sqrt()
        origin = sums.origin
        self.scaling = Scaling.from_summary(
            origin.shift + means / origin.scale, sds / origin.scale, varying(*sums.extremes), standardise=method.centres
        )
        self.linear: Basis | None = vars(sample).get("basis") if sample.design.n_rows == n else None

    def levels(self, c: int) -> tuple[Tensor, Tensor]:
        averages = self.sums.cross[c, :, 0] / self.n_rows
        variances = (self.sums.squares[c] / self.n_rows - averages.square()).clamp(min=0)
        return averages + self.sums.offsets[c], variances

    def in_basis(self, c: int, removed: Tensor) -> tuple[Basis, Tensor, Tensor, Tensor]:
        sums = self.sums
        gram = _bordered(self.gram, sums.term_gram[c])
        cross = torch.cat([sums.cross[c], sums.term_cross[c]], 1)
        cross += (sums.offsets[c] - removed)[:, None] * gram[0]
        totals = gram[0, 1:]
        gram = gram[1:, 1:]
        cross = cross[:, 1:]
        if self.method.centres:  # the sample could only estimate the columns' means and scales
            scale = torch.ones_like(totals)
            scale[: len(self.scaling.scale)] = self.scaling.scale / sums.origin.scale
            gram = (gram - totals[:, None] * totals / self.n_rows) * scale * scale[:, None]
            cross = cross * scale
            totals = torch.zeros_like(totals)
        basis = self._basis(gram, n_added=len(sums.term_gram[c]))
        values = cross @ basis.left
        return basis, values[0], gram_of(values[1:].T), totals @ basis.left

    def _basis(self, gram: Tensor, n_added: int) -> Basis:
        rank = self.method.rank
        if n_added:
            return tall_basis(gram, self.dtype).truncated(rank and rank + n_added)
        self.linear = self.linear or tall_basis(gram, self.dtype).truncated(rank)
        return self.linear


def _bordered(gram: Tensor, border: Tensor) -> Tensor:
    """Return the Gram matrix of [X, Z], given XᵀX and Zᵀ[X, Z]."""
    return torch.cat([torch.cat([gram, border[:, : len(gram)].T], 1), border])


class WideForm:
    """Reads the rows themselves, which are fewer than the columns and so are all held."""

    def __init__(self, linear: Factorisation, terms: Sequence[Sequence[Term]], moments: Moments) -> None:
        self.linear = linear
        self.terms = terms
        self.moments = moments
        self.scaling = linear.design.scaling
        self.n_rows = linear.design.n_rows

    def levels(self, c: int) -> tuple[Tensor, Tensor]:
        mean = self.moments.mean[c]
        factor = self.moments.factor[c]
        blocks = (mean[None], *factor.split(block_length(self.n_rows)))
        norms = torch.cat([torch.linalg.vector_norm(block - block.mean(1, keepdim=True), dim=1) for block in blocks])
        return torch.cat([mean.mean()[None], factor.mean(1)]), norms.square() / self.n_rows

    def in_basis(self, c: int, removed: Tensor) -> tuple[Basis, Tensor, Tensor, Tensor]:
        full = self.linear
        if self.terms[c]:
            full = full.extended(term_columns(self.terms[c], full.design.X, self.scaling))
        mean = self.moments.mean[c] - removed[0]
        factor = self.moments.factor[c] - removed[1:, None] if removed.any() else self.moments.factor[c]
        if len(factor) > _MANY_DRAWS * self.n_rows:
            covariance = full.U.T @ gram_of(factor.T) @ full.U
        else:
            covariance = gram_of((factor @ full.U).T)
        a, ones = torch.stack([mean, torch.ones_like(mean)]) @ full.U
        return full.basis, a, covariance, ones
