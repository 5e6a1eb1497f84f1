"""RATE along the genome."""

import re

import pandas as pd
from matplotlib.axes import Axes

from rate_torch.views.bars import ABOVE, BELOW, mark_threshold
from rate_torch.views.figures import AS_TEXT, new_axes
from rate_torch.views.text import printable

MANHATTAN_SIZE = (7.0, 3.2)


def plot_manhattan(table: pd.DataFrame, threshold: float | None, ax: Axes | None = None) -> Axes:
    """Draw ``rate`` by ``chromosome``, in the order of ``position``, for a table that is sorted best first.

    Markers are evenly spaced, so that those with no position can stand where the file has them.
    """
    table = table.dropna(subset="chromosome").astype({"chromosome": str})
    if table.empty:
        raise ValueError("No feature has a chromosome. Index the positions by the names of the features.")
    ax = ax or new_axes(MANHATTAN_SIZE)
    start = 0.0
    ticks = {}
    chromosomes = sorted(table.groupby("chromosome"), key=lambda item: _natural(str(item[0])))
    for i, (name, markers) in enumerate(chromosomes):
        markers = markers.sort_index()
        markers = markers.assign(position=markers["position"].ffill().bfill()).sort_values("position", kind="stable")
        places = pd.Series(range(len(markers)), markers.index) + start
        ax.plot(places, markers["rate"], ".", color=(ABOVE, BELOW)[i % 2], markersize=4, rasterized=True)
        if table.index[0] in markers.index:
            side = "left" if start < len(table) / 2 else "right"
            peak = places[table.index[0]], table["rate"].iloc[0]
            ax.annotate(f" {printable(table['feature'].iloc[0], 30)} ", peak, ha=side, va="center", size=8, **AS_TEXT)
        if len(markers) > len(table) / 60:
            ticks[start + len(markers) / 2] = printable(str(name).removeprefix("chr"), 8)
        start += len(markers) + len(table) / 200
    if threshold is not None:
        mark_threshold(ax.axhline, threshold)
    ax.set_xticks(list(ticks), list(ticks.values()), size=7, **AS_TEXT)
    ax.set(xlabel="Chromosome", ylabel="RATE", ylim=(0, None))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
