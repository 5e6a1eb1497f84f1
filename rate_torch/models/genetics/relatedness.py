"""The covariance of a trait among related samples: V = σ²_g K + Σ σ²_s ZZᵀ + σ²_e I.

K is the kinship from the standardised markers, with a mean diagonal of 1, and each Z marks the levels of a shared
environment. A guarded model adds σ²_k K∘K after those, with K as correlations. That is large for close relatives alone,
and so stands in for whatever families share. Variances are in that order.

Rows are scaled by the roots of their weights, which are 0 for a gap in y.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from scipy.cluster import hierarchy
from torch import Tensor

from rate_torch._base.memory import require_memory
from rate_torch.engine.processes import Processes
from rate_torch.inputs.categories import group_sums
from rate_torch.linalg.association import average_linkage
from rate_torch.linalg.blocks import Gram, add_lower_product, block_length
from rate_torch.linalg.tolerances import EPS
from rate_torch.models.genetics.genome import Genome

#: Without labels of families, up to so many samples are clustered into groups whose mean kinship is at least this.
_CLUSTERED, _SIBLINGS = 8000, 0.3

#: Up to this many samples the traces are exact. Beyond, so many random probes estimate them, which adds under 1% to the
#: variances' standard errors.
_EXACT_ROWS, _PROBES = 4096, 64

#: Beyond the same number of samples, markers that are fewer than this share of them and of all leave by an update.
_FEW = 1 / 8

#: An update may raise a direction's precision at most this many times, which float32 can still tell.
_MOST_GAIN = 1e4

Whitening = Callable[[Tensor], Tensor]

NONE = torch.empty(0, dtype=torch.long)


class Factor(ABC):
    """V, factorised."""

    @abstractmethod
    def whiten(self, columns: Tensor) -> Tensor:
        """Return columns whose inner products are those of the given ones under V⁻¹. They may have more rows."""

    @abstractmethod
    def solve(self, columns: Tensor) -> Tensor:
        """Return V⁻¹ times the columns."""

    @abstractmethod
    def traces(self) -> Tensor:
        """Return tr(V⁻¹A) for each component A but the noise. The factor cannot be used afterwards."""

    def updated(self, without: Tensor) -> Whitening | None:
        """Return the whitening with a few markers taken out of K, unless a new factor would serve as well."""
        return None


@dataclass(frozen=True)
class Relatedness(ABC):
    """``levels`` numbers each row's level of each shared environment, and ``roots`` has shape (n, 1)."""

    genome: Genome
    levels: Sequence[Tensor]
    roots: Tensor

    def weighted(self, weights: Tensor) -> Self:
        return replace(self, roots=weights.sqrt().to(self.roots)[:, None])

    def times(self, columns: Tensor) -> Tensor:
        """Return each component times the columns, along a new first axis."""
        scaled = columns * self.roots
        shared = (group_sums(scaled, level)[level] for level in self.levels)
        additive, *squared = self._kinships_times(scaled)
        return torch.cat([torch.stack([additive, *shared, *squared]) * self.roots, columns[None]])

    @property
    def n_components(self) -> int:
        return len(self.levels) + 2

    @abstractmethod
    def guarded(self, families: Sequence[Tensor]) -> "Relatedness":
        """Return the model with further shared environments and, if the markers show relatives, K∘K.

        Among unrelated samples K∘K holds only the markers' products, and would hide a true interaction.
        """

    @abstractmethod
    def factor(self, variances: Sequence[float], without: Tensor = NONE) -> Factor:
        """Factorise V, with the kinship from all but some of the markers."""

    @abstractmethod
    def _kinships_times(self, columns: Tensor) -> list[Tensor]: ...


def relatedness_of(genome: Genome, levels: Sequence[Tensor], processes: Processes) -> Relatedness:
    """Hold the kinship or, if they are much the fewer, the markers themselves. The processes share the blocks."""
    n, p = genome.X.shape
    device = genome.X.device
    widths = [int(level.max()) + 1 for level in levels]
    require_room(n, p + sum(widths), genome.dtype, device)
    roots = torch.ones(n, 1, dtype=genome.dtype, device=device)
    blocks = list(genome.blocks(torch.arange(p)))
    if _is_tall(n, p + sum(widths)):
        columns = roots.new_zeros(n, p + sum(widths))
        for block in blocks:
            columns[:, int(block[0]) : int(block[-1]) + 1] = genome.unit_doses(block)
        for level, part in zip(levels, columns[:, p:].split(widths, 1) if widths else (), strict=True):
            part.scatter_(1, level[:, None], 1.0)
        return _Columns(genome, levels, roots, columns, [p, *widths])
    total = Gram(n, device, genome.dtype)
    with processes.together():
        for block in blocks[processes.rank :: processes.count]:
            total.add(genome.unit_doses(block))
    processes.add_up(total.lower)
    return _Matrix(genome, levels, roots, total.matrix())


