"""Variable importance for Bayesian models, by RATE (Crawford, Flaxman, Runcie and West 2019)."""

import lazy_loader

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without torch. __init__.pyi lists them.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("callbacks", "core", "data", "models", "posteriors")]
