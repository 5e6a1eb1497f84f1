"""The singular value decomposition X = U D Vᵀ, taken from the smaller of X's two Gram matrices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from rate_torch.linalg.blocks import block_length, concatenated, leading_eigen
from rate_torch.linalg.design import Design
from rate_torch.linalg.tolerances import EPS, rank_cutoff

#: A Gram matrix loses the small columns when the norms of the columns differ by more than this factor.
_GRADED = 30.0


@dataclass(frozen=True)
class Directions:
    """A matrix with one row per column of the design, such as V.

    When p > n it is too large to hold. It is then ``design.T @ matrix``, and rows are computed on request.
    """

    matrix: Tensor
    design: Design | None = None

    def __matmul__(self, other: Tensor) -> "Directions":
        return replace(self, matrix=self.matrix @ other)

    def __getitem__(self, index: Tensor) -> Tensor:
        if self.design is None:
            return self.matrix[index]
        return (self.design.columns(index.flatten()).T @ self.matrix).reshape(*index.shape, self.matrix.shape[1])

    @property
    def block_length(self) -> int:
        """How many rows to ask for at once."""
        return block_length(max(self.matrix.shape))

    def dense(self, summary: Callable[[Tensor], Tensor] = lambda rows: rows) -> Tensor:
        """Return all the rows, or a summary of each that is computed block by block."""
        if self.design is None:
            return summary(self.matrix)
        return concatenated(
            (summary(block.T @ self.matrix) for block in self.design.column_blocks()), self.design.width
        )


@dataclass(frozen=True)
class Basis:
    """The r non-zero singular values of a design, largest first, with their vectors.

    ``left`` is U itself for a wide design. For a tall one U is too large to hold, and ``left`` is the
    (p, r) matrix with U = design @ left.
    """

    d: Tensor
    V: Directions
    left: Tensor

    @property
    def wide(self) -> bool:
        return self.V.design is not None

    def truncated(self, rank: int | None) -> "Basis":
        return Basis(self.d[:rank], replace(self.V, matrix=self.V.matrix[:, :rank]), self.left[:, :rank])


def tall_basis(gram: Tensor, dtype: torch.dtype) -> Basis:
    """Decompose a design from XᵀX. Columns are brought to one norm first, so that their units cost no digits."""
    norms = gram.diagonal().sqrt()
    used = norms[norms > 0]
    graded = bool(used.max() > _GRADED * used.min())
    scale = torch.where(norms > 0, norms, 1) if graded else torch.ones_like(norms)
    values, V = leading_eigen(gram / scale / scale[:, None], relative=rank_cutoff(len(gram), dtype))
    d = values.sqrt()
    left = V / d / scale[:, None]
    if graded:
        V, d, rotation = torch.linalg.svd(V * d * scale[:, None], full_matrices=False)
        left = left @ rotation.T
    return Basis(d, Directions(V), left)


def wide_basis(design: Design, gram: Tensor) -> Basis:
    """Decompose a design from XXᵀ or, when a few huge columns swamp that matrix, by a slower QR in blocks."""
    cutoff = rank_cutoff(len(gram), design.X.dtype)
    squares = design.scaling.mean_squares()
    if squares.max() > _GRADED**2 * squares[squares > 0].median():
        triangle = gram[:0]
        for block in design.column_blocks():
            triangle = torch.linalg.qr(torch.cat([triangle, block.T]), mode="r").R
        U, d, _ = torch.linalg.svd(triangle.T, full_matrices=False)
        kept = d > max(cutoff**0.5 * float(d.median()), len(gram) * EPS * float(d[0]))
        U = U[:, kept]
        d = d[kept]
    else:
        values, U = leading_eigen(gram, relative=cutoff)
        d = values.sqrt()
    return Basis(d, Directions(U / d, design), U)


class Factorisation:
    """The basis of a design whose rows are all in memory. It is computed on first use."""

    def __init__(self, design: Design, rank: int | None) -> None:
        self.design = design
        self.rank = rank
        self.wide = design.X.shape[1] > design.n_rows

    @cached_property
    def gram(self) -> Tensor:
        """XXᵀ for a wide design, and XᵀX for a tall one."""
        return self.design.row_gram() if self.wide else self.design.column_gram()

    @cached_property
    def basis(self) -> Basis:
        decomposed = wide_basis(self.design, self.gram) if self.wide else tall_basis(self.gram, self.design.X.dtype)
        return decomposed.truncated(self.rank)

    def extended(self, added: Tensor) -> "Factorisation":
        """Return the factorisation of a wide design with further columns, reusing the Gram matrix of X."""
        extended = Factorisation(self.design.extended(added), self.rank and self.rank + added.shape[1])
        extended.gram = torch.addmm(self.gram, added, added.T)
        return extended

    @cached_property
    def U(self) -> Tensor:
        """The left singular vectors, shape (n, r)."""
        if self.wide:
            return self.basis.left
        return concatenated((block @ self.basis.left for _, block in self.design.row_blocks()), self.design.n_rows)
