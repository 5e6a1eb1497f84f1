"""A value of each marker along the genome."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from rate_torch.views.bars import ABOVE, BELOW, mark_threshold
from rate_torch.views.figures import AS_TEXT, new_axes
from rate_torch.views.text import printable

MANHATTAN_SIZE = (7.0, 2.8)

#: As shares of the genome: the gap between chromosomes, and the shortest that gets a label.
_GAP, _LABELLED = 1 / 200, 1 / 80


def plot_manhattan(
    table: pd.DataFrame, threshold: float | None, ax: Axes | None = None, column: str = "rate", label: str = "RATE"
) -> Axes:
    """Draw a column by ``chromosome`` and ``position``, and name the highest ``feature``.

    The index gives the order of the file.
    """
    table = table.dropna(subset=["chromosome", column]).astype({"chromosome": str}).sort_index()
    if table.empty:
        raise ValueError("No feature has a chromosome. Index the positions by the names of the features.")
    ax = ax or new_axes(MANHATTAN_SIZE)
    chromosomes = dict(sorted(table.groupby("chromosome")["position"], key=lambda item: _natural(str(item[0]))))
    spacing = sum(np.nan_to_num(own.max() - own.min()) for own in chromosomes.values()) / len(table) or 1.0
    along = {name: places(own, spacing) for name, own in chromosomes.items()}
    length = sum(np.ptp(own) + spacing for own in along.values())
    best: Any = table[column].idxmax()
    start = 0.0
    ticks = {}
    for i, (name, own) in enumerate(along.items()):
        x = own - own.min() + start
        ax.plot(x, table[column][x.index], ".", color=(ABOVE, BELOW)[i % 2], markersize=4, rasterized=True)
        if best in x.index:
            side = "left" if x[best] < length / 2 else "right"
            text = printable(table["feature"][best], 30)
            offset = {"xytext": (5 if side == "left" else -5, 0), "textcoords": "offset points", **AS_TEXT}
            ax.annotate(text, (x[best], table[column][best]), ha=side, va="center", size=8, **offset)
        if np.ptp(x) + spacing > _LABELLED * length:
            ticks[(start + x.max()) / 2] = printable(str(name).removeprefix("chr"), 8)
        start = x.max() + spacing + _GAP * length
    if threshold is not None:
        mark_threshold(ax.axhline, threshold)
    ax.set_xticks(list(ticks), list(ticks.values()), size=7, **AS_TEXT)
    ax.set(xlabel="Chromosome", ylabel=label, ylim=(0, None), xmargin=0.01)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def places(positions: pd.Series, spacing: float = 1.0) -> pd.Series:
    """Put the markers that have no position between their neighbours or, if none has one, evenly apart."""
    if positions.nunique() < 2:
        return pd.Series(np.arange(len(positions)) * spacing, positions.index)
    return positions.astype(float).interpolate(limit_direction="both")


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
