"""The heat map of pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from rate_torch.views.bars import DOT
from rate_torch.views.figures import AS_TEXT, new_axes
from rate_torch.views.text import distinct_labels

PAIRS_SIZE = (5.5, 4.2)


def plot_pairs(names: Sequence[str], strengths: NDArray[Any], ax: Axes | None = None) -> Axes:
    """Draw the lower triangle of a matrix of shares, in percent. A pair that was not measured is NaN."""
    ax = ax or new_axes(PAIRS_SIZE)
    percents = 100 * strengths[1:, :-1]
    top = max(np.nanmax(percents, initial=0), 1)
    ax.pcolormesh(percents, cmap="Blues", vmin=0, vmax=top, edgecolors="white")
    for i, j in np.argwhere(percents >= 0.05):
        colour = "white" if percents[i, j] > 0.6 * top else DOT
        ax.text(j + 0.5, i + 0.5, f"{percents[i, j]:.1f}", ha="center", va="center", color=colour, fontsize=8)
    labels = distinct_labels(names, 22)
    places = np.arange(len(percents)) + 0.5
    ax.set_xticks(places, labels[:-1], rotation=40, ha="right", rotation_mode="anchor", **AS_TEXT)
    ax.set_yticks(places, labels[1:], **AS_TEXT)
    ax.set_ylim(len(percents), 0)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_title("Pairs: % of the variance of f", loc="left")
    return ax
