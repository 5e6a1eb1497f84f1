"""What the models' ``predict_interval`` methods return."""

from typing import NamedTuple

from torch import Tensor


class Prediction(NamedTuple):
    """The posterior mean at each row, with the ends of a central interval."""

    mean: Tensor
    lower: Tensor
    upper: Tensor


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level is the interval's probability and must lie between 0 and 1, but is {level}.")
