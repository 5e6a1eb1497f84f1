"""RATE against Captum, SHAP and scikit-learn on the same networks. Run as ``python -m benchmarks.peers``."""

import functools
import sys

import pandas as pd
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

import rate_torch as rt
from benchmarks.common import main, timed
from benchmarks.peers import development, held_out, networks
from benchmarks.peers.methods import PEERS

SEEDS = 5

#: A peer whose mean AUC on a problem is within this of ours counts as equally accurate.
MARGIN = 0.01


def jobs(problem, fitted):
    def rate(**options):
        return rt.explain(fitted.posterior, problem.X, groups=problem.groups, **options).rate

    yield "RATE", rate
    yield "RATE, 32 draws", functools.partial(rate, n_draws=32)
    for name, peer in PEERS.items():
        runs = {f: functools.partial(peer, f, problem) for f in fitted.forms.values()}  # forms may be one function
        yield from ((f"{name}, {form}", runs[f]) for form, f in fitted.forms.items())


def measure(make):
    print(f"{make.__name__}…", file=sys.stderr, flush=True)
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        problem = make()
        fitted, once = networks.fit(problem), functools.cache(timed)
        for method, job in jobs(problem, fitted):
            scores, time = once(job)
            auc, precision = (metric(problem.causal, scores) for metric in (roc_auc_score, average_precision_score))
            yield make.__name__, method, auc, precision, time


def verdict(results):
    """Compare the default with the peers, on one problem or on their mean."""
    results = results.droplevel("problem")
    ours, peers = results.loc["RATE"], results[~results.index.str.startswith("RATE")]
    equals = peers[peers["AUC"] >= ours["AUC"] - MARGIN]["seconds"]
    return pd.Series(
        {
            "AUC": ours["AUC"],
            "best peer": peers["AUC"].idxmax(),
            "our lead": ours["AUC"] - peers["AUC"].max(),
            "fastest as accurate": equals.idxmin() if len(equals) else "none",
            "its time / ours": equals.min() / ours["seconds"],
        }
    )


def race():
    """each method's AUC, average precision and median seconds over 5 seeds"""
    rows = [row for make in development.PROBLEMS + held_out.PROBLEMS for row in measure(make)]
    runs = pd.DataFrame(rows, columns=["problem", "method", "AUC", "average precision", "seconds"])
    table = runs.groupby(["problem", "method"], sort=False).agg(
        {"AUC": "mean", "average precision": "mean", "seconds": "median"}
    )
    halves = {
        "development": development.PROBLEMS,
        "held out": held_out.PROBLEMS,
        "all": development.PROBLEMS + held_out.PROBLEMS,
    }
    means = {
        f"mean, {half}": table.loc[[make.__name__ for make in problems]].groupby("method", sort=False).mean()
        for half, problems in halves.items()
    }
    table = pd.concat([table, pd.concat(means, names=["problem"])])
    with pd.option_context("display.precision", 3):
        for figure in table:
            print(f"\n{figure}\n{table[figure].unstack('problem', sort=False).to_string()}")
        print(f"\n{table.groupby('problem', sort=False).apply(verdict).to_string()}")


if __name__ == "__main__":
    main(race)
