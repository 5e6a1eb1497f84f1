"""Variable importance for Bayesian models, by RATE (Crawford, Flaxman, Runcie and West 2019)."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rate_torch import core as core
    from rate_torch import data as data
    from rate_torch import models as models
    from rate_torch import posteriors as posteriors
    from rate_torch.api import draw, explain, rate, rate_orders
    from rate_torch.result import RateResult

__version__ = "0.1.0"
__all__ = ["RateResult", "draw", "explain", "rate", "rate_orders"]

_SUBPACKAGES = ("callbacks", "core", "data", "models", "posteriors")


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without torch."""
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in __all__:
        return getattr(importlib.import_module(f"{__name__}.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
