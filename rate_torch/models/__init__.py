"""Models to explain, and the statistical baselines."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rate_torch.models.bnn import BayesianMLP

__all__ = ["BayesianMLP"]

_HOMES = {"BayesianMLP": "bnn"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that only the network loads Lightning."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
