"""Plots of a network: its graph, its inclusion probabilities and its curves."""

import math
from collections.abc import Sequence
from typing import Any

import networkx as nx
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from numpy.typing import NDArray

from rate_torch.views.bars import ABOVE, LINE
from rate_torch.views.figures import AS_TEXT, new_axes
from rate_torch.views.text import printable

NETWORK_SIZE, MATRIX_SIZE, CURVE_SIZE = (7.0, 7.0), (6.5, 5.6), (4.6, 3.4)

#: The most nodes that are drawn on a circle, and the most that get their names.
_CIRCLE, _NAMED = 24, 60
_STYLES: dict[str, dict[str, Any]] = {
    "linear": {"color": ABOVE, "linestyle": "-"},
    "nonlinear": {"color": LINE, "linestyle": (0, (4, 1.5))},
}


def plot_network(graph: "nx.DiGraph[str]", ax: Axes | None = None) -> Axes:
    """Draw a graph whose edges have ``pip`` and ``nonlinear``. A small one runs clockwise in its nodes' order."""
    ax = ax or new_axes(NETWORK_SIZE)
    small = len(graph) <= _CIRCLE
    if small:
        turn = 2 * math.pi / len(graph)
        places: Any = {node: (math.sin(turn * i), math.cos(turn * i)) for i, node in enumerate(graph)}
    else:
        places = nx.spring_layout(graph.edge_subgraph(graph.edges).to_undirected(), k=2 / len(graph) ** 0.5, seed=0)
    named = sorted(places, key=lambda node: -graph.degree[node])[: _NAMED if len(places) <= _NAMED else 15]
    boxes = {}
    for node, (x, y) in places.items():
        if node in named:
            box = {"boxstyle": "round,pad=0.3", "facecolor": "#f1f4f8", "edgecolor": "#8492a6"}
            label = ax.text(
                x, y, printable(node, 20), ha="center", va="center", size=10 if small else 7, bbox=box, **AS_TEXT
            )
            boxes[node] = label.get_bbox_patch()
        else:
            ax.plot(x, y, "o", color="#8492a6", markersize=3)
    for parent, child, edge in graph.edges(data=True):
        style = _STYLES["nonlinear" if edge["nonlinear"] > 0.5 else "linear"]
        ends: dict[str, Any] = {"patchA": boxes.get(parent), "patchB": boxes.get(child)}
        width = edge["pip"] * (1.6 if small else 0.8)
        arrow = FancyArrowPatch(
            places[parent],
            places[child],
            arrowstyle="-|>",
            mutation_scale=14 if small else 7,
            linewidth=width,
            zorder=2,
            **ends,
            **style,
        )
        ax.add_patch(arrow)
    handles = [Line2D([], [], label=label, **style) for label, style in _STYLES.items()]
    ax.legend(handles=handles, loc="lower right", frameon=False)
    ax.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.15), aspect="equal")
    ax.set_title(f"{graph.number_of_edges():,} selected edges among {len(graph):,} nodes", loc="left")
    ax.set_axis_off()
    return ax


def plot_probabilities(pip: NDArray[Any], names: Sequence[str], ax: Axes | None = None) -> Axes:
    """Draw inclusion probabilities [parent, child]. NaN marks an edge that was no candidate, and is grey."""
    ax = ax or new_axes(MATRIX_SIZE)
    image = ax.imshow(
        pip, vmin=0, vmax=1, cmap=colormaps["Blues"].with_extremes(bad="#dddddd"), interpolation="nearest"
    )
    if len(names) <= _NAMED:
        labels = [printable(name, 20) for name in names]
        size = 9 if len(names) <= _CIRCLE else 5
        ax.set_xticks(range(len(names)), labels, rotation=90, size=size, **AS_TEXT)
        ax.set_yticks(range(len(names)), labels, size=size, **AS_TEXT)
    ax.figure.colorbar(image, ax=ax, label="Inclusion probability", shrink=0.8)
    ax.set(xlabel="Child", ylabel="Parent")
    return ax


def plot_curve(
    curve: pd.DataFrame, observed: NDArray[Any], parent: str, child: str, pip: float, ax: Axes | None
) -> Axes:
    """Draw the columns ``x``, ``mean``, ``lower`` and ``upper``, with a tick at each observed x."""
    ax = ax or new_axes(CURVE_SIZE)
    ax.fill_between(curve["x"], curve["lower"], curve["upper"], color=ABOVE, alpha=0.2, linewidth=0)
    ax.plot(curve["x"], curve["mean"], color=ABOVE)
    ticks = observed[:: max(len(observed) // 500, 1)]
    ax.plot(ticks, [0.02] * len(ticks), "|", color="black", alpha=0.25, transform=ax.get_xaxis_transform())
    ax.set_xlabel(printable(parent), **AS_TEXT)
    ax.set_ylabel(f"Effect on {printable(child, 24)}", **AS_TEXT)
    ax.set_title(f"Inclusion probability {pip:.2f}, 95% band", loc="left", size=10)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
