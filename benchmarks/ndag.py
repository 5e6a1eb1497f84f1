"""nDAG's false alarms and speed. Run as ``python -m benchmarks.ndag [study ...]``."""

import functools
import warnings

import psutil
import torch

from benchmarks.common import cost, main, seconds, timed
from rate_torch.data import simulate_network, simulate_regression
from rate_torch.models import NDAG, NDAGRegression
from rate_torch.models.ndag.reference import reference_pip

warnings.filterwarnings("ignore", "The chains' inclusion")


def noise():
    """the defaults on 49 predictors that have no effect, n = 250"""
    sets = (simulate_regression(250, seed=seed) for seed in range(50))
    false = sum(bool(NDAGRegression(progress=False).fit(made.X, made.y - made.f).select().any()) for made in sets)
    print(f"{false} of 50 data sets select anything")


def against_reference():
    """one network of 200 nodes; the error is the RMSE of the nMixDAG probabilities against 4 × 600 scans"""
    data, upper = simulate_network(200).data, torch.ones(200, 200, dtype=torch.bool).triu(1)
    long_run = NDAG("nmixdag", n_scans=600, seed=1, progress=False).fit(data).pip
    jobs = {
        "reference, 20,000 sweeps": lambda: reference_pip(data, data, upper),
        "1 chain, 20 + 60 scans": lambda: (
            NDAG("nmixdag", n_chains=1, n_scans=60, n_burn_in=20, progress=False).fit(data).pip
        ),
        "4 chains, 50 + 200 scans": lambda: NDAG("nmixdag", progress=False).fit(data).pip,
    }
    found = {name: timed(job) for name, job in jobs.items()}
    _, slow = found["reference, 20,000 sweeps"]
    for name, (pip, time) in found.items():
        error = (pip - long_run)[upper].square().mean().sqrt()
        print(f"{name}: {time:.1f} s, {slow / time:.0f} × faster, error {error:.4f}")
    time = seconds(lambda: NDAG(progress=False).fit(data))
    print(f"all defaults, with the default prior: {time:.1f} s, {slow / time:.0f} × faster")


def scaling():
    """the defaults at n = 250"""
    for nodes in (100, 300, 1000):
        job = functools.partial(NDAG(progress=False).fit, simulate_network(nodes).data)
        before = psutil.Process().memory_info().rss / 1e9
        time, extra = cost(job)
        per_pair = 2e3 * time / nodes / (nodes - 1)
        print(
            f"{nodes} nodes: {time:.1f} s, {per_pair:.2f} ms per pair, {extra:.2f} GB on top of {before:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main(noise, against_reference, scaling)
