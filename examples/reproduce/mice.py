"""Figures S17 and S18 and Table S6: body weight, CD8+ cells and HDL in heterogeneous stock mice.

The paper's body weight measurement is not public, and another stands in.
"""

import pandas as pd
import torch

from examples import real_data
from examples.reproduce.mapping import plot_genome, variance_table
from examples.reproduce.methods import both_rates
from examples.reproduce.published import TABLE_S6
from rate_torch.linalg.design import standardised
from rate_torch.models import Scan

#: The traits are corrected for sex, season and more, as in section 1.4. HDL is drawn in the main text.
FIGURES = {
    "body_weight_adj": ("figure_s17", "Figure S17: body weight"),
    "cd8": ("figure_s18", "Figure S18: CD8+ cells"),
    "hdl_adj": ("hdl", "HDL"),
}


def main(run):
    (genotypes, places), traits = real_data.mouse_autosomes(), real_data.mouse_traits()
    if run.quick:
        genotypes, places, traits = genotypes[::4, ::10], places[::10], traits[::4]
    leaders = {}
    for trait, (name, title) in FIGURES.items():
        known = traits[trait].notna().to_numpy()
        X, y = standardised(genotypes[torch.tensor(known)]), traits[trait][known]
        results, scan = both_rates(X, y, names=places.index), Scan().fit(X, y)
        plot_genome(run, name, title, places, results, scan)
        for method, scores in ({name: r.rate for name, r in results.items()} | {"scan": scan.scores}).items():
            top = places.iloc[scores.topk(10).indices.numpy()]
            leaders[trait, method] = {
                "top marker": top.index[0],
                "chromosome": top["chromosome"].iloc[0],
                "Mb": top["position"].iloc[0] / 1e6,
                "chromosomes of the top 10": " ".join(top["chromosome"]),
            }
    run.table("figures_s17_and_s18", pd.DataFrame.from_dict(leaders, orient="index").rename_axis(["trait", "method"]))
    run.table("table_s6", variance_table(genotypes, traits, TABLE_S6))
