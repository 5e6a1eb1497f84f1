"""Error rates and power. Run as ``python -m benchmarks.discoveries [method=replicates …]``, as in ``function=50``."""

import sys

import pandas as pd

from benchmarks.common import timed
from benchmarks.discoveries import covariates, methods

REPLICATES = {"function": 50, "command": 50, "knockoffs": 50, "cficv": 8}

#: One study in which nothing matters is added for every so many replicates.
PER_NULL = 5


def runs(replicates):
    for seed in range(max(replicates.values())):
        for made in covariates.SETS:
            for null in (False, True) if seed % PER_NULL == 0 else (False,):
                study = covariates.study(made, seed, null=null)
                for name in (name for name, count in replicates.items() if seed < count):
                    found, seconds = timed(lambda: getattr(methods, name)(study))  # noqa: B023
                    for level, sets in zip(methods.LEVELS, found, strict=True):
                        row = {"method": name, "level": level, "set": "nothing matters" if null else made.__name__}
                        row |= scores(sets, study.causal) | {"seconds": seconds}
                        print(*row.values(), sep=",", file=sys.stderr, flush=True)
                        yield row


def scores(sets, causal):
    n_causal = max(len(causal), 1)
    return {
        "FDR": sum(not members & causal for members in sets) / max(len(sets), 1),
        "covered": len(set().union(*sets) & causal) / n_causal,
        "alone": sum(len(members) == 1 and members <= causal for members in sets) / n_causal,
        "size": pd.Series(map(len, sets), dtype=float).mean(),
    }


def report(rows):
    groups = pd.DataFrame(rows).groupby(["level", "method", "set"])
    table = groups.mean().assign(se=groups["FDR"].sem(), replicates=groups.size())
    print(table[["replicates", "FDR", "se", "covered", "alone", "size", "seconds"]].round(3).to_string())


if __name__ == "__main__":
    asked = {name: int(count) for name, count in (argument.split("=") for argument in sys.argv[1:])}
    report(list(runs(asked or REPLICATES)))
