"""Importance over the epochs of a training run."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from rate_torch.views.bars import mark_threshold
from rate_torch.views.figures import AS_TEXT, new_axes
from rate_torch.views.text import distinct_labels


def plot_history(
    epochs: Sequence[int], rates: NDArray[Any], names: Sequence[str], threshold: float | None, ax: Axes | None = None
) -> Axes:
    """Draw one line for each column of ``rates``, which has a row for each epoch."""
    ax = ax or new_axes((7.5, 4.0))
    lines = ax.plot(epochs, rates, marker="o", markersize=3)
    labels = distinct_labels(names, 48)
    if threshold is not None:
        lines.append(mark_threshold(ax.axhline, threshold))
        labels.append(str(lines[-1].get_label()))
    legend = ax.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in legend.get_texts():
        text.set(**AS_TEXT)
    ax.set(xlabel="Epochs trained", ylabel="RATE", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_title("Feature importance during training", loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
