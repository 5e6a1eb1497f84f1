"""Figures S10 to S16 and Tables S3 and S4: six glucosinolates in 403 lines of Arabidopsis."""

import numpy as np
import pandas as pd
import torch
from matplotlib import colormaps

from examples import real_data
from examples.reproduce.mapping import chromosome_middles, plot_genome, variance_table
from examples.reproduce.methods import DEFAULT, PAPER, both_rates
from examples.reproduce.published import TABLE_S4
from rate_torch.linalg.design import standardised
from rate_torch.models import ElasticNet, Lasso, Scan, SpikeAndSlab

#: MO4I3M is drawn in the main text.
FIGURES = {"Allyl": "S10", "I3M": "S11", "MO4I3M": None, "MSO4": "S12", "MT8": "S13", "OHP3": "S14"}
PUBLISHED_COLUMNS = {
    PAPER: "rate",
    DEFAULT: "rate",
    "scan": "scanone_neglog10p",
    "spike and slab": "pip",
    "lasso": "lasso",
    "elastic net": "elastic_net",
}


def plot_correlations(run, figure, title, columns, ticks):
    correlations = columns.corr().where(np.tri(columns.shape[1], dtype=bool))
    with run.figure(f"figure_{figure.lower()}", f"Figure {figure}: {title}", panel=(6, 5)) as [[ax]]:
        image = ax.imshow(correlations, vmin=-1, vmax=1, cmap=colormaps["RdBu"].resampled(10), interpolation="nearest")
        ax.set_xticks(ticks, ticks.index)
        ax.set_yticks(ticks, ticks.index)
        ax.figure.colorbar(image, label="Correlation")


def main(run):
    genotypes, traits, places = real_data.arabidopsis()
    published = pd.read_csv(real_data.folder("arabidopsis_bay_sha") / "published_rate.csv", index_col=[0, 1])
    X, tables, agreement = standardised(torch.tensor(genotypes.to_numpy())), {}, {}
    slower = {} if run.quick else {"spike and slab": SpikeAndSlab(), "lasso": Lasso(), "elastic net": ElasticNet()}
    for trait, figure in FIGURES.items():
        y, theirs = traits[trait], published.loc[trait].loc[places.index]
        results, scan = both_rates(X, y, names=places.index), Scan().fit(X, y)
        scores = {name: result.rate for name, result in results.items()} | {"scan": scan.scores}
        scores |= {name: method.fit(X, y).scores for name, method in slower.items()}
        ours = pd.DataFrame({name: values.numpy() for name, values in scores.items()}, places.index)
        tables[trait] = places.join(ours).join(theirs.drop(columns="chr").add_prefix("published "))
        for name, values in ours.items():
            reference = theirs[PUBLISHED_COLUMNS[name]].abs()
            agreement[trait, name] = {
                "Spearman": values.corr(reference, method="spearman") if reference.any() and values.any() else None,
                "top chromosome": places["chromosome"][values.idxmax()],
                "published top chromosome": places["chromosome"][reference.idxmax()],
            }
        name, title = (f"figure_{figure.lower()}", f"Figure {figure}: {trait}") if figure else (trait.lower(), trait)
        plot_genome(run, name, title, places, results, scan)
    run.table("table_s3", pd.concat(tables, names=["trait"]), show=False)
    run.table("table_s3_agreement", pd.DataFrame.from_dict(agreement, orient="index").rename_axis(["trait", "method"]))
    run.table("table_s4", variance_table(genotypes, traits, TABLE_S4))
    plot_correlations(run, "S15", "the markers, by chromosome", genotypes, chromosome_middles(places))
    plot_correlations(run, "S16", "the traits", traits[list(FIGURES)], pd.Series(range(len(FIGURES)), list(FIGURES)))
