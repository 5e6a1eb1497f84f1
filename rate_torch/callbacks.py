"""Makes the checkout's top-level ``callbacks/`` folder importable as ``rate_torch.callbacks``.

An installed copy has the real package beside this file, and the package takes precedence.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callbacks import *  # noqa: F403
else:
    import importlib.util
    import sys
    from pathlib import Path

    _spec = importlib.util.spec_from_file_location(__name__, Path(__file__).parents[1] / "callbacks/__init__.py")
    sys.modules[__name__] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[__name__])
