"""Quality control of genotypes, as in section 1.4 of the supplement. A missing call is NaN."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rate_torch._base.arrays import Array, as_rows, column_names
from rate_torch._base.checks import require_count
from rate_torch.inputs.categories import group_codes
from rate_torch.linalg.basis import Factorisation
from rate_torch.linalg.blocks import block_length
from rate_torch.linalg.design import design_of

_PRUNE_BLOCK = 512


@dataclass(frozen=True, eq=False)
class Cleaned:
    """Genotypes after some steps of quality control. Pass it to the next step in place of X.

    Attributes:
        X: The remaining markers.
        names: Their names.
        kept: Their columns in the original matrix.
        dropped: The name of each dropped marker, with the reason.
        report: One sentence for each step.
    """

    X: Tensor
    names: tuple[str, ...]
    kept: Tensor
    dropped: dict[str, str]
    report: tuple[str, ...]

    @classmethod
    def of(cls, X: "Array | Cleaned") -> "Cleaned":
        if isinstance(X, Cleaned):
            return X
        rows = as_rows(X).flatten(1)
        names = column_names(X) or [f"x{j}" for j in range(rows.shape[1])]
        return cls(rows if rows.is_floating_point() else rows.float(), tuple(names), torch.arange(len(names)), {}, ())

    def without(self, reasons: dict[int, str], sentence: str) -> "Cleaned":
        if len(reasons) == len(self.names):
            raise ValueError(f"{sentence} None is left. Check the coding of the genotypes, and the threshold.")
        kept = [j for j in range(len(self.names)) if j not in reasons]
        return Cleaned(
            self.X[:, kept] if reasons else self.X,
            tuple(self.names[j] for j in kept),
            self.kept[kept],
            self.dropped | {self.names[j]: reason for j, reason in reasons.items()},
            (*self.report, sentence),
        )


def filter_maf(X: Array | Cleaned, minimum: float = 0.05, *, ploidy: int | None = None) -> Cleaned:
    """Keep the markers whose minor allele frequency, among the rows with a call, is above ``minimum``.

    Genotypes count an allele, from 0 to ``ploidy``, which is 2 by default. For inbred lines coded 0 to 1 it is 1.

    Returns:
        The remaining markers, with the frequency of each dropped one.

    >>> filter_maf([[0, 1], [0, 2], [0, 0]]).names
    ('x1',)
    """
    data = Cleaned.of(X)
    require_count("ploidy", ploidy)
    if not 0 <= minimum < 0.5:
        raise ValueError(f"minimum is a minor allele frequency, from 0 up to 0.5, but is {minimum}.")
    low, high = (float(value) for value in data.X.nan_to_num(0).aminmax())
    if ploidy is None and low >= 0 and high <= 1:
        raise ValueError(
            "No genotype exceeds 1, so the coding is unclear. Pass ploidy=1 for inbred lines, or ploidy=2."
        )
    ploidy = ploidy or 2
    if low < 0 or high > ploidy:
        raise ValueError(
            f"Genotypes must count an allele from 0 to {ploidy}, with NaN for a missing call, but run from {low:g} "
            f"to {high:g}. Filter before standardising, and replace codes such as -9 by NaN."
        )
    copies, n_called = allele_counts(data.X)
    frequencies = minor_frequency(copies, ploidy * n_called).tolist()
    reasons = {j: f"minor allele frequency {own:.4f}" for j, own in enumerate(frequencies) if own <= minimum}
    return data.without(reasons, rarity_note(len(reasons), len(data.names), minimum))


def allele_counts(X: Tensor) -> tuple[Tensor, Tensor]:
    """Return each marker's copies of the allele, and its number of calls."""
    X = X.to(torch.promote_types(X.dtype, torch.float32))
    copies = X.sum(0).double()
    if copies.isnan().any():
        return X.nansum(0).double(), (~X.isnan()).sum(0)
    return copies, torch.full_like(copies, len(X))


def minor_frequency(copies: Tensor, n_alleles: Tensor) -> Tensor:
    """No call at all counts as 0."""
    return torch.minimum(copies, n_alleles - copies) / n_alleles.clamp(min=1)


def rarity_note(n_rare: int, n_markers: int, minimum: float) -> str:
    return f"Dropped {n_rare:,} of {n_markers:,} markers with a minor allele frequency ≤ {minimum}."


