"""A signalling network from the flow cytometry of Sachs, Perez, Pe'er, Lauffenburger and Nolan (2005).

    python examples/sachs_network.py FOLDER

FOLDER holds cells.csv and edges.csv, as docs/data.md describes.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot

from rate_torch.models import NDAG

#: From the literature. The model cannot learn the order.
ORDER = ["pip3", "plc", "pip2", "pkc", "pka", "raf", "mek", "erk", "akt", "p38", "jnk"]


def main(folder: Path) -> pd.DataFrame:
    cells = pd.read_csv(folder / "cells.csv").query("condition == 'cd3_cd28'")
    network = NDAG().fit(np.log(cells.drop(columns="condition")), order=ORDER)
    print(network)

    known = pd.read_csv(folder / "edges.csv").query("in_20_edge == 1")
    edges = network.to_frame().query("selected")
    pairs = set(zip(known["source"], known["target"], strict=True))
    edges = edges.assign(known=[pair in pairs for pair in zip(edges["parent"], edges["child"], strict=True)])
    print(edges.round(2).to_string(index=False))

    figure, (left, middle, right) = pyplot.subplots(1, 3, figsize=(17, 5.5), layout="constrained")
    network.plot(ax=left)
    network.plot_pip(ax=middle)
    network.plot_curve("erk", "akt", ax=right)
    figure.savefig("sachs.png")
    network.to_graphml("sachs.graphml")
    return edges


if __name__ == "__main__":
    main(Path(sys.argv[1]))
