"""The published data that the studies, benchmarks and tests share. docs/data.md says where to get it."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from bed_reader import open_bed

from rate_torch.data import filter_maf

#: Causes first, from the literature. No model here can learn the order.
PROTEINS = ["pip3", "plc", "pip2", "pkc", "pka", "raf", "mek", "erk", "akt", "p38", "jnk"]


def folder(name):
    if "RATE_TORCH_DATA" not in os.environ:
        sys.exit("Set RATE_TORCH_DATA to the folder of real data. docs/data.md says where that is published.")
    return Path(os.environ["RATE_TORCH_DATA"]) / name


def mouse_genotypes():
    """Return all 10,346 markers of the 1,814 mice."""
    with open_bed(folder("mice_hs") / "mice.bed") as bed:
        return torch.tensor(bed.read(dtype="float64", order="C"))


def mouse_traits():
    with open_bed(folder("mice_hs") / "mice.bed") as bed:
        return pd.read_csv(folder("mice_hs") / "phenotypes.csv", index_col="IID").loc[bed.iid]


def mouse_autosomes():
    """Return the autosomal markers with a minor allele frequency above 0.05, and their places by name."""
    with open_bed(folder("mice_hs") / "mice.bed") as bed:
        places = pd.DataFrame({"chromosome": bed.chromosome, "position": bed.bp_position}, bed.sid)
    autosomal = places["chromosome"].isin([str(number) for number in range(1, 20)])
    cleaned = filter_maf(mouse_genotypes()[:, torch.tensor(autosomal.to_numpy())], 0.05)
    places = places[autosomal].iloc[cleaned.kept.numpy()]
    return cleaned.X, places.assign(position=places["position"].where(places["position"] > 0))


def arabidopsis():
    """Return the genotypes at the paper's 524 markers, the traits, and the markers' places."""
    plants = folder("arabidopsis_bay_sha")
    markers = pd.read_csv(plants / "markers.csv", index_col="marker").query("in_paper == 1")
    genotypes = pd.read_csv(plants / "genotypes.csv.gz", index_col="id")[markers.index]
    traits = pd.read_csv(plants / "phenotypes.csv", index_col="id").loc[genotypes.index]
    return genotypes, traits, pd.DataFrame({"chromosome": markers["chr"], "position": markers["cM"]})


def sachs():
    """Return the log intensities of the 853 cells without an intervention, and the known edges as pairs."""
    cells = pd.read_csv(folder("sachs") / "cells.csv").query("condition == 'cd3_cd28'")
    edges = pd.read_csv(folder("sachs") / "edges.csv").query("in_20_edge == 1")
    return np.log(cells[PROTEINS]), set(zip(edges["source"], edges["target"], strict=True))


def bikes():
    """Return the hourly rentals of 2011. The target is ``bikers``."""
    return pd.read_csv(folder("bikeshare") / "bikeshare.csv.gz")


def digits(*labels):
    """Return the MNIST images of some digits in random order, and each one's position in ``labels``."""
    table = torch.tensor(pd.read_csv(folder("mnist_5k") / "mnist_5k.csv.gz", header=None).to_numpy())
    rows, classes = (table[:, -1:] == torch.tensor(labels)).nonzero().T
    order = torch.randperm(len(rows))
    return table[rows[order], :-1].reshape(-1, 1, 28, 28) / 255, classes[order]
