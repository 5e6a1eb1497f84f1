"""Table S1 and Figure S1: prediction by least squares (LM) and by the GP's effect size analog."""

import itertools

import pandas as pd
import torch

from examples.reproduce.published import TABLE_S1, means
from examples.reproduce.run import beside, summary
from rate_torch.data import simulate_genotypes, simulate_trait
from rate_torch.models import GPRegression, LeastSquares

CASES = list(itertools.product(("I", "II", "III"), (0.5, 1.0)))


def replicate(seed, n, p):
    """The six cases share their genotypes, and so one eigendecomposition of the kernel."""
    X, held = simulate_genotypes(n, p, seed=seed), n // 5
    seeds = itertools.count(len(CASES) * seed)
    Y = torch.stack([simulate_trait(X, 0.3, rho, scenario, seed=next(seeds)).y for scenario, rho in CASES], 1)
    gp = GPRegression(seed=seed).fit(X[held:], Y[held:])
    predictions = {
        "LM": torch.stack([LeastSquares().fit(X[held:], y).predict(X[:held]) for y in Y[held:].T], 1),
        "GP": gp.predict_linear(X[:held]),
        "GP, default": gp.predict(X[:held]),
    }
    for i, (scenario, rho) in enumerate(CASES):
        errors = {name: (f[:, i] - Y[:held, i]).square().mean().item() for name, f in predictions.items()}
        fits = {name: torch.stack([f[:, i], Y[:held, i]]).corrcoef()[0, 1].item() for name, f in predictions.items()}
        for name in predictions:
            rival = "GP" if name == "LM" else "LM"
            wins = {"best MSE": float(errors[name] < errors[rival]), "best R": float(fits[name] > fits[rival])}
            yield {"scenario": scenario, "ρ": rho, "method": name, "MSE": errors[name], "R": fits[name], **wins}


def main(run):
    size = (200, 50) if run.quick else (2000, 500)
    rows = pd.DataFrame(row for seed in run.seeds(100) for row in replicate(seed, *size))
    run.table("table_s1", beside(summary(rows, ["scenario", "ρ", "method"]), TABLE_S1, "method"))
    title = "Figure S1: held-out prediction. Red diamonds are the published means."
    with run.figure("figure_s1", title, 2, len(CASES), panel=(2.2, 2.8), sharey="row") as axes:
        for row, figure in zip(axes, ("MSE", "R"), strict=True):
            row[0].set_ylabel(figure)
            for ax, (scenario, rho) in zip(row, CASES, strict=True):
                case = rows[(rows["scenario"] == scenario) & (rows["ρ"] == rho)].groupby("method", sort=False)
                ax.boxplot([values for _, values in case[figure]])
                ax.plot([1, 2], means(TABLE_S1.loc[scenario, rho, figure]), "rD")
                ax.set_xticks([1, 2, 3], [name.replace(", ", ",\n") for name, _ in case])
                ax.set_title(f"{scenario}, ρ = {rho:g}")
