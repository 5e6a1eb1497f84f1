"""Refusing arguments that cannot be used, with the cause and the remedy."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from torch import Tensor


def require_finite(values: Tensor, name: str, remedy: str) -> None:
    """Raise an error that locates the first NaN or infinity."""
    if not values.is_floating_point() or values.sum().isfinite():  # the sum needs no mask of the same size
        return
    bad = ~values.isfinite()
    if bad.any():
        first = bad.nonzero()[0].tolist()
        kind = "NaN" if values[tuple(first)].isnan() else "infinite"
        raise ValueError(
            f"{name} must be finite, but {int(bad.sum())} of its values are NaN or infinite "
            f"(the first, at index {first}, is {kind}). {remedy}"
        )


def require_count(name: str, value: Any, minimum: int = 1) -> None:
    """Refuse an option that is neither None nor a whole number of at least ``minimum``."""
    if value is not None and (not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum):
        raise ValueError(f"{name} must be a whole number, at least {minimum}, but is {value!r}.")


def require_positive(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < float("inf"):
        raise ValueError(f"{name} must be a positive number or None, but is {value}.")


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level is the interval's probability and must lie between 0 and 1, but is {level}.")


def require_fdr(fdr: float) -> None:
    if not 0 < fdr < 1:
        raise ValueError(f"fdr is the share of false discoveries to allow, such as 0.1, but is {fdr}.")


def require_same_columns(given: Sequence[str] | None, fitted: Sequence[str] | None) -> None:
    if given is not None and fitted is not None and list(given) != list(fitted):
        raise ValueError(
            "The columns of X differ from those that the model was fitted to, or are in another order. "
            f"Pass them as in training: {list(fitted)[:8]}."
        )


def require_error_rate(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level is the family-wise error rate and must lie between 0 and 1, but is {level}.")
