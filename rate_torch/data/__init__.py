"""Quality control of genotypes, and simulated data with its truth."""

from rate_torch.data.networks import Network, Regression, simulate_network, simulate_regression
from rate_torch.data.quality import Cleaned, filter_maf, impute, principal_components, prune
from rate_torch.data.simulate import Trait, simulate_genotypes, simulate_trait

__all__ = [
    "Cleaned",
    "Network",
    "Regression",
    "Trait",
    "filter_maf",
    "impute",
    "principal_components",
    "prune",
    "simulate_genotypes",
    "simulate_network",
    "simulate_regression",
    "simulate_trait",
]
