"""Covariance functions on standardised rows."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rate_torch._base.arrays import as_tensor
from rate_torch._base.checks import require_count, require_finite, require_positive
from rate_torch.linalg.blocks import block_length
from rate_torch.linalg.design import Design
from rate_torch.linalg.tolerances import CANCELLATION, EPS

#: A user's own kernel maps standardised rows (n, p) and (m, p) to their covariances (n, m).
KernelFunction = Callable[[Tensor, Tensor], Tensor]


def _matern32(r2: Tensor) -> Tensor:
    r = (3 * r2).sqrt()
    return (1 + r) * (-r).exp()


def _matern52(r2: Tensor) -> Tensor:
    r = (5 * r2).sqrt()
    return (1 + r + r.square() / 3) * (-r).exp()


#: Functions of the squared distance in lengthscales.
_STATIONARY: dict[str, Callable[[Tensor], Tensor]] = {
    "gaussian": lambda r2: (r2 / -2).exp_(),
    "matern": _matern52,
    "matern32": _matern32,
    "matern12": lambda r2: (-r2.sqrt()).exp_(),
}
_NAMES = (*_STATIONARY, "linear", "polynomial")


@dataclass(frozen=True)
class Kernel:
    """A named kernel with its settings, or a user's function."""

    kind: str | KernelFunction
    lengthscale: float | None
    degree: int

    def __post_init__(self) -> None:
        if not callable(self.kind) and self.kind not in _NAMES:
            raise ValueError(f"kernel must be one of {list(_NAMES)} or a function k(A, B), but is {self.kind!r}.")
        if self.lengthscale is not None and (callable(self.kind) or self.kind not in _STATIONARY):
            raise ValueError(f"Only the kernels {list(_STATIONARY)} have a lengthscale. Leave it out.")
        require_positive("lengthscale", self.lengthscale)
        require_count("degree", self.degree)

    def fitted(self, design: Design) -> tuple["Kernel", Tensor]:
        """Return the kernel with its lengthscale set, by default to the median distance, and its matrix."""
        if callable(self.kind) or self.kind not in _STATIONARY or self.lengthscale is not None:
            return self, self(design, design)
        squares = _squared_distances(design, design)
        between = squares[(squares > 0).triu_(1)]  # without duplicated rows, which could make the median 0
        upper = between.kthvalue(len(between) // 2 + 1).values
        lengthscale = float(between.median().sqrt() + upper.sqrt()) / 2
        return replace(self, lengthscale=lengthscale), _STATIONARY[self.kind](squares / lengthscale**2)

    def __call__(self, first: Design, second: Design) -> Tensor:
        if callable(self.kind):
            return _checked(self.kind(*(d.scaling.apply(d.X) for d in (first, second))), first, second)
        if self.kind in _STATIONARY:
            assert self.lengthscale is not None
            return _STATIONARY[self.kind](_squared_distances(first, second) / self.lengthscale**2)
        return self._of_products(_inner_products(first, second), first)

    def with_rows(self, design: Design) -> Callable[[Tensor], Tensor]:
        """Return the differentiable map from rows to their covariances with the design's, which are prepared once."""
        Z = design.scaling.apply(design.X)
        norms = torch.linalg.vector_norm(Z, dim=1).square()

        def covariances(rows: Tensor) -> Tensor:
            x = (rows - design.scaling.shift) * design.scaling.scale
            if callable(self.kind):
                return torch.as_tensor(self.kind(x, Z)).to(Z)
            if self.kind not in _STATIONARY:
                return self._of_products(x @ Z.T, design)
            assert self.lengthscale is not None
            squares = torch.addmm(x.square().sum(1, keepdim=True) + norms, x, Z.T, alpha=-2)
            return _STATIONARY[self.kind](squares.clamp(min=EPS) / self.lengthscale**2)

        return covariances

    def _of_products(self, products: Tensor, design: Design) -> Tensor:
        linear = products / design.scaling.varies.sum()
        return linear if self.kind == "linear" else ((1 + linear) / 2) ** self.degree


def _inner_products(first: Design, second: Design) -> Tensor:
    if first is second:
        return first.row_gram()
    total = first.scaling.scale.new_zeros(first.n_rows, second.n_rows)
    for index in torch.arange(first.width, device=total.device).split(block_length(max(first.n_rows, second.n_rows))):
        total.addmm_(first.columns(index), second.columns(index).T)
    return total


def _squared_distances(first: Design, second: Design) -> Tensor:
    products = _inner_products(first, second)
    norms = [products.diagonal() if first is second else _norms(design) for design in (first, second)]
    both = norms[0][:, None] + norms[1]
    squares = products.mul_(-2).add_(both)
    return squares.masked_fill_(squares < both.mul_(CANCELLATION / 10), 0)


def _norms(design: Design) -> Tensor:
    return functools.reduce(torch.add, (block.square_().sum(1) for block in design.column_blocks()))


def _checked(matrix: Tensor, first: Design, second: Design) -> Tensor:
    matrix = as_tensor(matrix, "The kernel's result").to(first.X.device, torch.float64)
    if matrix.shape != (first.n_rows, second.n_rows):
        raise ValueError(
            f"For {first.n_rows} and {second.n_rows} rows the kernel must return a matrix of that shape, but gave "
            f"{tuple(matrix.shape)}."
        )
    require_finite(matrix, "The kernel matrix", "Check the kernel function.")
    if first is second and (matrix - matrix.T).abs().max() > 1e-6 * matrix.abs().max():
        raise ValueError("The kernel is not symmetric, so it is not positive semi-definite: k(a, b) must be k(b, a).")
    return matrix
