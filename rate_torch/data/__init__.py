"""Genotypes: quality control, and the supplement's simulated traits."""

from rate_torch.data.quality import Cleaned, filter_maf, impute, principal_components, prune
from rate_torch.data.simulate import Trait, simulate_genotypes, simulate_trait

__all__ = [
    "Cleaned",
    "Trait",
    "filter_maf",
    "impute",
    "principal_components",
    "prune",
    "simulate_genotypes",
    "simulate_trait",
]
