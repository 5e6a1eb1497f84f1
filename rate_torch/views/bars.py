"""The bar plot of the ranking."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rate_torch.views.figures import AS_TEXT, new_axes
from rate_torch.views.text import Line, distinct_labels

ABOVE, BELOW, LINE = "#1f5fa8", "#a9b4c2", "#c2410c"
BAR, TOGETHER, DOT = "#8db7e6", "#f0c48a", "#12263f"

#: The most characters in a label.
_LABEL = 32


def bars_size(n_bars: int) -> tuple[float, float]:
    """Return a figure size, in inches, that gives every bar room for its label."""
    return 6.0, 1.4 + 0.27 * n_bars


def mark_threshold(draw_line: Callable[..., Line2D], threshold: float) -> Line2D:
    return draw_line(threshold, color=LINE, linestyle="--", linewidth=1, label="equal importance, 1/p")


def label_rows(ax: Axes, names: Collection[str]) -> None:
    """Name the rows of a plot from the top down."""
    ax.set_yticks(range(len(names)), distinct_labels(list(names), _LABEL + 6), **AS_TEXT)
    ax.locator_params(axis="x", nbins=5)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.spines[["top", "right"]].set_visible(False)


def plot_bars(lines: Sequence[Line], threshold: float | None, n_features: int, ax: Axes | None = None) -> Axes:
    """Draw each line's RATE as a bar, and any reliance as a dot with its interval."""
    ax = ax or new_axes(bars_size(len(lines)))
    places = range(len(lines))
    rates = [line.rate for line in lines]
    label_rows(ax, [line.label for line in lines])
    if all(line.reliance for line in lines):
        reliance, lower, upper = np.array([line.reliance for line in lines]).T
        ax.barh(places, rates, color=[TOGETHER if line.members else BAR for line in lines])
        errors = [reliance - lower, upper - reliance]
        dots = ax.errorbar(reliance, places, xerr=errors, fmt="o", color=DOT, markersize=3.5, linewidth=1.2)
        keys: dict[str, Any] = {"RATE": Patch(color=BAR), "Reliance, with 95% interval": dots}
        if any(line.members for line in lines):
            keys["Features that move together, as one"] = Patch(color=TOGETHER)
        ax.legend(list(keys.values()), list(keys), loc="lower right", frameon=False, fontsize=8)
        ax.set(xlabel="Share", xlim=(0, None))
    elif threshold is None:
        ax.barh(places, rates, color=ABOVE)
        ax.set_xlabel("RATE")
    else:
        ax.barh(places, rates, color=[ABOVE if rate > threshold else BELOW for rate in rates])
        mark_threshold(ax.axvline, threshold)
        ax.set_xlabel("RATE (dashed: equal importance, 1/p)")
    n_shown = sum(len(line.members) or 1 for line in lines)
    shown = f" (top {n_shown} of {n_features:,})" if n_shown < n_features else ""
    ax.set_title(f"Feature importance{shown}", loc="left")
    return ax