def require_room(n_samples: int, n_columns: int, dtype: torch.dtype, device: torch.device) -> None:
    """Refuse a mixed model that cannot fit: three n × n matrices, or the columns with five of their Gram matrix."""
    is_tall = _is_tall(n_samples, n_columns)
    held = n_samples * n_columns + 10 * n_columns**2 if is_tall else 3 * n_samples**2
    work = f"A mixed model of {n_samples:,} samples and {n_columns:,} markers"
    remedy = "Use fewer samples, which the command's --keep chooses, or a machine with more memory."
    require_memory(dtype.itemsize * held, device, work, remedy)


def _is_tall(n_samples: int, n_columns: int) -> bool:
    return 3 * n_columns < n_samples


def _kinship_scale(n_samples: int, n_markers: float) -> float:
    """Return what brings the products of so many markers of norm 1 to a mean diagonal of 1."""
    return n_samples / n_markers if n_markers > 0.5 else 0.0


@dataclass(frozen=True)
class _Matrix(Relatedness):
    """``products`` is the sum of the outer products of the markers, each of norm 1."""

    products: Tensor
    is_guarded: bool = False

    @property
    def n_components(self) -> int:
        return super().n_components + self.is_guarded

    def guarded(self, families: Sequence[Tensor]) -> Relatedness:
        has_relatives = self.genome.has_relatives
        if has_relatives and not families and len(self.products) <= _CLUSTERED:
            families = [self._sibships()]
        return replace(self, levels=[*self.levels, *families], is_guarded=has_relatives)

    def _sibships(self) -> Tensor:
        inverse = self.products.diagonal().clamp(min=EPS).rsqrt()
        tree = average_linkage(self.products * inverse * inverse[:, None])
        return torch.tensor(hierarchy.fcluster(tree, 1 - _SIBLINGS, "distance") - 1).to(
            self.products.device, torch.long
        )

    def strips(self) -> Iterator[slice]:
        length = block_length(len(self.products))
        return (slice(start, start + length) for start in range(0, len(self.products), length))

    def squares(self, rows: slice) -> Tensor:
        """Return some rows of K∘K."""
        inverse = 1 / self.products.diagonal().clamp(min=EPS)
        return self.products[rows].square().mul_(inverse).mul_(inverse[rows, None])

    @cached_property
    def scale(self) -> float:
        return _kinship_scale(len(self.products), float(self.products.trace()))

    def _kinships_times(self, columns: Tensor) -> list[Tensor]:
        additive = self.products @ columns * self.scale
        if not self.is_guarded:
            return [additive]
        return [additive, torch.cat([self.squares(rows) @ columns for rows in self.strips()])]

    def factor(self, variances: Sequence[float], without: Tensor = NONE) -> Factor:
        genetic, *shared, noise = variances
        V = self.products.clone()
        for block in self.genome.blocks(without):
            add_lower_product(V, self.genome.unit_doses(block), -1)
        V *= genetic * _kinship_scale(len(V), float(V.trace()))
        for rows in self.strips():
            for level, variance in zip(self.levels, shared, strict=False):
                V[rows].add_(level[rows, None] == level, alpha=variance)
            if self.is_guarded:
                V[rows].add_(self.squares(rows), alpha=shared[-1])
        V.mul_(self.roots).mul_(self.roots.T).diagonal().add_(noise)
        return _Cholesky(self, genetic, torch.linalg.cholesky(V.T, upper=True, out=V.T))


