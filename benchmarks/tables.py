"""``rate-torch fit`` at its defaults, on needles and real tables. Run as ``python -m benchmarks.tables``."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn import datasets
from typer.testing import CliRunner

from benchmarks.common import main, timed
from benchmarks.peers import published
from examples import real_data
from rate_torch.cli import app


def fit(table, target):
    """Return what the command prints, its ranking, and its seconds without imports."""
    with tempfile.TemporaryDirectory() as name:
        table.to_parquet(Path(name, "data.parquet"))
        command = ["fit", f"{name}/data.parquet", "--target", target, "--out", name]
        run, seconds = timed(lambda: CliRunner().invoke(app, command, catch_exceptions=False))
        assert run.exit_code == 0, run.output
        return run.stdout, pd.read_csv(Path(name, "importance.csv"))["feature"], seconds


def found(X, y, causal):
    """Return the share of the k true inputs among the top k, in percent. The columns are shuffled."""
    table = pd.DataFrame(np.asarray(X)).add_prefix("x").sample(frac=1, axis=1, random_state=0).assign(y=np.asarray(y))
    return 100 * fit(table, "y")[1][: len(causal)].isin([f"x{j}" for j in causal]).mean()


def of_problem(make, p):
    torch.manual_seed(p)
    problem = make(p)
    return found(problem.X, problem.y, problem.causal.nonzero()[:, 0].tolist())


def passemiers():
    """The share of the true inputs at the top, on 833 rows, for p from 2 to 2,048."""
    powers = [2**k for k in range(1, 12)]
    widths = {"ring": powers, "xor": powers, "ring_xor": powers[1:], "ring_xor_sum": [6, *powers[2:]]}
    for name, sizes in widths.items():
        shares = [of_problem(getattr(published, name), p) for p in sizes]
        print(f"{name}: {np.mean(shares):.1f}, by p {np.round(shares)}", flush=True)


def syn():
    """The same for Syn1 to Syn6 at 2,000 × 1,000, and for Madelon."""
    shares = [of_problem(make, 1000) for make in published.PROBLEMS[:6]]
    print(f"Syn1 to Syn6: {np.mean(shares):.1f}, each {np.round(shares)}", flush=True)
    shape = {"n_informative": 5, "n_redundant": 15, "n_clusters_per_class": 16, "class_sep": 2, "shuffle": False}
    print(f"Madelon: {found(*datasets.make_classification(2000, 500, **shape, random_state=0), range(20)):.0f}")


def gametes():
    """The causal markers at the top, in each GAMETES file."""
    for path in sorted(real_data.folder("gametes").glob("*.tsv.gz")):
        table = pd.read_csv(path, sep="\t")
        _, ranking, seconds = fit(table, "Class")
        k = table.columns.str.startswith("M").sum()
        print(f"{path.name}: {ranking[:k].str.startswith('M').sum()} of {k}, {seconds:.0f} s", flush=True)


def real():
    """Held-out scores beside gradient boosting. It needs plotnine and statsmodels, for their data."""
    from plotnine import data
    from statsmodels.datasets import fair, randhie

    tables = {
        "bikes": (real_data.bikes(), "bikers"),
        "diamonds": (data.diamonds, "price"),
        "Texas housing": (data.txhousing.drop(columns="volume"), "median"),
        "doctor visits": (randhie.load_pandas().data, "mdvis"),
        "affairs": (fair.load_pandas().data.eval("affairs = affairs > 0"), "affairs"),
        "diabetes": (datasets.load_diabetes(as_frame=True).frame, "target"),
        "tumours": (datasets.load_breast_cancer(as_frame=True).frame, "target"),
    }
    for name, (table, target) in tables.items():
        printed, _, seconds = fit(table.sample(min(len(table), 3000), random_state=0).reset_index(drop=True), target)
        print(f"{name}, {seconds:.0f} s: {re.findall('Held-out (?:R²|AUC).*', printed)[0]}", flush=True)


if __name__ == "__main__":
    main(passemiers, syn, gametes, real)
