"""The matrix that f is projected on: the columns of X, rescaled, followed by any added terms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rate_torch._base.arrays import Array
from rate_torch.linalg.blocks import BLOCK, Gram, block_length, concatenated
from rate_torch.linalg.source import Matrix, as_matrix, require_finite_rows
from rate_torch.linalg.summary import Summary


@dataclass(frozen=True)
class Scaling:
    """The columns of X in summary, and the map (x − shift) · scale from them to the columns of the design."""

    mean: Tensor
    sd: Tensor
    varies: Tensor
    shift: Tensor
    scale: Tensor

    @classmethod
    def of(cls, X: Matrix, *, standardise: bool) -> "Scaling":
        step = max(BLOCK // len(X), 16)
        summaries = (Summary.of(X[:, start : start + step]) for start in range(0, X.shape[1], step))
        mean, sd, varies = concatenated(
            (torch.stack([s.mean, s.sd, s.varies], 1) for s in summaries), X.shape[1]
        ).T.contiguous()
        return cls.from_summary(mean, sd, varies.bool(), standardise=standardise)

    @classmethod
    def from_summary(cls, mean: Tensor, sd: Tensor, varies: Tensor, *, standardise: bool) -> "Scaling":
        if standardise:
            return cls(mean, sd, varies, mean, torch.where(varies, 1 / sd, 0))
        return cls(mean, sd, varies, torch.zeros_like(mean), torch.ones_like(mean))

    def mean_squares(self) -> Tensor:
        """Return the mean square of each rescaled column."""
        return (self.sd.square() + (self.mean - self.shift).square()) * self.scale.square()

    def apply(self, X: Matrix, index: slice | Tensor = slice(None)) -> Tensor:
        """Return the chosen columns of X, rescaled, as a new float64 matrix."""
        return X[:, index].to(torch.float64, copy=True).sub_(self.shift[index]).mul_(self.scale[index])


def standardised(values: Tensor) -> Tensor:
    """Bring each column to mean 0 and sample variance 1, as R's ``scale`` does. Constant columns become 0."""
    if len(values) < 2 or not values.numel():
        return torch.zeros_like(values)
    centred = values - values.mean(0)
    sd = centred.square().sum(0).div_(len(values) - 1).sqrt_()
    return centred.div_(sd.where(values.amax(0) > values.amin(0), torch.inf))


def unit_columns(X: Tensor) -> tuple[Tensor, Tensor]:
    """Return the columns with norm 1, and the factors that give them that. Columns of zeros stay."""
    norms = torch.linalg.vector_norm(X, dim=0)
    factors = torch.where(norms > 0, 1 / norms, 0)
    return X * factors, factors


def require_variation(varies: Tensor) -> None:
    if not varies.any():
        raise ValueError("Every column of X is constant, so there is nothing to rank. Pass rows that differ.")


@dataclass(frozen=True)
class Design:
    """Reads the design in blocks, so that no rescaled copy of X is ever held."""

    X: Matrix
    scaling: Scaling
    added: Tensor | None = None

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def width(self) -> int:
        return self.X.shape[1] + (0 if self.added is None else self.added.shape[1])

    def extended(self, added: Tensor) -> "Design":
        return replace(self, added=added)

    def columns(self, index: Tensor) -> Tensor:
        """Return the chosen columns, shape (n, len(index))."""
        p = self.X.shape[1]
        block = self.scaling.apply(self.X, index.clamp(max=p - 1))
        if self.added is not None:
            block[:, index >= p] = self.added[:, index[index >= p] - p]
        return block

    def column_blocks(self) -> Iterator[Tensor]:
        step = block_length(self.n_rows)
        for start in range(0, self.X.shape[1], step):
            yield self.scaling.apply(self.X, slice(start, start + step))
        if self.added is not None:
            yield self.added

    def centred(self) -> Tensor:
        """Return X about the training mean, in its own units."""
        return self.X[:, :] - self.scaling.mean

    def row_gram(self) -> Tensor:
        """Return the n × n matrix of the rows' inner products."""
        total = Gram(self.n_rows, self.X.device)
        for block in self.column_blocks():
            total.add(block)
        return total.matrix()

    def column_gram(self) -> Tensor:
        """Return the p × p matrix of the inner products of X's columns."""
        total = Gram(self.X.shape[1], self.X.device)
        for _, block in self.row_blocks():
            total.add(block.T)
        return total.matrix()

    def row_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        step = block_length(self.X.shape[1])
        for start in range(0, self.n_rows, step):
            rows = slice(start, start + step)
            yield rows, self.scaling.apply(self.X[rows, :])


def design_of(X: Array | Matrix | Design, *, standardise: bool = True) -> Design:
    """Check X, and bring each column to mean 0 and variance 1 (divisor n). Constant columns become 0.

    A design stays as it is.
    """
    if isinstance(X, Design):
        return X
    rows = as_matrix(X)
    require_finite_rows(rows)
    scaling = Scaling.of(rows, standardise=standardise)
    require_variation(scaling.varies)
    return Design(rows, scaling)
