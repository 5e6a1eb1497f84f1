"""The singular value decomposition X = U D Vᵀ, taken from the smaller of X's two Gram matrices."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rate_torch.core.design import Design
from rate_torch.core.inputs import precision
from rate_torch.core.linalg import EPS, Gram, block_length, concatenated, gram_of, leading_eigen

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


def rank_cutoff(size: int, input_precision: float) -> float:
    """Return the eigenvalue of a Gram matrix, relative to the largest, that rounding alone can produce."""
    return max(max(size, 100) * EPS, (2 * min(input_precision, torch.finfo(torch.float32).eps)) ** 2)


def tall_basis(gram: Tensor, input_precision: float) -> Basis:
    """Decompose a design from XᵀX. Columns are brought to one norm first, so that their units cost no digits."""
    norms = gram.diagonal().sqrt()
    used = norms[norms > 0]
    graded = bool(used.max() > _GRADED * used.min())
    scale = torch.where(norms > 0, norms, 1) if graded else torch.ones_like(norms)
    values, V = leading_eigen(gram / scale / scale[:, None], relative=rank_cutoff(len(gram), input_precision))
    d = values.sqrt()
    left = V / d / scale[:, None]
    if graded:
        V, d, rotation = torch.linalg.svd(V * d * scale[:, None], full_matrices=False)
        left = left @ rotation.T
    return Basis(d, Directions(V), left)


def wide_basis(design: Design, gram: Tensor, *, graded: bool) -> Basis:
    """Decompose a design from XXᵀ or, when a few huge columns swamp that matrix, by a slower QR in blocks."""
    cutoff = rank_cutoff(len(gram), precision(design.X))
    if graded:
        triangle = gram[:0]
        for block in design.column_blocks():
            triangle = torch.linalg.qr(torch.cat([triangle, block.T]), mode="r").R
        U, d, _ = torch.linalg.svd(triangle.T, full_matrices=False)
        kept = d > max(cutoff**0.5 * float(d.median()), len(gram) * EPS * float(d[0]))
        U, d = U[:, kept], d[kept]
    else:
        values, U = leading_eigen(gram, relative=cutoff)
        d = values.sqrt()
    return Basis(d, Directions(U / d, design), U)


class Factorisation:
    """The basis of a design whose rows are all in memory, and products with its U."""

    def __init__(self, design: Design, rank: int | None, gram: Tensor | None = None) -> None:
        self.design, self.rank = design, rank
        self.wide = design.X.shape[1] > design.n_rows
        graded = False
        if gram is None:
            gram, graded = self._gram()
        self.gram = gram
        basis = wide_basis(design, gram, graded=graded) if self.wide else tall_basis(gram, precision(design.X))
        self.basis = basis.truncated(rank)

    def _gram(self) -> tuple[Tensor, bool]:
        design, scaling = self.design, self.design.scaling
        if self.wide:
            squares = (scaling.sd.square() + (scaling.mean - scaling.shift).square()) * scaling.scale.square()
            return design.row_gram(), bool(squares.max() > _GRADED**2 * squares[squares > 0].median())
        total = Gram(design.width, design.X.device)
        for _, block in design.row_blocks():
            total.add(block.T)
        return total.matrix(), False

    def extended(self, added: Tensor) -> "Factorisation":
        """Return the factorisation with further columns, reusing the Gram matrix of X."""
        design = self.design.extended(added)
        if self.wide:
            gram = torch.addmm(self.gram, added, added.T)
        else:
            gram = bordered(self.gram, _times_design(added.T, design))
        return Factorisation(design, self.rank and self.rank + added.shape[1], gram)

    def coordinates(self, values: Tensor) -> Tensor:
        """Return ``values @ U`` for values of shape (K, n)."""
        return (values if self.wide else _times_design(values, self.design)) @ self.basis.left

    def covariance(self, factor: Tensor) -> Tensor:
        """Return UᵀΩU for a factor of Ω with shape (K, n)."""
        if self.wide and len(factor) > 1.5 * factor.shape[1]:  # with many draws this order is cheaper
            return self.coordinates(self.coordinates(gram_of(factor.T)).T)
        return gram_of(self.coordinates(factor).T)

    def values(self, coordinates: Tensor) -> Tensor:
        """Return ``coordinates @ U.T`` for coordinates of shape (K, r)."""
        product = coordinates @ self.basis.left.T
        return product if self.wide else torch.cat([product @ b.T for _, b in self.design.row_blocks()], 1)


def bordered(gram: Tensor, border: Tensor) -> Tensor:
    """Return the Gram matrix of [X, Z], given XᵀX and Zᵀ[X, Z]."""
    return torch.cat([torch.cat([gram, border[:, : len(gram)].T], 1), border])


def _times_design(values: Tensor, design: Design) -> Tensor:
    total = values.new_zeros(len(values), design.width)
    for rows, block in design.row_blocks():
        total.addmm_(values[:, rows], block)
    return total
