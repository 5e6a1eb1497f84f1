"""What every genotype format is read into, and the parts that the readers share."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MANY_ALLELES, FILTERED = "do not have exactly two alleles", "fail their FILTER"

Reader = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]


@dataclass(frozen=True)
class Genotypes:
    """A genotype file, opened.

    Attributes:
        read: Maps positions of samples and of markers to float32 doses of the effect allele, with NaN for a gap.
        markers: That of :func:`marker_table`.
        samples: A row for each sample, with any ``IID``, ``FID`` and traits that the format holds.
        is_plink: Whether its traits follow PLINK's conventions.
        has_dominance: False for a cross with two genotypes, in which any other dose is a filled-in gap.
        unit: That of the positions.
    """

    read: Reader
    markers: pd.DataFrame
    samples: pd.DataFrame
    notes: Sequence[str] = ()
    ploidy: int = 2
    is_plink: bool = False
    has_dominance: bool = True
    unit: str = "bp"


def marker_table(names: Iterable[Any], chromosome: Any, position: Any, effect: Any, other: Any) -> pd.DataFrame:
    """Return ``chromosome``, ``position``, ``effect_allele`` and ``other_allele``, indexed by distinct names."""
    table = pd.DataFrame({"chromosome": pd.array(chromosome, "string"), "position": np.asarray(position, float)})
    labels = pd.Series(list(names), dtype="string").fillna(".")
    if (unnamed := labels == ".").any():
        labels[unnamed] = table["chromosome"][unnamed] + ":" + table["position"][unnamed].map("{:.0f}".format)
    if not labels.is_unique:
        repeat = labels.groupby(labels).cumcount()
        labels = labels.mask(repeat > 0, labels + "#" + (repeat + 1).astype(str))
    table = table.assign(effect_allele=pd.array(effect, "string"), other_allele=pd.array(other, "string"))
    return table.set_axis(pd.Index(labels, name="feature"))


def named_samples(ids: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame({"IID": ids}, index=range(1, len(ids) + 1))


def numbered(table: pd.DataFrame, prefix: str) -> pd.DataFrame:
    return table.set_axis([f"{prefix}{i + 1}" for i in range(table.shape[1])], axis=1)


def in_memory(by_marker: NDArray[Any]) -> Reader:
    """Read from doses of shape (markers, samples), where a negative one is missing."""

    def read(rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
        return with_gaps(by_marker[columns][:, rows].T.astype(np.float32))

    return read


def with_gaps(doses: NDArray[Any]) -> NDArray[Any]:
    doses[doses < 0] = np.nan
    return doses


def left_out(counts: dict[str, int]) -> list[str]:
    return [f"Left out {count:,} markers that {reason}." for reason, count in counts.items() if count]


def fields(text: str, path: Path, width: int) -> pd.DataFrame:
    """Split a file's lines at their blanks, into at least so many columns of text."""
    try:
        table = pd.read_csv(io.StringIO(text), sep=r"\s+", header=None, dtype=str, keep_default_na=False)
    except pd.errors.ParserError as error:
        raise ValueError(f"{path} has rows of different lengths. ({str(error).strip()})") from error
    if table.shape[1] < width or (table.iloc[:, -1].fillna("") == "").any():
        raise ValueError(f"{path} is cut off, or has rows with too few columns. It needs at least {width}.")
    return table.set_axis(range(1, len(table) + 1))


def labelled_doses(lines: Iterable[str], n_labels: int, path: Path, form: str) -> tuple[pd.DataFrame, NDArray[Any]]:
    """Split lines into their first few fields, and the doses that follow. ``form`` words the format."""
    rows = [line.split(None, n_labels) for line in lines if line.strip()]
    try:
        doses = np.loadtxt([row[n_labels].replace("NA", "nan") for row in rows], dtype=np.float32, ndmin=2)
    except (ValueError, IndexError) as error:
        raise ValueError(f"{path} is cut off or is not {form}. ({str(error).split(';')[0]})") from error
    if (doses < 0).any() or (doses > 2).any():
        raise ValueError(f"The doses in {path} must run from 0 to 2, with NA for a missing one.")
    return pd.DataFrame([row[:n_labels] for row in rows], range(1, len(rows) + 1)), doses


def plain_chromosomes(chromosomes: pd.Series) -> pd.Series:
    """Return the names in capitals, and without a leading chr or 0."""
    return chromosomes.str.upper().str.replace(r"^(CHR)?0*(?=.)", "", regex=True)


def is_x(chromosomes: pd.Series) -> NDArray[Any]:
    return plain_chromosomes(chromosomes).isin(["X", "Z"]).to_numpy(bool)
