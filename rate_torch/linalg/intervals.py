"""95% intervals."""

import torch
from torch import Tensor

Z95 = 1.96


def with_interval(values: Tensor, root_variance: Tensor) -> Tensor:
    """Return columns of the values and the ends of their intervals, which are symmetric in the square root."""
    reach = Z95 * root_variance.sqrt()
    lower = (values.sqrt() - reach).clamp(min=0).square()
    upper = (values.sqrt() + reach).square()
    return torch.stack([values, lower.minimum(values), upper.maximum(values)], 1)