def impute(X: Array | Cleaned, families: Array | None = None) -> Cleaned:
    """Replace each missing call by the marker's mean in the row's family, or failing that in all rows.

    ``families`` holds a label for each row. Markers with no call at all are dropped.

    Returns:
        The markers with no gap.

    >>> impute([[0.0], [2.0], [float("nan")]], families=["a", "b", "b"]).X[2]
    tensor([2.], dtype=torch.float64)
    """
    data = Cleaned.of(X)
    n = len(data.X)
    empty = data.X.isnan().all(0)
    codes = torch.full((n,), -1) if families is None else group_codes(families, n, "families")
    slots = (codes + 1).to(data.X.device)  # slot 0 gathers the rows without a family, and is never used
    parts, n_missing, n_by_family = [], 0, 0
    for block in data.X.split(block_length(n), 1):
        missing = block.isnan()
        sums, counts = (
            block.new_zeros(int(slots.max()) + 1, block.shape[1]).index_add_(0, slots, values)
            for values in (block.nan_to_num(0), (~missing).to(block.dtype))
        )
        overall = sums.sum(0) / counts.sum(0)
        counts[0] = 0
        parts.append(torch.where(missing, torch.where(counts > 0, sums / counts, overall)[slots], block))
        n_missing += int(missing.sum())
        n_by_family += int((missing & (counts > 0)[slots]).sum())
    sentence = (
        f"Imputed {n_missing - n * int(empty.sum()):,} missing calls, {n_by_family:,} of them by a family's mean. "
        f"Dropped {int(empty.sum()):,} markers with no call."
    )
    return replace(data, X=torch.cat(parts, 1)).without(
        dict.fromkeys(empty.nonzero()[:, 0].tolist(), "no call"), sentence
    )


def prune(X: Array | Cleaned, max_r2: float = 0.99, *, window: int | None = None) -> Cleaned:
    """Go through the markers in order, and drop each whose r² with a kept one is at least ``max_r2``.

    It costs O(n·p²). ``window`` compares only markers at most that many columns apart, which costs O(n·p·window).

    Returns:
        The remaining markers, with the partner of each dropped one.

    >>> prune([[0, 2, 1], [1, 1, 1], [2, 0, 0]]).dropped
    {'x1': 'r² ≥ 0.99 with x0'}
    """
    data = Cleaned.of(X)
    require_count("window", window)
    if not 0 < max_r2 <= 1:
        raise ValueError(f"max_r2 is a squared correlation, above 0 and at most 1, but is {max_r2}.")
    design = design_of(data.X)
    p = len(data.names)
    reach = window or p
    limit = design.n_rows * (max_r2 - 1e-12) ** 0.5
    alive = torch.ones(p, dtype=torch.bool, device=data.X.device)
    reasons = {}
    for index in torch.arange(p, device=alive.device).split(_PRUNE_BLOCK):
        start = int(index[0])
        block = design.columns(index)
        earlier = alive[max(start - reach, 0) : start].nonzero()[:, 0] + max(start - reach, 0)
        links: list[tuple[int, int]] = []
        for others in (*earlier.split(_PRUNE_BLOCK), index):
            apart = index[:, None] - others
            own, other = (
                (((block.T @ design.columns(others)).abs() >= limit) & (apart > 0) & (apart <= reach)).nonzero().T
            )
            links += zip(index[own].tolist(), others[other].tolist(), strict=True)
        for j, partner in sorted(links):
            if j not in reasons and partner not in reasons:
                reasons[j] = f"r² ≥ {max_r2} with {data.names[partner]}"
        alive[index] = alive.new_tensor([j not in reasons for j in index.tolist()])
    return data.without(reasons, f"Dropped {len(reasons):,} of {p:,} markers with r² ≥ {max_r2} to an earlier one.")


def principal_components(X: Array | Cleaned, k: int = 10) -> Tensor:
    """Find the first k principal components of the standardised markers.

    Returns:
        Shape (n, k). Each has variance 1.

    >>> principal_components(torch.eye(5), 2).shape
    torch.Size([5, 2])
    """
    require_count("k", k)
    design = design_of(X.X if isinstance(X, Cleaned) else X)
    factorisation = Factorisation(design, k)
    if len(factorisation.basis.d) < k:
        raise ValueError(f"X has rank {len(factorisation.basis.d)}, so it has no {k} principal components.")
    U = factorisation.U
    return U * U.gather(0, U.abs().argmax(0, keepdim=True)).sign() * design.n_rows**0.5