@dataclass(frozen=True)
class _Cholesky(Factor):
    relatedness: _Matrix
    genetic: float
    upper: Tensor

    def whiten(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.upper.T, columns, upper=False)

    def solve(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.upper, self.whiten(columns), upper=True)

    def traces(self) -> Tensor:
        related = self.relatedness
        if len(self.upper) > _EXACT_ROWS:  # Hutchinson's estimator
            bits = torch.randint(2, (len(self.upper), _PROBES), generator=torch.Generator().manual_seed(0))
            probes = (2 * bits - 1).to(self.upper)
            return (related.times(probes)[:-1] * self.solve(probes)).sum((1, 2)).double() / _PROBES
        inverse = torch.cholesky_inverse(self.upper, upper=True).T.mul_(related.roots).mul_(related.roots.T)
        shared = [group_sums(inverse, level).gather(0, level[None]).sum() for level in related.levels]
        if related.is_guarded:
            shared.append(
                torch.stack([related.squares(rows).mul_(inverse[rows]).sum() for rows in related.strips()]).sum()
            )
        return torch.stack([inverse.mul_(related.products).sum() * related.scale, *shared]).double()

    def updated(self, without: Tensor) -> Whitening | None:
        """Whitened by V, what remains of V is I − AAᵀ. Its inverse root differs from I only in the span of A.

        The other markers keep their variances.
        """
        related = self.relatedness
        if len(self.upper) <= _EXACT_ROWS or len(without) > _FEW * min(related.genome.X.shape):
            return None
        A = self.whiten(related.genome.unit_doses(without).mul_(related.roots)) * (self.genetic * related.scale) ** 0.5
        shares, axes = torch.linalg.eigh((A.T @ A).double())
        root = (1 - shares).clamp(min=1 / _MOST_GAIN).sqrt()
        middle = (axes / (root * (1 + root)) @ axes.T).to(A)

        def whiten(columns: Tensor) -> Tensor:
            whitened = self.whiten(columns)
            return whitened.addmm_(A, middle @ (A.T @ whitened))

        return whiten


@dataclass(frozen=True)
class _Columns(Relatedness):
    """``columns`` holds the markers, each of norm 1, and then each Z. ``widths`` counts those of each variance."""

    columns: Tensor
    widths: list[int]

    @cached_property
    def gram(self) -> Tensor:
        total = Gram(self.columns.shape[1], self.columns.device)
        length = block_length(self.columns.shape[1])
        for rows, roots in zip(self.columns.split(length), self.roots.split(length), strict=True):
            total.add((rows * roots).T.double())
        return total.matrix()

    @cached_property
    def _varies(self) -> Tensor:
        return (torch.linalg.vector_norm(self.columns[:, : self.widths[0]], dim=0) > 0).double()

    def guarded(self, families: Sequence[Tensor]) -> Relatedness:
        """So few markers cannot tell who is a close relative, unless the families' columns call for K itself."""
        if not families:
            return self
        return relatedness_of(self.genome, [*self.levels, *families], Processes()).guarded(())

    def _kinships_times(self, columns: Tensor) -> list[Tensor]:
        markers = self.columns[:, : self.widths[0]]
        return [markers @ (markers.T @ columns) * _kinship_scale(len(markers), float(self._varies.sum()))]

    def factor(self, variances: Sequence[float], without: Tensor = NONE) -> Factor:
        genetic, *shared, noise = variances
        kept = self._varies.index_fill(0, without.to(self.columns.device), 0)
        priors = [kept * genetic * _kinship_scale(len(self.columns), float(kept.sum()))]
        priors += [kept.new_full((width,), variance) for width, variance in zip(self.widths[1:], shared, strict=True)]
        scales = (torch.cat(priors) / noise).sqrt()[:, None]
        precision = self.gram * scales * scales.T
        precision.diagonal().add_(1)
        return _Ridge(self, variances, scales, torch.linalg.cholesky(precision))


@dataclass(frozen=True)
class _Ridge(Factor):
    """V = σ²_e (I + AAᵀ), where A is the columns times ``scales``. So σ²_e bᵀV⁻¹b = min ‖b − Au‖² + ‖u‖²."""

    relatedness: _Columns
    variances: Sequence[float]
    scales: Tensor
    lower: Tensor

    def whiten(self, columns: Tensor) -> Tensor:
        return torch.cat(self._regression(columns)).div_(self.variances[-1] ** 0.5)

    def solve(self, columns: Tensor) -> Tensor:
        return self._regression(columns)[0] / self.variances[-1]

    def traces(self) -> Tensor:
        leverages = (1 - torch.cholesky_inverse(self.lower).diagonal()).split(self.relatedness.widths)
        return torch.stack([own.sum() / variance for own, variance in zip(leverages, self.variances, strict=False)])

    def _regression(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return b − Au and u."""
        A, roots = self.relatedness.columns, self.relatedness.roots
        u = torch.cholesky_solve(A.T @ (targets * roots) * self.scales, self.lower)
        return targets - (A @ (u * self.scales).to(A)).mul_(roots), u.to(A)
