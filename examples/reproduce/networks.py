"""Web Table 2: whole networks of 50 to 200 nodes, on the design of ``simulate_network``."""

import warnings

import torch
from sklearn.metrics import auc, roc_auc_score, roc_curve

from examples.reproduce.published import WEB_TABLE_2
from examples.reproduce.run import beside, plot_beside, selection_rates, summary
from rate_torch.data import simulate_network
from rate_torch.models import NDAG

METHODS = {"nMixDAG": ("nmixdag", "highest"), "default": ("default", "median")}


def partial_auc(truth, scores, limit=0.05):
    """Return the area under the ROC curve up to a false positive rate of ``limit``, over its largest value."""
    false, true, _ = roc_curve(truth, scores)
    kept = false <= limit
    return auc([*false[kept], limit], [*true[kept], true[kept][-1]]) / limit


def recovery(made, method, *, quick, **priors):
    """Fit one network, and return the figures of Web Table 2."""
    (prior, rule), lengths = METHODS[method], {"n_chains": 1, "n_scans": 4, "n_burn_in": 4} if quick else {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about single slow edges
        model = NDAG(prior, progress=False, **lengths, **priors).fit(made.data)
    selected, candidates = model.select(rule), torch.ones_like(made.edges).triu(1)
    return {
        "method": method,
        "AUC5%": partial_auc(made.edges[candidates], model.pip[candidates]),
        "AUC": roc_auc_score(made.edges[candidates], model.pip[candidates]),
        "TPR, linear": selected[made.edges & ~made.nonlinear].double().mean().item(),
        "TPR, nonlinear": selected[made.nonlinear].double().mean().item(),
        **selection_rates(selected, made.edges),
    }


def report(run, name, title, rows, published):
    """Write the table and figure for rows that hold the keys of a published table, and :func:`recovery`."""
    keys, figures = published.index.names, published.columns
    long = published.rename_axis(columns="figure").stack().to_frame("nMixDAG")
    table = beside(summary(rows, [*keys, "method"]), long, "method")
    run.table(name, table)
    labels = [", ".join(f"{value:g}" for value in case) for case in published.index.to_frame().to_numpy()]
    with run.figure(name, title, 2, 3, sharex=True) as axes:
        for ax, figure in zip(axes.flat, figures, strict=True):
            plot_beside(ax, table.xs(figure, level="figure"), labels)
            ax.set_title(figure)
            ax.tick_params("x", labelsize=7)
        axes[0, 2].legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
        axes[1, 1].set_xlabel(", ".join(keys))


def main(run):
    rows = [
        {"nodes": nodes, **recovery(simulate_network(nodes, seed=seed), method, quick=run.quick)}
        for seed in run.seeds(10)
        for nodes in WEB_TABLE_2.index
        for method in METHODS
    ]
    report(run, "web_table_2", "Web Table 2: networks (the published design differs)", rows, WEB_TABLE_2)
