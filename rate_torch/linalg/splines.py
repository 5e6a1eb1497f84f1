"""B-splines."""

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor


def b_splines(x: Tensor, knots: Tensor, *, derivative: int = 0) -> Tensor:
    """Evaluate the len(knots) − 4 cubic B-splines along a new last axis. x is clamped to the range that they span."""
    splines = BSpline.construct_fast(knots.cpu().numpy(), np.eye(len(knots) - 4), 3)
    inside = x.clamp(knots[3], knots[-4]).cpu().numpy()
    return torch.from_numpy(splines(inside, derivative)).to(x.device)


def hats(ranks: Tensor, n_knots: int) -> Tensor:
    """Evaluate the linear B-splines on evenly spaced knots from 0 to 1, along a new last axis."""
    knots = torch.arange(n_knots, device=ranks.device)
    return (1 - ((n_knots - 1) * ranks[..., None] - knots).abs()).clamp(min=0)
