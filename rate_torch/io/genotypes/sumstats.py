"""Summary statistics in GWAS-SSF, the format of the GWAS Catalog (Hayhurst and others 2022)."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from rate_torch.io.genotypes.base import plain_chromosomes
from rate_torch.views.tables import write_csv

#: The format numbers these chromosomes. They keep their letters in a species that has autosomes of those numbers.
_NUMBERS = {"X": "23", "Y": "24", "MT": "25", "M": "25"}

#: A p-value with a larger −log₁₀ than this is too small for a float, and is written from its logarithm.
_SMALLEST = 300


def write_sumstats(markers: pd.DataFrame, n_samples: int, unit: str, path: Path) -> None:
    """Write the markers' tests. Positions in cM get a column of their own."""
    chromosome = plain_chromosomes(markers["chromosome"])
    if not chromosome.isin(_NUMBERS.values()).any():
        chromosome = chromosome.replace(_NUMBERS)
    table = pd.DataFrame(
        {
            "chromosome": chromosome,
            "base_pair_location": markers["position"].round().astype("Int64") if unit == "bp" else np.nan,
            "effect_allele": markers["effect_allele"],
            "other_allele": markers["other_allele"],
            "beta": markers["effect"].astype("float32"),
            "standard_error": markers["se"].astype("float32"),
            "effect_allele_frequency": markers["frequency"].astype("float32"),
            "p_value": markers["score"].map(_p_value),
            "marker": markers.index,
            "n": n_samples,
        }
    )
    write_csv(table if unit == "bp" else table.assign(**{unit: markers["position"]}), path, "\t", "NA")


def _p_value(score: float) -> str:
    return f"{10**-score:.6g}" if score < _SMALLEST else f"{10 ** (-score % 1):.4f}e-{math.ceil(score)}"
