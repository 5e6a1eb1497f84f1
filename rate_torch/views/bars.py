"""The bar plot of the ranking."""

from collections.abc import Callable

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from rate_torch.views.figures import AS_TEXT, new_axes
from rate_torch.views.text import printable

ABOVE, BELOW, LINE = "#1f5fa8", "#a9b4c2", "#c2410c"


def bars_size(n_bars: int) -> tuple[float, float]:
    """Return a figure size, in inches, that gives every bar room for its label."""
    return 6.0, 1.4 + 0.27 * n_bars


def mark_threshold(draw_line: Callable[..., Line2D], threshold: float) -> Line2D:
    return draw_line(threshold, color=LINE, linestyle="--", linewidth=1, label="equal importance, 1/p")


def label_rows(ax: Axes, names: pd.Series) -> None:
    """Name the rows of a plot from the top down."""
    ax.set_yticks(range(len(names)), [printable(name, 32) for name in names], **AS_TEXT)
    ax.locator_params(axis="x", nbins=5)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.spines[["top", "right"]].set_visible(False)


def plot_bars(table: pd.DataFrame, threshold: float, n_features: int, ax: Axes | None = None) -> Axes:
    """Draw the columns ``feature``, ``rate`` and ``selected`` of a table that is sorted best first."""
    ax = ax or new_axes(bars_size(len(table)))
    places = range(len(table))
    ax.barh(places, table["rate"], color=[ABOVE if selected else BELOW for selected in table["selected"]])
    label_rows(ax, table["feature"])
    mark_threshold(ax.axvline, threshold)
    ax.set_xlabel("RATE (dashed: equal importance, 1/p)")
    shown = f" (top {len(table)} of {n_features:,})" if len(table) < n_features else ""
    ax.set_title(f"Feature importance{shown}", loc="left")
    return ax
