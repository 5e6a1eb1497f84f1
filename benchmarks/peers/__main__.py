"""RATE against Captum, SHAP and scikit-learn on the same networks. Run as ``python -m benchmarks.peers [seeds]``."""

import functools
import itertools
import sys

import pandas as pd
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

import rate_torch as rt
from benchmarks.common import timed
from benchmarks.peers import development, held_out, networks, published, traps
from benchmarks.peers.methods import PEERS, feature_permutation

SETS = {"development": development, "traps": traps, "published": published, "held out": held_out}
NETWORKS = networks.bayesian_mlp, networks.dropout_network, networks.ensemble, networks.mean_field

#: A peer whose mean AUC is within this of ours counts as equally accurate.
MARGIN = 0.01


def jobs(problem, fitted):
    yield "RATE", lambda: rt.explain(fitted.posterior, problem.X, groups=problem.groups).rate
    for name, peer in PEERS.items():
        yield name, functools.partial(peer, fitted.mean_weights, problem)
    yield "Captum permutation, posterior mean", functools.partial(feature_permutation, fitted.posterior_mean, problem)


def runs(seed):
    for (label, module), fit in itertools.product(SETS.items(), NETWORKS):
        for make in module.PROBLEMS:
            torch.manual_seed(seed)
            problem = make()
            if fit is networks.bayesian_mlp and (problem.X.ndim > 2 or problem.n_codes):  # it takes plain tables
                continue
            for method, job in jobs(problem, fit(problem)):
                scores, time = timed(job)
                auc, precision = (score(problem.causal, scores) for score in (roc_auc_score, average_precision_score))
                row = label, make.__name__, fit.__name__, method, seed, auc, precision, time
                print(*row, sep=",", file=sys.stderr, flush=True)
                yield row


def verdict(results):
    """Compare the default with the peers, by their means over some runs."""
    means = results.groupby("method")[["AUC", "seconds"]].mean()
    ours, peers = means.loc["RATE"], means.drop("RATE")
    equals = peers["seconds"][peers["AUC"] >= ours["AUC"] - MARGIN]
    return pd.Series(
        {
            "AUC": ours["AUC"],
            "best peer": peers["AUC"].idxmax(),
            "its AUC": peers["AUC"].max(),
            "our 1 − AUC / its": (1 - ours["AUC"]) / max(1 - peers["AUC"].max(), 1e-9),
            "fastest as accurate": equals.idxmin() if len(equals) else "none",
            "its time / ours": equals.min() / ours["seconds"],
        }
    )


def report(rows):
    table = pd.DataFrame(rows, columns=["set", "problem", "network", "method", "seed", "AUC", "precision", "seconds"])
    with pd.option_context("display.float_format", "{:.3f}".format):
        print(table.groupby("method", sort=False)[["AUC", "precision", "seconds"]].mean().to_string())
        for by in ("network", "set", "problem"):
            print(f"\n{table.groupby(by, sort=False).apply(verdict).to_string()}")
        print(f"\n{verdict(table).to_string()}")


if __name__ == "__main__":
    report([row for seed in range(int(sys.argv[1]) if sys.argv[1:] else 1) for row in runs(seed)])
