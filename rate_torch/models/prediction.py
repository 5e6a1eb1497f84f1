"""What the models' ``predict_interval`` methods return."""

from typing import NamedTuple

import torch
from torch import Tensor


class Prediction(NamedTuple):
    """The posterior mean at each row, with the ends of a central interval."""

    mean: Tensor
    lower: Tensor
    upper: Tensor


def mixture_interval(f: Tensor, noise_sd: Tensor, level: float) -> Prediction:
    """Return the mean and quantiles of the equal mixture of N(f_t, noise_sd_t²), for f of shape (T, n)."""
    mean = f.mean(0)
    f = f - mean
    tails = f.new_tensor([[1 - level], [1 + level]]) / 2
    low, high = (f + noise_sd * torch.special.ndtri(tails)[:, None]).aminmax(dim=1)
    for _ in range(14):
        middle = (low + high) / 2
        below = torch.special.ndtr((middle[:, None] - f) / noise_sd).mean(1) < tails
        low = torch.where(below, middle, low)
        high = torch.where(below, high, middle)
    return Prediction(mean, *(mean + (low + high) / 2))
