"""What the two real studies share: the scan beside RATE along the genome, and the variance components."""

import numpy as np
import pandas as pd

from rate_torch.models import variance_components


def chromosome_middles(places):
    """Return where each chromosome's label goes, on an axis that counts the markers."""
    return pd.Series(range(len(places))).groupby(places["chromosome"].to_numpy(), sort=False).mean()


def plot_genome(run, name, title, places, results, scan):
    """Draw each result, and under them the scan. Its blue markers are those that the first result selects."""
    with run.figure(name, title, len(results) + 1, panel=(8.5, 2.1)) as axes:
        *above, last = axes[:, 0]
        for ax, (method, result) in zip(above, results.items(), strict=True):
            result.plot_manhattan(places, ax=ax).set(xlabel="", ylabel=method)
        selected, index = next(iter(results.values())).selected.numpy(), np.arange(len(places))
        last.plot(index[~selected], scan.scores.numpy()[~selected], ".", color="C1", markersize=4)
        last.plot(
            index[selected], scan.scores.numpy()[selected], ".", color="C0", markersize=4, label="paper's RATE > 1/p"
        )
        last.axhline(-np.log10(scan.threshold), color="C3", linestyle="--", linewidth=1, label="Bonferroni")
        middles = chromosome_middles(places)
        last.set_xticks(middles, middles.index, size=7)
        last.set(xlabel="Chromosome", ylabel="Scan, −log₁₀ p", ylim=(0, None))
        last.spines[["top", "right"]].set_visible(False)
        last.legend(fontsize=8)


def variance_table(X, traits, published):
    """The published shares are |pve| / Σ|pve|. ``share`` is this package's, which allows no negative component."""
    tables = {}
    for trait, shares in published.iterrows():
        table = variance_components(X, traits[trait]).to_frame().set_index("component")
        sizes = table["pve"].abs()
        tables[trait] = pd.DataFrame({"published": shares, "|pve| / Σ|pve|": sizes / sizes.sum()}).join(table)
    return pd.concat(tables, names=["trait", "component"])
