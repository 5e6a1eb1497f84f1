"""Effect sizes with their intervals."""

import pandas as pd
from matplotlib.axes import Axes

from rate_torch.views.bars import ABOVE, BELOW, bars_size, label_rows
from rate_torch.views.figures import new_axes


def plot_effects(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw ``effect``, ``lower`` and ``upper`` for each ``column``, times its ``column_sd`` so that they compare."""
    ax = ax or new_axes(bars_size(len(table)))
    effect, lower, upper = (table[name] * table["column_sd"] for name in ("effect", "lower", "upper"))
    ax.axvline(0, color=BELOW, linewidth=1)
    ax.hlines(range(len(table)), lower, upper, color=ABOVE)
    ax.plot(effect, range(len(table)), "o", color=ABOVE, markersize=4)
    label_rows(ax, table["column"])
    ax.set_xlabel("Change in f per sd, with 95% interval")
    ax.set_title("Linear effects", loc="left")
    return ax
