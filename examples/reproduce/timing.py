"""Table S7: the time that RATE takes, given 5,000 draws of f. Run it on an idle machine."""

import time

import pandas as pd

import rate_torch as rt
from examples.reproduce.published import TABLE_S7
from rate_torch.data import simulate_genotypes, simulate_trait
from rate_torch.linalg.design import standardised
from rate_torch.models import GPRegression

METHODS = {"full rank": {"method": "paper"}, "low rank": {"method": "paper", "rank": 100}, "default": {}}


def genetic_problem(n, p, n_draws, device="cpu"):
    """Return a GP's draws for a simulated trait, and the standardised genotypes."""
    X = standardised(simulate_genotypes(n, p).to(device))
    return GPRegression().fit(X, simulate_trait(X).y).draw(n_draws=n_draws).contiguous(), X


def main(run):
    rows = []
    for n, p in TABLE_S7.index[:1] if run.quick else TABLE_S7.index:
        draws, X = genetic_problem(n, p, 500 if run.quick else 5000)
        for _ in run.seeds(3):
            for method, options in METHODS.items():
                start = time.perf_counter()
                rt.rate(draws, X, **options)
                rows.append((n, p, method, time.perf_counter() - start))
    ours = pd.DataFrame(rows, columns=["n", "p", "method", "s"]).pivot_table("s", ["n", "p"], "method", sort=False)
    table = ours.join((60 * TABLE_S7).add_prefix("published "))
    run.table("table_s7_seconds", table.round(2))
    sizes = table.index.unique("n")
    with run.figure("table_s7", "Table S7: seconds (the paper had 28 cores)", 1, len(sizes), sharey=True) as [axes]:
        for ax, n in zip(axes, sizes, strict=True):
            table.loc[n].plot(ax=ax, logy=True, marker="o", title=f"n = {n:,}", legend=False)
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
