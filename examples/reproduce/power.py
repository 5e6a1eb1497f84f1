"""Figures S8 and S9: power to find 30 causal markers.

The paper used chromosome 22 of the WTCCC's controls, which is restricted. Mice stand in: 1,000 of them at their first
2,000 markers, which keeps the paper's two markers to a row. The preprint's AUCs, on independent markers, are
repeated too. The paper's method runs at full rank, because that is what gives those AUCs.
"""

import itertools

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score, roc_curve

from examples import real_data
from examples.reproduce.methods import both_rates
from examples.reproduce.published import PREPRINT_AUC
from examples.reproduce.run import beside, selection_rates, summary
from rate_torch.data import simulate_genotypes, simulate_trait
from rate_torch.linalg.design import standardised
from rate_torch.models import ElasticNet, Lasso, Scan, SpikeAndSlab

RHOS, SCENARIOS = (0.5, 1.0), ("I", "II", "III")
FALSE_RATES = np.linspace(0, 1, 201)


def compare(X, trait, *, penalised, quick):
    """Yield each method's ROC curve and, if it has a rule for selecting, that selection's rates."""
    slab, scan = SpikeAndSlab(n_iterations=100 if quick else 2000).fit(X, trait.y), Scan().fit(X, trait.y)
    found = {name: (result.rate, result.selected) for name, result in both_rates(X, trait.y, rank=None).items()}
    found |= {"spike and slab": (slab.pip, slab.pip > 0.5), "scan": (scan.scores, scan.significant)}
    for name, model in ({"lasso": Lasso(), "elastic net": ElasticNet()} if penalised else {}).items():
        found[name] = model.fit(X, trait.y).scores, None
    for name, (scores, selected) in found.items():
        rates = {} if selected is None else selection_rates(selected, trait.causal)
        curve = np.interp(FALSE_RATES, *roc_curve(trait.causal, scores)[:2])
        yield {"method": name, "AUC": roc_auc_score(trait.causal, scores), **rates, "curve": curve}


def plot_curves(run, rows):
    with run.figure("figure_s8", "Figure S8: power, with the top 10 PCs in the trait", 1, 2, panel=(5, 4.4)) as [axes]:
        for ax, (rho, case) in zip(axes, rows[rows["scenario"] == "III"].groupby("ρ"), strict=True):
            for name, runs in case.groupby("method", sort=False):
                ax.plot(FALSE_RATES, np.mean(list(runs["curve"]), 0), label=f"{name}: AUC {runs['AUC'].mean():.2f}")
            ax.set(title=f"ρ = {rho:g}", xlabel="False positive rate", ylabel="True positive rate")
            ax.legend(loc="lower right")


def plot_selections(run, rows):
    title = "Figure S9: selecting by RATE > 1/p, by probability > 0.5, and by Bonferroni's threshold"
    with run.figure("figure_s9", title, 2, 2, panel=(5, 2.8), sharey="row") as axes:
        for ax, (figure, rho) in zip(axes.flat, itertools.product(("TPR", "FDR"), RHOS), strict=True):
            table = rows[rows["ρ"] == rho].pivot_table(figure, "scenario", "method", sort=False)
            table.plot.bar(ax=ax, rot=0, legend=False, title=f"ρ = {rho:g}", ylabel=figure)
        axes[0, 1].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def main(run):
    genotypes, on_mice, independent = real_data.mouse_autosomes()[0], [], []
    mice, markers, simulated = (150, 120, (150, 120)) if run.quick else (1000, 2000, (500, 2500))
    for seed in run.seeds(15):
        chosen = torch.randperm(len(genotypes), generator=torch.Generator().manual_seed(seed))[:mice]
        X, Z = standardised(genotypes[chosen, :markers]), standardised(simulate_genotypes(*simulated, seed=seed))
        for rho, scenario in itertools.product(RHOS, SCENARIOS):
            trait = simulate_trait(X, 0.3, rho, scenario, seed=seed)
            found = compare(X, trait, penalised=scenario == "III", quick=run.quick)
            on_mice += [{"scenario": scenario, "ρ": rho, **row} for row in found]
        for rho in RHOS:
            found = compare(Z, simulate_trait(Z, 0.3, rho, seed=seed), penalised=True, quick=run.quick)
            independent += [{"ρ": rho, "method": row["method"], "AUC": row["AUC"]} for row in found]
    rows = pd.DataFrame(on_mice)
    table = rows.groupby(["scenario", "ρ", "method"], sort=False)[["AUC", "TPR", "FDR"]].mean()
    run.table("figures_s8_and_s9", table.assign(replicates=seed + 1))
    aucs = summary(independent, ["ρ", "method"]).droplevel("figure")
    run.table("preprint_auc", beside(aucs, PREPRINT_AUC, "method"))
    plot_curves(run, rows)
    plot_selections(run, rows)
