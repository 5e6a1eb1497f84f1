"""Effect curves with their bands."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from rate_torch.views.bars import BELOW, DOT
from rate_torch.views.figures import AS_TEXT, new_axes
from rate_torch.views.text import distinct_labels, printable

EFFECT_CURVE_SIZE = (4.0, 2.9)

_COLOURS = ("#1f5fa8", "#d9622b", "#1b8a5a", "#8e4fb0", "#b08900", "#5b6673")

#: The most levels, and the most curves, that get a label.
_LABELLED_LEVELS, _LABELLED_CURVES = 16, 10


def plot_curves(
    x: NDArray[Any],
    curves: Mapping[str, NDArray[Any]],
    rug: NDArray[Any],
    levels: Sequence[str],
    titles: tuple[str, str, str | None],
    ax: Axes | None = None,
) -> Axes:
    """Draw each curve's mean, lower and upper end. ``titles`` are those of the two axes and of the legend."""
    ax = ax or new_axes((5.5, 3.6))
    ax.axhline(0, color=BELOW, linewidth=0.8)
    as_points = bool(levels) or len(x) == 2
    handles: list[Any] = []
    for i, (mean, lower, upper) in enumerate(curves.values()):
        colour = _COLOURS[i % len(_COLOURS)]
        if as_points:
            places = np.arange(len(x)) + 0.5 * (i - (len(curves) - 1) / 2) / len(curves)
            handles.append(ax.errorbar(places, mean, [mean - lower, upper - mean], fmt="o", color=colour, markersize=4))
        else:
            ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)
            handles += ax.plot(x, mean, color=colour, linewidth=1.6)
    if as_points:
        _label_levels(ax, levels or [f"{value:g}" for value in x])
    else:
        ax.plot(
            np.unique(rug),
            np.full_like(np.unique(rug), 0.02),
            "|",
            color=DOT,
            alpha=0.4,
            transform=ax.get_xaxis_transform(),
        )
        ax.locator_params(axis="x", nbins=5)
    if 1 < len(curves) <= _LABELLED_CURVES:
        title = printable(titles[2] or "", 24)
        legend = ax.legend(handles, ["-"] * len(curves), title=title, frameon=False, fontsize=8, title_fontsize=8)
        for text, label in zip(legend.get_texts(), curves, strict=True):  # matplotlib 3.8 drops a label such as _a
            text.set_text(printable(label, 22))
        for text in (*legend.get_texts(), legend.get_title()):
            text.set(**AS_TEXT)
    ax.locator_params(axis="y", nbins=5)
    ax.set_xlabel(printable(titles[0], 40), **AS_TEXT)
    ax.set_ylabel(printable(titles[1], 30), **AS_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _label_levels(ax: Axes, levels: Sequence[str]) -> None:
    places = range(0, len(levels), math.ceil(len(levels) / _LABELLED_LEVELS))
    labels = distinct_labels([levels[i] for i in places], 16)
    is_crowded = len(labels) * max(map(len, labels)) > 32
    slant: dict[str, Any] = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor", "fontsize": 8} if is_crowded else {}
    )
    ax.set_xticks(places, labels, **AS_TEXT, **slant)
    ax.set_xlim(-0.6, len(levels) - 0.4)
