"""The mathematics of RATE: tensors in, tensors out, in float64 on the device of X."""

from rate_torch.core.steps import alpha, effect_size_analog, precision_factor

__all__ = ["alpha", "effect_size_analog", "precision_factor"]
