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


def measure(make, fit):
    print(f"{make.__name__}…", file=sys.stderr, flush=True)
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        problem = make()
        fitted, once = fit(problem), functools.cache(timed)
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


def race(fit, without=()):
    """Print each method's AUC, average precision and median seconds over the seeds."""
    halves = {"development": development.PROBLEMS, "held out": held_out.PROBLEMS}
    problems = {make.__name__: (make, half) for half, makes in halves.items() for make in makes if make not in without}
    rows = [row for make, _ in problems.values() for row in measure(make, fit)]
    runs = pd.DataFrame(rows, columns=["problem", "method", "AUC", "average precision", "seconds"])
    summaries = {"AUC": "mean", "average precision": "mean", "seconds": "median"}
    table = runs.groupby(["problem", "method"], sort=False).agg(summaries)
    parts = {f"mean, {half}": [name for name in problems if problems[name][1] == half] for half in halves}
    parts["mean"] = list(problems)
    means = {label: table.loc[names].groupby("method", sort=False).mean() for label, names in parts.items()}
    table = pd.concat([table, pd.concat(means, names=["problem"])])
    with pd.option_context("display.float_format", "{:.3f}".format):
        for figure in table:
            print(f"\n{figure}\n{table[figure].unstack('problem', sort=False).to_string()}")
        print(f"\n{table.groupby('problem', sort=False).apply(verdict).to_string()}")


def bayesian():
    """on BayesianMLP, whose prior switches off unused inputs; it is not made for images"""
    race(networks.bayesian_mlp, without=(development.small_images, held_out.patches))


def dropout():
    """on plain networks with dropout: perceptrons, and convolutional ones for images"""
    race(networks.dropout_network)


if __name__ == "__main__":
    main(bayesian, dropout)
