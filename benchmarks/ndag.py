"""nDAG's selection and speed. Run as ``python -m benchmarks.ndag [study ...]``."""

import functools
import warnings

import pandas as pd
import psutil
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.common import extra_memory, main, seconds
from rate_torch.data import simulate_network, simulate_regression
from rate_torch.models import NDAG, NDAGRegression
from rate_torch.models.ndag.reference import reference_pip

warnings.filterwarnings("ignore", "The chains' inclusion")


def rates(selected, truth):
    return {
        "TPR": selected[truth].double().mean().item(),
        "FDR": (selected[~truth].sum() / selected.sum().clamp(min=1)).item(),
    }


def regression_rows(prior, rule, n, variance):
    for seed in range(50):
        made, model = simulate_regression(n + 1000, 49, variance, seed=seed), NDAGRegression(prior, progress=False)
        time = seconds(functools.partial(model.fit, made.X[:n], made.y[:n]))
        error = (model.predict(made.X[n:]) - made.y[n:]).square().mean().item()
        yield {"n": n, "σ²": variance, **rates(model.select(rule), made.causal), "MSPE": error, "seconds": time}


def show(rows, *keys):
    print(pd.DataFrame(rows).groupby(list(keys), sort=False).mean().round(3).to_string(), flush=True)


def web_table_1():
    """the paper's nMixDAG prior with the most visited model, 50 replicates, 1,000 test rows"""
    for n, variance in ((250, 4), (250, 16), (200, 16), (150, 16)):
        show(regression_rows("nmixdag", "highest", n, variance), "n", "σ²")


def default():
    """the default prior with the median-probability model, 50 replicates"""
    show(regression_rows("default", "median", 250, 16), "n", "σ²")
    sets = (simulate_regression(250, seed=seed) for seed in range(50))
    false = sum(bool(NDAGRegression(progress=False).fit(made.X, made.y - made.f).select().any()) for made in sets)
    print(f"pure noise: {false} of 50 data sets select anything")


def networks():
    """200 nodes, n = 250, at the defaults, 5 replicates"""
    rows, upper = [], torch.ones(200, 200, dtype=torch.bool).triu(1)
    for seed in range(5):
        made, model = simulate_network(200, seed=seed), NDAG(progress=False)
        time = seconds(functools.partial(model.fit, made.data))
        labelled = ((model.nonlinear > 0.5) == made.nonlinear)[model.select() & made.edges].double().mean().item()
        figures = {"AUC": roc_auc_score(made.edges[upper], model.pip[upper]), "shape right": labelled}
        rows.append(
            {
                "nodes": 200,
                **rates(model.select(), made.edges),
                **figures,
                "spread": model.disagreement,
                "seconds": time,
            }
        )
    show(rows, "nodes")


def against_reference():
    """one network of 200 nodes; the error is the RMSE of the nMixDAG probabilities against 4 × 600 scans"""
    data, upper = simulate_network(200).data, torch.ones(200, 200, dtype=torch.bool).triu(1)
    long_run, found = NDAG("nmixdag", n_scans=600, seed=1, progress=False).fit(data).pip, []
    jobs = {
        "reference, 20,000 sweeps": lambda: reference_pip(data, data, upper),
        "1 chain, 20 + 60 scans": lambda: (
            NDAG("nmixdag", n_chains=1, n_scans=60, n_burn_in=20, progress=False).fit(data).pip
        ),
        "4 chains, 50 + 200 scans": lambda: NDAG("nmixdag", progress=False).fit(data).pip,
    }
    times = {name: seconds(lambda job=job: found.append(job())) for name, job in jobs.items()}
    slow = times["reference, 20,000 sweeps"]
    for (name, time), pip in zip(times.items(), found, strict=True):
        error = (pip - long_run)[upper].square().mean().sqrt()
        print(f"{name}: {time:.1f} s, {slow / time:.0f} × faster, error {error:.4f}")
    time = seconds(lambda: NDAG(progress=False).fit(data))
    print(f"all defaults, with the default prior: {time:.1f} s, {slow / time:.0f} × faster")


def scaling():
    """the defaults at n = 250"""
    for nodes in (100, 300, 1000):
        job, times = functools.partial(NDAG(progress=False).fit, simulate_network(nodes).data), []
        before = psutil.Process().memory_info().rss / 1e9
        extra = extra_memory(lambda job=job, times=times: times.append(seconds(job)))
        per_pair = 2e3 * times[0] / nodes / (nodes - 1)
        print(
            f"{nodes} nodes: {times[0]:.1f} s, {per_pair:.2f} ms per pair, {extra:.2f} GB on top of {before:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main(web_table_1, default, networks, against_reference, scaling)
