"""Axes to draw on."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

#: Keeps a user's text from being read as mathematics.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_axes(size: tuple[float, float]) -> Axes:
    """Return axes in a pyplot figure, which a notebook or ``pyplot.show`` displays."""
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def file_axes(size: tuple[float, float]) -> tuple[Figure, Axes]:
    """Return a figure that is only for saving. Pyplot does not know of it, and no backend is chosen."""
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.add_subplot()
