"""Does the ranking find the true inputs? Run as ``python -m benchmarks.ranking [study ...]``."""

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

import rate_torch as rt
from benchmarks.common import main, train
from benchmarks.problems import PROBLEMS
from examples.real_data import mouse_genotypes
from rate_torch.callbacks import RATECallback
from rate_torch.data import simulate_trait
from rate_torch.linalg.design import standardised
from rate_torch.models import BKRR, BayesianMLP, GPRegression, Scan

METHODS = ("adaptive", "paper")


def show(rows):
    print(pd.DataFrame(rows).groupby("case", sort=False).mean().round(3).to_string())


def networks():
    """BayesianMLP with the callback, 30 features, 1,500 rows, 10 seeds"""
    rows = []
    for name, make in PROBLEMS.items():
        for seed in range(10):
            torch.manual_seed(seed)
            problem, callback = make(1500, torch.Generator().manual_seed(seed)), RATECallback()
            model = train(BayesianMLP(30), problem.X, problem.y, callback)
            result, truth = callback.result, np.isin(range(30), problem.causal)
            named = {*result.nonlinear, *(name for pair in result.interactions for name in pair)}
            test = make(2000, torch.Generator().manual_seed(1000 + seed))
            mean, lower, upper = model.predict_interval(test.X)
            pairs = {(f"x{i}", f"x{j}") for i, j in problem.pairs}
            rows.append(
                {
                    "case": name,
                    "AUC": roc_auc_score(truth, result.rate),
                    "AUC, paper": roc_auc_score(truth, rt.explain(model, problem.X, method="paper").rate),
                    "error / var f": ((mean - test.f).square().mean() / test.f.var()).item(),
                    "95% coverage": ((lower < test.y) & (test.y < upper)).float().mean().item(),
                    "all curves named": {f"x{j}" for j in problem.curved} <= set(result.nonlinear),
                    "all pairs named": pairs <= set(result.interactions),
                    "false pairs": len(set(result.interactions) - pairs),
                    "nulls named": len(named - {f"x{j}" for j in problem.causal}),
                }
            )
    show(rows)


def mice():
    """1,000 random mice at 1,000 random markers, simulated trait with H² = 0.6, GP posterior, 20 seeds"""
    genotypes, rows = mouse_genotypes(), []
    for rho in (1.0, 0.5):
        for seed in range(20):
            generator = torch.Generator().manual_seed(seed)
            animals, markers = (torch.randperm(size, generator=generator)[:1000] for size in genotypes.shape)
            X = genotypes[animals][:, markers.sort().values]
            trait = simulate_trait(X, h2=0.6, rho=rho, seed=seed)
            model = GPRegression(seed=seed).fit(X, trait.y)
            draws = model.draw(n_draws=1000, seed=seed)
            scores = {
                "scan": Scan().fit(X, trait.y).scores,
                "100 draws": rt.rate(draws[:100], X).rate,
                "1,000 draws": rt.rate(draws, X).rate,
                "exact moments": rt.explain(model, X).rate,
                "paper, 1,000 draws": rt.rate(draws, standardised(X), method="paper").rate,
            }
            for name, values in scores.items():
                precision, auc = average_precision_score(trait.causal, values), roc_auc_score(trait.causal, values)
                rows.append({"case": f"ρ = {rho}, {name}", "average precision": precision, "AUC": auc})
    show(rows)


def dense_markers():
    """Three causal markers among 1,000 neighbours in 600 mice: how deep a list tags them all at r² ≥ 0.8, 12 seeds"""
    genotypes, rows = mouse_genotypes(), []
    for seed in range(12):
        torch.manual_seed(seed)
        start, causal = int(torch.randint(9000, ())), torch.randperm(1000)[:3]
        X = standardised(genotypes[torch.randperm(len(genotypes))[:600], start : start + 1000])
        y = 0.3 * X[:, causal].sum(1) + torch.randn(600)
        tags, model = (X[:, causal].T @ X / 599).square() >= 0.8, BKRR().fit(X, y)
        scores = {
            "scan": Scan().fit(X, y).scores,
            "explain": rt.explain(model, X).rate,
            "rate": rt.rate(model.draw(), X).rate,
        }
        rows.append(
            {name: int(tags[:, s.argsort(descending=True)].int().argmax(1).max()) + 1 for name, s in scores.items()}
        )
    print(pd.DataFrame(rows).agg(["median", "mean"]).round(1))


def linear_posterior(X, beta, generator, n_draws=1000):
    """Return draws of f from Bayesian linear regression with unit noise and a vague prior."""
    y = X @ beta + torch.randn(len(X), generator=generator, dtype=X.dtype)
    covariance = (X.T @ X + 0.01 * torch.eye(X.shape[1])).inverse()
    noise = torch.randn(n_draws, X.shape[1], generator=generator, dtype=X.dtype)
    return (covariance @ X.T @ y + noise @ torch.linalg.cholesky(covariance).T) @ X.T


def orthogonal():
    """512 rows, 20 orthogonal features, three of them causal with z = 9, 10 seeds"""
    rows = []
    for seed in range(10):
        generator = torch.Generator().manual_seed(seed)
        X = torch.randn(512, 20, generator=generator, dtype=torch.float64)
        X = torch.linalg.qr(X - X.mean(0)).Q * 512**0.5
        draws = linear_posterior(X, (torch.arange(20) < 3).double() * 9 / 512**0.5, generator)
        rows += [{"case": m, "share on causal": rt.rate(draws, X, method=m).rate[:3].sum().item()} for m in METHODS]
    show(rows)


def modest():
    """One real feature with z = 5 among 10 independent nulls and a decoy, 500 rows, 100 seeds"""
    rows = []
    for seed in range(100):
        generator = torch.Generator().manual_seed(seed)
        base = torch.randn(500, 22, generator=generator, dtype=torch.float64)
        twins = 0.999**0.5 * base[:, 11:12] + 0.001**0.5 * base[:, 12:]
        levels = torch.eye(50, dtype=torch.float64)[torch.randint(50, (500,), generator=generator)]
        decoys = {"2 nulls at r = 0.999": twins[:, :2], "10 nulls at r = 0.999": twins, "50 levels": levels}
        for name, decoy in decoys.items():
            X = torch.cat([base[:, :11], decoy], 1)
            X -= X.mean(0)
            draws = linear_posterior(X, (torch.arange(X.shape[1]) == 0).double() * 5 / 500**0.5, generator)
            groups = {"level": range(11, 61)} if decoy is levels else None
            firsts = {m: rt.rate(draws, X, method=m, groups=groups).top(1) == ["x0"] for m in METHODS}
            rows.append({"case": name, **firsts})
    show(rows)


if __name__ == "__main__":
    main(networks, mice, dense_markers, orthogonal, modest)
