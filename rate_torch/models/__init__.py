"""Models to explain, and the statistical baselines."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rate_torch.models.bnn import BayesianMLP
    from rate_torch.models.gp import BKRR, GPRegression
    from rate_torch.models.linear import ElasticNet, Lasso, LeastSquares, LinearMethod
    from rate_torch.models.ndag import NDAG, NDAGRegression
    from rate_torch.models.scan import Scan
    from rate_torch.models.spike_slab import SpikeAndSlab
    from rate_torch.models.variance import VarianceComponents, variance_components

__all__ = [
    "BKRR",
    "NDAG",
    "BayesianMLP",
    "ElasticNet",
    "GPRegression",
    "Lasso",
    "LeastSquares",
    "LinearMethod",
    "NDAGRegression",
    "Scan",
    "SpikeAndSlab",
    "VarianceComponents",
    "variance_components",
]

_HOMES = {
    "bnn": ("BayesianMLP",),
    "gp": ("BKRR", "GPRegression"),
    "linear": ("ElasticNet", "Lasso", "LeastSquares", "LinearMethod"),
    "ndag": ("NDAG", "NDAGRegression"),
    "scan": ("Scan",),
    "spike_slab": ("SpikeAndSlab",),
    "variance": ("VarianceComponents", "variance_components"),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that only the network loads Lightning."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
