"""The markers that --chr and --extract choose, and the sex that X markers call for."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from rate_torch.core.sample import evenly
from rate_torch.io.cells import as_labels, listed
from rate_torch.io.files import read_text
from rate_torch.io.genotypes.base import is_x, plain_chromosomes
from rate_torch.io.genotypes.markers import Markers

#: Sex is read from at least and at most so many X markers. A male is heterozygous at less than this share of them.
_SEX_MARKERS, _MALE = (10, 500), 0.03


def chosen_markers(markers: pd.DataFrame, chromosomes: Sequence[str], extract: Path | None) -> NDArray[Any]:
    """Mark those that are on the chromosomes, such as ``1-5,X``, and that the file names."""
    chosen = np.ones(len(markers), bool)
    if chromosomes:
        own = plain_chromosomes(markers["chromosome"])
        present = own.dropna().unique().tolist()
        wanted = set()
        for part in plain_chromosomes(pd.Series(",".join(chromosomes).replace(",", " ").split(), dtype=str)):
            ends = re.fullmatch(r"(\d+)-(?:CHR)?(\d+)", part)
            named = [
                c for c in present if c == part or (ends and c.isdigit() and int(ends[1]) <= int(c) <= int(ends[2]))
            ]
            if not named:
                raise ValueError(f"--chr {part} matches no chromosome. The data has {listed(present, 30) or 'none'}.")
            wanted |= set(named)
        chosen &= own.isin(wanted).to_numpy()
    if extract is not None:
        chosen &= markers.index.isin(re.split(r'[\s,"]+', read_text(extract)))
        if not chosen.any():
            raise ValueError(f"{extract} names none of the markers, which include {list(markers.index[:3])}.")
    return chosen


def sex_covariates(markers: Markers, described: Mapping[str, pd.Series]) -> dict[str, pd.Series]:
    """Return what X markers would stand in for: sex and, in a cross, its direction."""
    chromosomes = markers.table["chromosome"]
    numbers = pd.to_numeric(chromosomes.drop_duplicates(), errors="coerce")
    is_23_x = numbers.max() <= 26 if numbers.notna().any() else False  # PLINK's numbers for humans end at 26
    on_x = np.flatnonzero(is_x(chromosomes) | (chromosomes.isin(["23"]).to_numpy(bool) & is_23_x))
    if not len(on_x):
        return {}
    given = {name: as_labels(column) for name, column in described.items() if name.lower() in ("sex", "pgm")}
    if not any(labels.notna().any() for labels in given.values()) and len(on_x) >= _SEX_MARKERS[0]:
        doses = markers.columns(torch.from_numpy(on_x)[evenly(len(on_x), _SEX_MARKERS[1])])
        is_male = ((doses - 1).abs() < 0.1).double().mean(1) < _MALE
        given = {"sex (read from the X markers)": pd.Series(np.where(is_male, "male", "female"), dtype=str)}
    return {name: labels for name, labels in given.items() if labels.nunique() > 1}
