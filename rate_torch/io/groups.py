"""Groups of features: a table of feature and group, or genes as intervals."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from rate_torch.io.cells import NUMBER, as_labels, listed
from rate_torch.io.files import read_text
from rate_torch.io.genotypes.base import plain_chromosomes
from rate_torch.io.sheets import read_cells
from rate_torch.io.tables import read_table

Groups = dict[str, list[str]]

#: The headings under which a table of intervals may have each of its columns.
_HEADINGS = {
    "chromosome": r"#?(chr|chrom|chromosome|seqnames?|seqid)([ _/].*name)?",
    "start": r"(.*[ _]|chrom|tx)?(start|from)( \(bp\))?",
    "end": r"(.*[ _]|chrom|tx)?(end|stop|to)( \(bp\))?",
    "name": r"(gene|group|name|symbol|id)([ _].*(name|symbol|id))?",
}


def read_groups(path: Path, features: Collection[str], places: pd.DataFrame | None) -> tuple[Groups, list[str]]:
    """Return the features in each group, and what did not match."""
    name = path.name.lower().removesuffix(".gz")
    if name.endswith((".gff", ".gff3", ".gtf")):
        return _in_intervals(_annotated_genes(path), places, path)
    cells = read_table(path).astype(str) if name.endswith(".parquet") else read_cells(path)
    cells = cells.iloc[:, 1:] if cells.shape[1] > 2 and cells.iloc[0, 0] == "" else cells  # R's row names
    known = cells.isin(set(features))
    if known.to_numpy().any() or (intervals := _intervals(cells)) is None:
        return _listed_groups(cells, known, features, path)
    intervals["start"] += name.endswith(".bed")  # UCSC's format counts starts from 0
    return _in_intervals(intervals, places, path)


def _listed_groups(
    cells: pd.DataFrame, known: pd.DataFrame, features: Collection[str], path: Path
) -> tuple[Groups, list[str]]:
    headed = [j for j in range(cells.shape[1]) if (cells.iloc[:5, j].str.lower().isin(["group", "gene"])).any()]
    side = int(known.sum().to_numpy().argmax())
    others = [j for j in (headed if cells.shape[1] > 2 else range(cells.shape[1])) if j != side]
    if len(others) != 1:
        raise ValueError(
            f"{path} must have two columns, a feature and its group; or a column named group; or the chromosome, "
            "start, end and name of each gene."
        )
    found = known.iloc[:, side]
    members = cells.iloc[:, side]
    names = as_labels(cells.iloc[:, others[0]])
    if not found.any():
        raise ValueError(f"No feature in {path} is in the data, whose features include {list(features)[:3]}.")
    groups = {str(name): group.tolist() for name, group in members[found].groupby(names[found], sort=False)}
    unknown = members[~found & names.notna()].tolist()[int(not found.iloc[0]) :]  # the first may be a header
    notes = (
        [f"{len(unknown):,} features in {path.name} are not in the analysis: {listed(unknown, 4)}."] if unknown else []
    )
    return groups, notes


def _intervals(cells: pd.DataFrame) -> pd.DataFrame | None:
    """Return the intervals that the cells hold, if any. Without a header they are in the first four columns."""
    if cells.shape[1] < len(_HEADINGS) or not cells.iloc[-1].astype(str).str.fullmatch(NUMBER).any():
        return None
    header = cells.iloc[0].astype(str)
    matches = [np.flatnonzero(header.str.fullmatch(heading, case=False)) for heading in _HEADINGS.values()]
    table = cells.iloc[1:, [own[0] for own in matches]] if all(map(len, matches)) else cells.iloc[:, :4]
    table = table.astype(str).set_axis(list(_HEADINGS), axis=1)
    ends = table[["start", "end"]].apply(pd.to_numeric, errors="coerce")
    return table.assign(start=ends["start"], end=ends["end"]) if ends.notna().to_numpy().all() else None


def _annotated_genes(path: Path) -> pd.DataFrame:
    rows = (line.split("\t") for line in read_text(path).splitlines())
    genes = []
    for row in (row for row in rows if len(row) == 9 and row[2] == "gene"):
        attributes = dict(re.findall(r'(\w+)[= ]"?([^";]+)', row[8]))
        name = next((attributes[key] for key in ("Name", "gene_name", "ID", "gene_id") if key in attributes), None)
        genes.append((row[0], int(row[3]), int(row[4]), name or f"{row[0]}:{row[3]}"))
    return pd.DataFrame(genes, columns=list(_HEADINGS))


def _in_intervals(genes: pd.DataFrame, places: pd.DataFrame | None, path: Path) -> tuple[Groups, list[str]]:
    if places is None or genes.empty:
        raise ValueError(f"{path} needs genes with intervals, and the data markers with positions. One is lacking.")
    places = places.dropna().sort_values("position", kind="stable")
    on = dict(list(places["position"].groupby(plain_chromosomes(places["chromosome"]))))
    groups: Groups = {}
    for chromosome, own in genes.groupby(plain_chromosomes(genes["chromosome"])):
        positions = on.get(chromosome, places["position"][:0])
        firsts = positions.searchsorted(own[["start", "end"]].min(axis=1))
        lasts = positions.searchsorted(own[["start", "end"]].max(axis=1), side="right")
        for name, first, last in zip(own["name"], firsts, lasts, strict=True):
            if last > first:
                groups[name] = list(dict.fromkeys([*groups.get(name, ()), *positions.index[first:last]]))
    if not groups:
        raise ValueError(f"No marker lies in an interval of {path}. Check its chromosomes' names, and its assembly.")
    n_empty = genes["name"].nunique() - len(groups)
    return groups, [f"{n_empty:,} genes in {path.name} hold no marker."] * bool(n_empty)
