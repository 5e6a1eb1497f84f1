"""Repeat a study of the RATE or the nDAG supplement, and write its tables and figures."""

import argparse
import importlib
import time
from pathlib import Path

from examples.reproduce.run import Run

STUDIES = {
    "prediction": "RATE, Table S1 and Figure S1",
    "orders": "RATE, Figures S2 to S7",
    "power": "RATE, Figures S8 and S9",
    "arabidopsis": "RATE, Figures S10 to S16 and Tables S3 and S4",
    "mice": "RATE, Figures S17 and S18 and Table S6",
    "timing": "RATE, Table S7",
    "selection": "nDAG, Web Table 1",
    "curves": "nDAG, Web Figures 1, 3 and 4",
    "networks": "nDAG, Web Table 2",
    "sensitivity": "nDAG, Web Tables 3 and 4",
    "sachs": "nDAG on real data",
}


def main(arguments=None):
    parser = argparse.ArgumentParser(
        "python -m examples.reproduce",
        description=__doc__,
        epilog="\n".join(f"{name:13}{content}" for name, content in STUDIES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("study", choices=STUDIES, metavar="STUDY")
    parser.add_argument("--quick", action="store_true", help="a small run that only shows that the study works")
    parser.add_argument("--replicates", type=int, help="in place of the study's own number")
    parser.add_argument("--out", type=Path, default=Path("reproduction"), help="the folder to write to")
    options, start = parser.parse_args(arguments), time.perf_counter()
    if options.replicates is not None and options.replicates < 1:
        parser.error("--replicates must be at least 1")
    run = Run(options.out / "quick" if options.quick else options.out, options.quick, options.replicates)
    run.folder.mkdir(parents=True, exist_ok=True)
    importlib.import_module(f"examples.reproduce.{options.study}").main(run)
    print(f"\nWrote to {run.folder}, in {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
