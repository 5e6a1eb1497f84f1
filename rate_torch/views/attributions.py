"""Shapley values: over rows, for one row, and over an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from numpy.typing import NDArray
from scipy import stats

from rate_torch.views.bars import BELOW, DOT, bars_size, label_rows
from rate_torch.views.figures import new_axes
from rate_torch.views.image import IMAGE_SIZE
from rate_torch.views.text import VISIBLE, printable

_RAISES, _LOWERS = "#e0795a", "#6fa3dc"

#: Points are stacked within this many bins across a beeswarm.
_BINS = 80


def plot_beeswarm(names: Sequence[str], values: NDArray[Any], numbers: NDArray[Any], ax: Axes | None = None) -> Axes:
    """Draw values (rows, features), coloured by the rank of the feature's own number, or grey if that is NaN."""
    ax = ax or new_axes(bars_size(len(names) + 1))
    colours = colormaps["coolwarm"].with_extremes(bad=BELOW)
    bins = np.digitize(values, np.linspace(values.min(), values.max(), _BINS))
    for j in range(len(names)):
        turns = stats.rankdata(bins[:, j], "ordinal") - stats.rankdata(bins[:, j], "min")
        offsets = np.ceil(turns / 2) * np.where(turns % 2, 1, -1)
        heights = j + offsets * min(0.1, 0.38 / max(np.abs(offsets).max(), 1))
        shades = colours((stats.rankdata(numbers[:, j]) - 0.5) / len(values))
        ax.scatter(values[:, j], heights, s=12, c=shades, edgecolors=DOT, linewidths=0.15, rasterized=len(values) > 200)
    ax.axvline(0, color=BELOW, linewidth=1, zorder=0)
    label_rows(ax, names)
    bar = ax.figure.colorbar(ScalarMappable(cmap=colours), ax=ax, aspect=40, label="Value of the feature")
    bar.set_ticks([0, 1], labels=["low", "high"])
    ax.set_xlabel("Shapley value: change in f")
    ax.set_title("What drives each prediction", loc="left")
    return ax


def plot_row(
    labels: Sequence[tuple[str, str]],
    values: NDArray[Any],
    reach: NDArray[Any],
    base: float,
    prediction: float,
    ax: Axes | None = None,
) -> Axes:
    """Draw a bar for each feature, labelled by its name and value, and one for what the others add."""
    names = [f"{printable(name, 20)} = {printable(value, 14)}" if value else name for name, value in labels]
    ax = ax or new_axes(bars_size(len(names) + 1))
    ax.errorbar(values, range(len(names)), xerr=reach, fmt="none", color=DOT, linewidth=1.2)
    others = prediction - base - values.sum()
    if abs(others) > VISIBLE * np.abs(values).max(initial=0):
        names.append("all others")
        values = np.append(values, others)
    ax.barh(range(len(names)), values, color=[_RAISES if value > 0 else _LOWERS for value in values])
    ax.axvline(0, color=BELOW, linewidth=1)
    label_rows(ax, names)
    ax.set_xlabel("Change in f, with 95% interval")
    ax.set_title(f"f = {prediction:.4g}, from {base:.3g} on average", loc="right", fontsize="medium")
    return ax


def plot_signed_image(values: NDArray[Any], image: NDArray[Any], ax: Axes | None = None) -> Axes:
    ax = ax or new_axes(IMAGE_SIZE)
    ax.imshow(image.reshape(-1, *values.shape).mean(0), cmap="gray_r")
    limit = np.abs(values).max()
    shown = ax.imshow(values, cmap="coolwarm", vmin=-limit, vmax=limit, alpha=0.7)
    ax.figure.colorbar(shown, ax=ax, label="Shapley value per pixel")
    ax.set_axis_off()
    return ax
