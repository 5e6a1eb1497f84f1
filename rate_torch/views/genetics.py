"""The plots of an association study: the QQ plot, a locus, and a trait by the genotypes of a pair."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from rate_torch.linalg.intervals import Z95
from rate_torch.views.bars import ABOVE, BELOW, DOT, LINE, mark_threshold
from rate_torch.views.figures import AS_TEXT
from rate_torch.views.manhattan import places
from rate_torch.views.text import printable

SMALL_SIZE = (4.2, 3.0)
LOG_P = "−log₁₀ p"

#: The QQ plot draws so many points, which thin out toward the large p-values.
_QQ_POINTS = 2000

#: A combination of genotypes needs so many samples for its mean to be drawn.
_FEWEST = 3


def inflation(scores: pd.Series) -> float:
    """Return λ, the median χ² over its value under the null."""
    return float(special.chdtri(1, 10 ** -scores.median()) / special.chdtri(1, 0.5))


def plot_qq(scores: pd.Series, *, ax: Axes) -> None:
    observed = np.sort(scores.to_numpy())[::-1]
    n = len(observed)
    ranks = np.unique(np.geomspace(1, n, _QQ_POINTS).round().astype(int))
    expected = -np.log10((ranks - 0.5) / n)
    lower, upper = (-np.log10(special.betaincinv(ranks, n + 1 - ranks, q)) for q in (0.975, 0.025))
    ax.fill_between(expected, lower, upper, color=BELOW, alpha=0.4, linewidth=0, rasterized=True)
    ax.plot([0, expected[0]], [0, expected[0]], color=LINE, linewidth=1)
    ax.plot(expected, observed[ranks - 1], ".", color=ABOVE, markersize=4, rasterized=True)
    ax.text(0.04, 0.95, f"λ = {inflation(scores):.2f}", transform=ax.transAxes, va="top")
    ax.set(xlabel=f"Expected {LOG_P}", ylabel=f"Observed {LOG_P}", xlim=(0, None), ylim=(0, None))
    ax.spines[["top", "right"]].set_visible(False)


def plot_region(markers: pd.DataFrame, threshold: float, unit: str, *, ax: Axes) -> None:
    """Draw ``score`` by ``position``, coloured by ``r2``. ``in_set`` and ``in_interval`` mark the locus."""
    x = places(markers["position"].reset_index(drop=True)).to_numpy()
    label = f"Position ({unit})" if markers["position"].nunique() > 1 else "Markers, in order"
    if label.endswith("(bp)") and x.max() > 1e6:
        x, label = x / 1e6, "Position (Mb)"
    inside = x[markers["in_interval"]]
    ax.axvspan(inside.min(), inside.max(), color=BELOW, alpha=0.2, linewidth=0)
    mark_threshold(ax.axhline, threshold)
    shown = markers.assign(x=x).sort_values("r2")
    dots = ax.scatter(shown["x"], shown["score"], 14, shown["r2"], cmap="viridis_r", vmin=0, vmax=1, rasterized=True)
    credible = shown[shown["in_set"]]
    ax.scatter(credible["x"], credible["score"], 60, facecolors="none", edgecolors=LINE, linewidths=1)
    ax.figure.colorbar(dots, ax=ax, label="r² with the lead", aspect=30, ticks=[0, 0.5, 1])
    ax.set(xlabel=label, ylabel=LOG_P, ylim=(0, None))
    ax.locator_params(axis="x", nbins=5)
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.spines[["top", "right"]].set_visible(False)


def plot_genotypes(samples: pd.DataFrame, *, ax: Axes) -> None:
    """Draw the mean of the third column, with its 95% interval, by the doses in the first two."""
    first, second, trait = (printable(str(name), 40) for name in samples.columns)
    doses = [samples.iloc[:, j].round().astype(int).to_numpy() for j in (1, 0)]
    cells = samples.iloc[:, 2].groupby(doses).agg(["mean", "sem", "size"]).query(f"size >= {_FEWEST}")
    for i, (dose, own) in enumerate(cells.groupby(level=0)):
        x = own.index.get_level_values(1) + 0.03 * (i - 1)
        style: dict[str, Any] = {"color": (ABOVE, LINE, DOT, BELOW)[i % 4], "marker": "os^Dv"[i % 5], "markersize": 4}
        ax.errorbar(x, own["mean"], Z95 * own["sem"], label=str(dose), **style)
    legend = ax.legend(title=second, frameon=False, fontsize=8, title_fontsize=8)
    legend.get_title().set(**AS_TEXT)
    ax.set_xticks(np.unique(doses[1]))
    ax.set_xlabel(first, **AS_TEXT)
    ax.set_ylabel(trait, **AS_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
