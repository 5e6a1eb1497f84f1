"""What every study needs: its size, and somewhere to put tables and figures."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track

from examples.reproduce.published import means


@dataclass(frozen=True)
class Run:
    folder: Path
    quick: bool
    replicates: int | None

    def seeds(self, usual):
        """Yield one seed for each replicate, behind a progress bar."""
        count, console = self.replicates or (1 if self.quick else usual), Console(stderr=True)
        return track(range(count), f"{count} replicates", console=console, disable=not console.is_terminal)

    def table(self, name, table, *, show=True):
        table.to_csv(self.folder / f"{name}.csv", float_format="%.6g")
        if show:
            print(f"\n{name}\n{table.to_string(float_format=three_digits, na_rep='')}", flush=True)

    @contextmanager
    def figure(self, name, title, rows=1, columns=1, *, panel=(4.0, 3.0), **sharing):
        """Yield a grid of axes, and save the figure afterwards."""
        figure = Figure((columns * panel[0], rows * panel[1] + 0.4), layout="constrained")
        figure.suptitle(title)
        yield figure.subplots(rows, columns, squeeze=False, **sharing)
        figure.savefig(self.folder / f"{name}.png", dpi=100)


def three_digits(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def summary(rows, keys):
    """Return the mean over replicates of each figure, with its sd in the column ``sd``."""
    long = pd.DataFrame(rows).melt(keys, var_name="figure")
    return long.groupby([*keys, "figure"], sort=False)["value"].agg(mean="mean", sd="std", replicates="count")


def beside(ours, published, by):
    """Spread a summary over the level ``by``, as "mean (sd)", with the published columns to its right."""
    cells = ours["mean"].map("{:.3f}".format) + ours["sd"].map(" ({:.3f})".format).where(ours["sd"].notna(), "")
    table = cells.unstack(by)[ours.index.unique(by)].reindex(published.index)
    return table.join(published.add_prefix("published ")).assign(replicates=ours["replicates"].max())


def selection_rates(selected, truth):
    """Return the true positive rate and the false discovery rate of a selection."""
    false = selected[~truth].sum() / selected.sum().clamp(min=1)
    return {"TPR": selected[truth].double().mean().item(), "FDR": false.item()}


def plot_beside(ax, table, labels):
    """Draw each column of a table from :func:`beside` as dots, ours filled and the published ones hollow."""
    table = table.drop(columns="replicates")
    methods = list(dict.fromkeys(name.removeprefix("published ") for name in table))
    for name in table:
        i = methods.index(name.removeprefix("published "))
        places = [row + 0.6 * ((i + 0.5) / len(methods) - 0.5) for row in range(len(table))]
        style = {"fillstyle": "none", "markersize": 9} if name.startswith("published") else {"markersize": 5}
        ax.plot(places, means(table[name]), "o", color=f"C{i}", label=name, **style)
    ax.set_xticks(range(len(table)), labels)
