"""The simulated genotypes and traits of section 1.1 of the supplement."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from rate_torch._base.arrays import Array
from rate_torch.data.quality import principal_components
from rate_torch.linalg.design import design_of

_COMPONENTS = {"I": 0, "II": 5, "III": 10}
_STRUCTURE_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Trait:
    """A simulated trait with its truth.

    Attributes:
        y: The trait, which is the sum of the four ``parts``.
        group1: The columns of the first causal group.
        group2: Those of the second. Each interacts with every marker of the first.
        effect_size: The additive effect of each standardised marker, shape (p,).
        interaction_size: The effect of each product of standardised markers, shape (group 1, group 2).
        parts: The ``additive``, ``interaction``, ``structure`` and ``noise`` parts of y.
    """

    y: Tensor
    group1: Tensor
    group2: Tensor
    effect_size: Tensor
    interaction_size: Tensor
    parts: dict[str, Tensor]

    @property
    def causal(self) -> Tensor:
        """Whether each marker is in one of the causal groups, shape (p,)."""
        causal = torch.zeros_like(self.effect_size, dtype=torch.bool)
        return causal.index_fill_(0, torch.cat([self.group1, self.group2]), True)


def simulate_genotypes(n: int = 2000, p: int = 500, *, seed: int = 0) -> Tensor:
    """Simulate independent markers, with allele frequencies uniform on [0.05, 0.5].

    Returns:
        Allele counts in float64, shape (n, p).

    >>> simulate_genotypes(50, 4).unique().tolist()
    [0.0, 1.0, 2.0]
    """
    generator = torch.Generator().manual_seed(seed)
    frequency = 0.05 + 0.45 * torch.rand(p, generator=generator, dtype=torch.float32)
    alleles = (torch.rand(n, p, generator=generator, dtype=torch.float32) < frequency for _ in range(2))
    return next(alleles).double().add_(next(alleles))


def simulate_trait(
    X: Array,
    h2: float = 0.3,
    rho: float = 0.5,
    scenario: Literal["I", "II", "III"] = "I",
    *,
    group_sizes: tuple[int, int] = (5, 25),
    seed: int = 0,
) -> Trait:
    """Simulate y = Zω + Xβ + Wγ + ε on any genotypes. Each part is scaled to exactly its share of a variance of 1.

    Args:
        X: Genotypes (n, p) with no missing call. They are standardised.
        h2: The broad-sense heritability H².
        rho: The additive share of it. The rest is from products of the two causal groups.
        scenario: In II and III the top 5 and 10 principal components make up 30% of the variance.
        group_sizes: The number of markers in each causal group.
        seed: Seeds the causal markers, the effects and the noise.

    Returns:
        The trait, with its causal markers and their effects.

    >>> trait = simulate_trait(simulate_genotypes(200, 50), h2=0.6, rho=1.0)
    >>> int(trait.causal.sum()), round(trait.parts["additive"].var().item(), 6)
    (30, 0.6)
    """
    if scenario not in _COMPONENTS:
        raise ValueError(f"scenario must be 'I', 'II' or 'III', but is {scenario!r}.")
    structure_share = _STRUCTURE_SHARE if _COMPONENTS[scenario] else 0.0
    if not (0 <= h2 <= 1 - structure_share and 0 <= rho <= 1):
        raise ValueError(
            f"h2 must be from 0 to {1 - structure_share:g} and rho from 0 to 1, but they are {h2} and {rho}."
        )
    design = design_of(X)
    varying = design.scaling.varies.nonzero()[:, 0]
    if min(group_sizes) < 1 or sum(group_sizes) > len(varying):
        raise ValueError(
            f"group_sizes {group_sizes} must be positive, and X has only {len(varying)} markers that vary."
        )
    # Another stream than simulate_genotypes's, so that one seed can serve both.
    generator = torch.Generator().manual_seed(seed + 0x9E3779B9)

    def normal(*shape: int) -> Tensor:
        return torch.randn(*shape, generator=generator, dtype=torch.float64).to(varying.device)

    def scale(part: Tensor, variance: float) -> float:
        return max(variance, 0) ** 0.5 / (float(part.std()) or 1)

    causal = varying[normal(len(varying)).argsort()[: sum(group_sizes)]]
    markers = design.columns(causal)
    beta = normal(len(causal))
    gamma = normal(*group_sizes)
    noise = normal(design.n_rows)
    first, second = markers.split(list(group_sizes), 1)
    beta *= scale(markers @ beta, rho * h2)
    gamma *= scale((first @ gamma * second).sum(1), (1 - rho) * h2)
    k = _COMPONENTS[scenario]
    structure = principal_components(X, k) @ normal(k) if k else torch.zeros_like(noise)
    parts = {
        "additive": markers @ beta,
        "interaction": (first @ gamma * second).sum(1),
        "structure": structure * scale(structure, structure_share),
        "noise": noise * scale(noise, 1 - h2 - structure_share),
    }
    effect_size = beta.new_zeros(design.width).index_copy_(0, causal, beta)
    group1, group2 = causal.split(list(group_sizes))
    return Trait(torch.stack(list(parts.values())).sum(0), group1, group2, effect_size, gamma, parts)
