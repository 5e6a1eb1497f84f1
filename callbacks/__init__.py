"""The Lightning callback. Import it as ``rate_torch.callbacks``."""

from .callback import RATECallback

__all__ = ["RATECallback"]
