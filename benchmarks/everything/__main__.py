"""Time and peak memory of every public function, the callback and each command.

Run as ``python -m benchmarks.everything [study ...]`` on an idle machine. A ratio is the time over that of the job's
floor: the matrix products, decompositions and forward passes that it cannot avoid.
"""

import tempfile
from pathlib import Path

import pandas as pd
import torch

from benchmarks.common import cost, main, race, seconds
from benchmarks.everything import commands, library
from examples.reproduce.run import three_digits


def steady_seconds(function):
    first = seconds(function)
    return first if first > 1 else min(first, *race(2, again=function).values())


def in_process(job, floor):
    """Return the seconds, the MB beyond what was held before, and the ratio. A slow job runs only once."""
    first, memory = cost(job)
    time = first if first > 1 else steady_seconds(job)
    return time, 1e3 * memory, floor and time / steady_seconds(floor)


def study(jobs, sizes, measure=in_process):
    def run():
        tables = {}
        for size in sizes:
            torch.manual_seed(0)
            with tempfile.TemporaryDirectory() as folder:
                rows = {name: measure(*job) for name, *job in jobs(*size, Path(folder))}
            tables[" × ".join(map(str, size))] = pd.DataFrame(rows, ["s", "MB", "ratio"], dtype=float).T
        table = pd.concat(tables, axis=1).dropna(axis=1, how="all")
        print(table.to_string(float_format=three_digits, na_rep=""), flush=True)

    run.__name__, run.__doc__ = jobs.__name__, jobs.__doc__
    return run


TALL, WIDE = [(200, 10), (2000, 100), (20_000, 100)], [(100, 200), (500, 2000), (1000, 10_000)]
NETWORKS = [(100, 10), (250, 50), (2500, 50)]

if __name__ == "__main__":
    main(
        study(library.ranking, TALL),
        study(library.posteriors, TALL),
        study(library.processes, [(100, 10), (600, 30), (2000, 90)]),
        study(library.genetics, WIDE),
        study(library.results, [(20, 10), (200, 2000), (200, 20_000)]),
        study(library.answers, [(100, 10), (1000, 30)]),
        study(library.selection, NETWORKS),
        study(commands.table_commands, TALL, commands.measure),
        study(commands.genotype_commands, WIDE, commands.measure),
        study(commands.network_command, NETWORKS, commands.measure),
    )
