"""Figures S2 to S7: 25 markers, of which the last three are causal. The paper shows one data set of each kind."""

from functools import partial

import pandas as pd
import torch

import rate_torch as rt
from examples.reproduce.methods import DEFAULT, PAPER
from rate_torch.data import simulate_genotypes, simulate_trait
from rate_torch.linalg.design import standardised
from rate_torch.models import GPRegression

#: The supplement does not give the number of rows.
N, P, H2 = 500, 25, 0.6
CAUSAL = torch.arange(P) >= P - 3


def trait(seed, rho, *, correlated=False):
    """With ``correlated``, the first three markers follow the causal ones at R = 0.9."""
    X = standardised(simulate_genotypes(N, P, seed=seed))
    if correlated:
        X[:, :3] = standardised(0.9 * X[:, CAUSAL] + 0.19**0.5 * X[:, :3])
    return X, simulate_trait(X[:, CAUSAL], H2, rho, group_sizes=(1, 2), seed=seed).y


def ranker(function, X, y):
    return partial(function, GPRegression(n_iterations=2000).fit(X, y).training_moments(), X)


def winners_nullified(seed, rho, correlated):
    orders = ranker(rt.rate_orders, *trait(seed, rho, correlated=correlated))
    return lambda method: {f"order {k + 1}": result for k, result in enumerate(orders(4, method=method))}


def nulls_nullified(seed):
    rate = ranker(rt.rate, *trait(seed, 0.5))
    return lambda method: {f"{k} nulls nullified": rate(method=method, nullify=range(k)) for k in range(4)}


def equal_effects(seed):
    rates = {}
    for k in range(4):
        X = standardised(simulate_genotypes(N, P, seed=4 * seed + k))
        noise = simulate_trait(X, H2, group_sizes=(1, 1), seed=4 * seed + k).parts["noise"]
        rates[f"data set {k + 1}"] = ranker(rt.rate, X, H2**0.5 * standardised(X.sum(1)) + noise)
    return lambda method: {panel: rate(method=method) for panel, rate in rates.items()}


def permuted(seed):
    rates, order = {}, torch.randperm(N, generator=torch.Generator().manual_seed(seed))
    for rho in (0.5, 1):
        X, y = trait(seed, rho)
        rates |= {f"ρ = {rho}": ranker(rt.rate, X, y), f"ρ = {rho}, permuted": ranker(rt.rate, X, y[order])}
    return lambda method: {panel: rate(method=method) for panel, rate in rates.items()}


#: Each makes the data of one seed, and returns the function from a method to its four panels.
FIGURES = {
    "S2": ("interactions, ρ = 0.5", partial(winners_nullified, rho=0.5, correlated=False)),
    "S3": ("markers 1 to 3 follow the causal ones, ρ = 0.5", partial(winners_nullified, rho=0.5, correlated=True)),
    "S4": ("markers 1 to 3 follow the causal ones, ρ = 1", partial(winners_nullified, rho=1.0, correlated=True)),
    "S5": ("null markers are nullified", nulls_nullified),
    "S6": ("all markers have the same effect", equal_effects),
    "S7": ("the trait is permuted", permuted),
}


def plot(run, figure, results):
    causal, raw = CAUSAL | (figure == "S6"), figure == "S7"
    title = f"Figure {figure}: {FIGURES[figure][0]}. Causal markers are blue."
    with run.figure(f"figure_{figure.lower()}", title, 2, 4, panel=(3.0, 2.4), sharex=True, sharey="row") as axes:
        for row, (method, panels) in zip(axes, results.items(), strict=True):
            row[0].set_ylabel(method.replace("RATE", "KLD") if raw else method)
            for ax, (panel, result) in zip(row, panels.items(), strict=True):
                colours = ["C0" if is_causal else "0.7" for is_causal in causal]
                ax.bar(range(1, P + 1), (result.kld if raw else result.rate).numpy(), color=colours)
                ax.set_title(f"{panel}\nΔ = {result.delta:.2f}, ESS = {result.ess:.0f}%", size=10)
                if not raw:
                    ax.axhline(result.threshold, color="C3", linestyle="--", linewidth=1)


def main(run):
    rows = []
    for seed in run.seeds(100):
        for figure, (_, make) in FIGURES.items():
            panels = make(seed)
            results = {PAPER: panels("paper"), DEFAULT: panels("adaptive")}
            if seed == 0:
                plot(run, figure, results)
            rows += [
                (figure, panel, method, bool(CAUSAL[r.rate.argmax()]), r.ess, r.kld.max().item())
                for method, by_panel in results.items()
                for panel, r in by_panel.items()
            ]
    table = pd.DataFrame(rows, columns=["figure", "panel", "method", "causal first", "ESS", "largest KLD"])
    table["causal first"] = table["causal first"].astype(float).where(table["figure"] != "S6")
    run.table("figures_s2_to_s7", table.groupby(["figure", "panel", "method"], sort=False).mean().unstack(sort=False))
