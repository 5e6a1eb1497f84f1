"""Draws in ArviZ's data from PyMC, NumPyro or Stan, or in any xarray object with axes ``chain`` and ``draw``."""

import math
from typing import Any, Protocol

from numpy.typing import NDArray

#: Where f may be. PyMC puts its values at new rows in the later ones.
_GROUPS = ("posterior", "predictions", "posterior_predictive")


class InferenceData(Protocol):
    @property
    def posterior(self) -> Any: ...


def is_labelled(draws: Any) -> bool:
    return hasattr(draws, "dims") or hasattr(draws, "posterior")


def labelled_draws(data: Any, variable: str | None, n_rows: int) -> NDArray[Any]:
    """Return a variable with its chains joined, shape (T, n) or (T, n, C)."""
    array = data if hasattr(data, "dtype") else _variable(data, variable, n_rows)
    over_draws = [axis for axis in array.dims if axis in ("chain", "draw", "sample")]
    over_rows = _axes_of_rows(array, n_rows)
    if not over_draws or not over_rows:
        raise ValueError(
            f"{array.name!r} must have the axes chain and draw, and one with the {n_rows} rows of X, but has "
            f"{dict(array.sizes)}. Name the noise-free f at those rows with variable=."
        )
    values = array.transpose(*over_draws, over_rows[0], ...).to_numpy()
    return values.reshape(math.prod(values.shape[: len(over_draws)]), n_rows, -1)


def _axes_of_rows(array: Any, n_rows: int) -> list[str]:
    return [axis for axis, size in array.sizes.items() if size == n_rows and axis not in ("chain", "draw", "sample")]


def _variable(data: Any, name: str | None, n_rows: int) -> Any:
    groups = [getattr(data, group) for group in _GROUPS if hasattr(data, group)] or [data]
    named = [group[name] for group in groups if name in group.data_vars]
    if not named:
        fitting = [key for key, array in groups[0].data_vars.items() if _axes_of_rows(array, n_rows)]
        cause = "Say which variable is the noise-free f" if name is None else f"There is no variable {name!r}. Name one"
        raise ValueError(f"{cause} with variable=. Those with a value for each of the {n_rows} rows are {fitting}.")
    return next((array for array in named if _axes_of_rows(array, n_rows)), named[0])
