"""Web Table 1: selecting five predictors of 49, with linear and nonlinear priors."""

import warnings

from examples.reproduce.published import WEB_TABLE_1
from examples.reproduce.run import beside, plot_beside, selection_rates, summary
from rate_torch.data import simulate_regression
from rate_torch.models import NDAGRegression

#: Each method's prior and rule of selection. The paper takes the most visited model.
METHODS = {
    "SSVS": ("ssvs", "highest"),
    "nDAG": ("ndag", "highest"),
    "nMixDAG": ("nmixdag", "highest"),
    "default": ("default", "median"),
}
CASES = WEB_TABLE_1.index.droplevel("figure").unique()
TEST_ROWS = 1000


def replicate(seed, n_scans):
    for n, variance in CASES:
        made = simulate_regression(n + TEST_ROWS, 49, variance, seed=seed)
        for method, (prior, rule) in METHODS.items():
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about single slow chains
                model = NDAGRegression(prior, n_scans=n_scans, progress=False).fit(made.X[:n], made.y[:n])
            error = (model.predict(made.X[n:]) - made.y[n:]).square().mean().item()
            rates = selection_rates(model.select(rule), made.causal)
            yield {"n": n, "σ²": variance, "method": method, **rates, "MSPE": error}


def main(run):
    # 4 chains of 100 scans propose each predictor about as often as the paper's 20,000 single flips.
    rows = [row for seed in run.seeds(50) for row in replicate(seed, 8 if run.quick else 100)]
    table = beside(summary(rows, ["n", "σ²", "method"]), WEB_TABLE_1, "method")
    run.table("web_table_1", table)
    with run.figure("web_table_1", "Web Table 1: selection in one regression", 1, 3, panel=(4.6, 3.6)) as [axes]:
        for ax, figure in zip(axes, ("TPR", "FDR", "MSPE"), strict=True):
            plot_beside(ax, table.xs(figure, level="figure"), [f"n = {n}\nσ² = {v}" for n, v in CASES])
            ax.set_title(figure)
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
