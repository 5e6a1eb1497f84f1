"""Side files: phenotypes joined by sample id, and groups of features."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from rate_torch.io.cells import as_labels, listed, named_like_an_id
from rate_torch.io.sheets import read_cells
from rate_torch.io.tables import read_table


def _ids(table: pd.DataFrame, name: str) -> pd.Series:
    column = table[name]
    return (column.astype("Int64") if pd.api.types.is_float_dtype(column) else column).astype(str).str.strip()


def _id_column(table: pd.DataFrame, other_ids: Collection[str] = ()) -> str | None:
    """Return IID, else the column that is named like an id or stands first and matches most of the other's ids."""
    names = [str(name) for name in table.columns]
    if exact := [name for name in names if name.lower().lstrip("#") == "iid"]:
        return exact[0]
    named = [name for name in names if named_like_an_id(name) and name]
    # Row names that only count the rows would join by position.
    first = table.iloc[:, 0].astype(str).tolist()
    counts_rows = names[0] == "" and first in ([str(i + k) for i in range(len(first))] for k in (0, 1))
    rest = names[counts_rows:][:1]
    candidates = named or [name for name in rest if not pd.api.types.is_float_dtype(table[name])]
    return max(candidates, key=lambda name: _ids(table, name).isin(other_ids).sum(), default=None)


def join_phenotypes(samples: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, NDArray[Any], str, list[str]]:
    """Return the file's row for each sample that has one, which those are, their id column, and notes."""
    key = _id_column(samples) if samples.shape[1] else None
    if key is None:
        raise ValueError("The data has no sample ids, so --pheno cannot be joined to it. Add a column named id.")
    ours = _ids(samples, key)
    table = read_table(path)
    their_key = _id_column(table, set(ours))
    if their_key is None:
        raise ValueError(f"{path} has no sample ids. Add a column named id.")
    theirs = _ids(table, their_key)
    notes = []
    family = next((name for name in table.columns if name.lower().lstrip("#") == "fid"), None)
    if ours.duplicated().any() and family is not None and "FID" in samples:  # PLINK's ids are unique within a family
        ours = _ids(samples, "FID") + " " + ours
        theirs = _ids(table, family) + " " + theirs
    copies = table.duplicated([name for name in table.columns if name or name == their_key]) & theirs.duplicated()
    if copies.any():
        notes.append(f"{path.name} repeats the rows of {listed(theirs[copies].unique().tolist())}. Each counts once.")
        table = table[~copies]
        theirs = theirs[~copies]
    for ids, other, where in ((ours, theirs, "the data"), (theirs, ours, str(path))):
        if repeated := ids[ids.duplicated() & ids.isin(other)].unique().tolist():
            raise ValueError(f"These ids stand in several rows of {where}: {listed(repeated)}. Keep one row for each.")
    matched = ours.isin(theirs)
    if not matched.any():
        raise ValueError(
            f"No id in the column {their_key!r} of {path} (such as {theirs.iloc[0]!r}) matches one in the data (such "
            f"as {ours.iloc[0]!r}). Ids are compared as text, so 007 is not 7."
        )
    for ids, what in (
        (ours[~matched], f"samples have no row in {path.name}"),
        (theirs[~theirs.isin(ours)], f"rows of {path.name} match no sample"),
    ):
        if len(ids):
            notes.append(f"{len(ids):,} {what}, and are left out: {listed(ids.tolist(), 4)}.")
    place = {name: i for i, name in enumerate(theirs)}
    return table.iloc[[place[name] for name in ours[matched]]], matched.to_numpy(bool), key, notes


def read_groups(path: Path, features: Collection[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Return the features in each group, from a table of feature and group, and what did not match."""
    cells = read_table(path).astype(str) if path.suffix.lower() == ".parquet" else read_cells(path)
    cells = cells.iloc[:, 1:] if cells.shape[1] > 2 and cells.iloc[0, 0] == "" else cells  # R's row names
    headed = [j for j in range(cells.shape[1]) if (cells.iloc[:5, j].str.lower().isin(["group", "gene"])).any()]
    known = cells.isin(set(features))
    side = int(known.sum().to_numpy().argmax())
    others = [j for j in (headed if cells.shape[1] > 2 else range(cells.shape[1])) if j != side]
    if len(others) != 1:
        raise ValueError(f"{path} must have two columns, a feature and its group, or a column named group.")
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
