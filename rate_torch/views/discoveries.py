"""The evidence for discoveries."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import NDArray

from rate_torch.views.bars import ABOVE, BELOW, bars_size, label_rows
from rate_torch.views.figures import new_axes

#: Bars end here, so that one overwhelming p-value does not hide the differences that decide.
_MOST_EVIDENCE = 20


def plot_discoveries(
    sets: Sequence[Sequence[str]], p_values: NDArray[Any], n_found: int, fdr: float, ax: Axes | None = None
) -> Axes:
    """Draw −log₁₀ p for each set. The first ``n_found`` are the discoveries."""
    ax = ax or new_axes(bars_size(len(sets)))
    evidence = -np.log10(p_values.clip(min=10.0**-_MOST_EVIDENCE))
    ax.barh(range(len(sets)), evidence, color=[ABOVE if i < n_found else BELOW for i in range(len(sets))])
    label_rows(ax, [f"{names[0]} or {len(names) - 1} more" if len(names) > 1 else names[0] for names in sets])
    keys = {f"Discovered, at FDR {fdr:g}": Patch(color=ABOVE), "Not discovered": Patch(color=BELOW)}
    ax.legend(list(keys.values()), list(keys), loc="lower right", frameon=False, fontsize=8)
    ax.set_xlabel(f"−log₁₀ p, up to {_MOST_EVIDENCE}")
    ax.set_title("Evidence on held-out rows", loc="left")
    return ax
