"""Each function writes input files, and yields jobs: a name, and the arguments of ``rate-torch``."""

import numpy as np
import pandas as pd

from benchmarks.command import COMMAND, run, write_bed
from benchmarks.everything.library import problem
from rate_torch.data import simulate_network


def measure(*arguments):
    """Return the seconds and the peak MB of the whole process, with its start."""
    time, memory = run(COMMAND, *arguments)
    return time, 1e3 * memory, None


def table_commands(n, p, folder):
    """CSV files; demo and --help take no input"""
    X, y, draws = problem(n, p)
    table = pd.DataFrame(X.numpy()).add_prefix("x")
    table.to_csv(folder / "X.csv", index=False)
    table.assign(y=y).to_csv(folder / "data.csv", index=False)
    np.save(folder / "draws.npy", draws)
    yield "fit", "fit", folder / "data.csv", "--target", "y", "--out", folder / "fit"
    yield "score", "score", folder / "X.csv", folder / "draws.npy", "--out", folder / "score"
    if n <= 200:
        yield "demo", "demo", "--plot", folder / "demo.png"
        yield "--help", "--help"


def genotype_commands(n, p, folder):
    """PLINK files"""
    write_bed(folder / "markers", n, p)
    yield "fit", "fit", folder / "markers.bed", "--target", "pheno1", "--out", folder / "fit"
    yield "variance", "variance", folder / "markers.bed", "--target", "pheno1"


def network_command(n, p, folder):
    """a CSV file"""
    pd.DataFrame(simulate_network(p, n).data.numpy()).add_prefix("x").to_csv(folder / "nodes.csv", index=False)
    yield "network", "network", folder / "nodes.csv", "--out", folder / "network"
