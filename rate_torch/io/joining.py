"""Side files of phenotypes, covariates or samples to keep, joined by sample id."""

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rate_torch.io.cells import NUMBER, listed, named_like_an_id
from rate_torch.io.files import read_text
from rate_torch.io.tables import read_table

#: Heads a file whose rows are those of the samples, in order.
_BY_ROW = "(row)"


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


@dataclass(frozen=True)
class Joined:
    """A file's columns other than its ids, with a row for each sample that is ``matched``."""

    table: pd.DataFrame
    matched: NDArray[Any]
    notes: list[str]
    is_plink: bool = False


def sample_key(samples: pd.DataFrame) -> str | None:
    return _id_column(samples) if samples.shape[1] else None


def join_table(samples: pd.DataFrame, path: Path, prefix: str) -> Joined:
    """Join a file to the samples. Without a header, its values are named by the prefix and a number from 1."""
    table = read_table(path, arranged=functools.partial(_headed, samples, prefix))
    if _BY_ROW in table:
        return Joined(table.drop(columns=_BY_ROW), np.ones(len(samples), bool), [f"Took {path.name} row for row."])
    ours, theirs = _keys(samples, table, path)
    notes = []
    copies = table.duplicated([name for name in table.columns if name or name == theirs.name]) & theirs.duplicated()
    if copies.any():
        notes.append(f"{path.name} repeats the rows of {listed(theirs[copies].unique().tolist())}. Each counts once.")
        table = table[~copies]
        theirs = theirs[~copies]
    for ids, other, where in ((ours, theirs, "the data"), (theirs, ours, str(path))):
        if repeated := ids[ids.duplicated() & ids.isin(other)].unique().tolist():
            raise ValueError(f"These ids stand in several rows of {where}: {listed(repeated)}. Keep one row for each.")
    matched = ours.isin(theirs)
    for ids, what in (
        (ours[~matched], f"samples have no row in {path.name}"),
        (theirs[~theirs.isin(ours)], f"rows of {path.name} match no sample"),
    ):
        if len(ids):
            notes.append(f"{len(ids):,} {what}, and are left out: {listed(ids.tolist(), 4)}.")
    place = {name: i for i, name in enumerate(theirs)}
    family = _family_column(table)
    is_plink = family is not None or "#IID" in table
    table = table.drop(columns=[theirs.name, *[family] * (family is not None and "FID" in samples)])
    return Joined(table.iloc[[place[name] for name in ours[matched]]], matched.to_numpy(bool), notes, is_plink)


def kept_samples(samples: pd.DataFrame, path: Path) -> NDArray[Any]:
    """Mark the samples that a file lists, one on each line: by an id, or by FID and IID."""
    lines = (re.findall(r'[^\s,;"]+', line)[:2] for line in read_text(path).splitlines())
    cells = pd.DataFrame([line for line in lines if line]).fillna("")
    ours, theirs = _keys(samples, cells.set_axis(_id_names(samples, cells), axis=1), path)
    return ours.isin(theirs).to_numpy(bool)


def _family_column(table: pd.DataFrame) -> str | None:
    return next((name for name in table.columns if name.lower().lstrip("#") == "fid"), None)


def _keys(samples: pd.DataFrame, table: pd.DataFrame, path: Path) -> tuple[pd.Series, pd.Series]:
    """Return the samples' ids and the file's, spelled alike. The file's have the name of their column.

    For PLINK a sample is its FID and IID together, which it joins by an underscore in other formats.
    """
    key = sample_key(samples)
    if key is None:
        raise ValueError(
            f"The data has no sample ids, so {path} cannot be joined to it. Add a column named id or, beside a BIMBAM "
            "file, a .fam file."
        )
    ours = _ids(samples, key)
    their_key = _id_column(table, set(ours))
    if their_key is None:
        raise ValueError(f"{path} has no sample ids. Add a column named id.")
    theirs = _ids(table, their_key)
    our_full, their_full = (
        ids if (family := _family_column(own)) is None else _ids(own, family) + "_" + ids
        for own, ids in ((samples, ours), (table, theirs))
    )
    has_both = our_full is not ours and their_full is not theirs
    spellings = [(ours, theirs), (our_full, their_full)]
    counts = [mine.isin(other).sum() for mine, other in spellings]
    if not any(counts):
        raise ValueError(
            f"No id in the column {their_key!r} of {path} (such as {theirs.iloc[0]!r}) matches one in the data (such "
            f"as {ours.iloc[0]!r}). Ids are compared as text, so 007 is not 7."
        )
    ours, theirs = spellings[int(counts[1] > (0 if has_both else counts[0]))]
    return ours, theirs.rename(their_key)


def _id_names(samples: pd.DataFrame, cells: pd.DataFrame) -> list[str]:
    """Name the first two columns of a file with no header: FID and IID, unless the first alone matches more samples."""
    key = sample_key(samples)
    ids = set() if key is None else set(_ids(samples, key))
    if cells.shape[1] == 1:
        return ["IID"]
    first, second = (cells.iloc[:, j].astype(str) for j in range(2))
    alone, *paired = (len(ids.intersection(own)) for own in (first, second, first + "_" + second))
    return ["IID", "other"] if alone > max(paired) else ["FID", "IID"]


def _headed(samples: pd.DataFrame, prefix: str, cells: pd.DataFrame) -> pd.DataFrame:
    """Give a header to PLINK's files that have none, and to GEMMA's, which have a row for each sample and no ids."""
    first = cells.iloc[0].astype(str)
    is_value = first.str.fullmatch(f"{NUMBER}|NA", case=False)
    key = sample_key(samples)
    names = [name for name in _id_names(samples, cells) if name != "other"]
    ids = cells.iloc[:, len(names) - 1].astype(str)
    is_known = ids.isin([] if key is None else _ids(samples, key))
    has_intercept = pd.to_numeric(cells.iloc[:, 0].astype(str), errors="coerce").eq(1).all()
    has_ids = ids[is_known].nunique() > len(ids) / 2
    if is_value.all() and len(cells) == len(samples) and (key is None or has_intercept) and not has_ids:
        cells = pd.concat([cells.iloc[:, :1], cells], axis=1, ignore_index=True)
        names = [_BY_ROW]
    elif not (is_known.iloc[0] or _is_data(first, is_value, len(names))):
        return cells
    names += [f"{prefix}{j + 1}" for j in range(cells.shape[1] - len(names))]
    return pd.concat([pd.DataFrame([names], [0], cells.columns), cells.astype(str)])


def _is_data(first: pd.Series, is_value: pd.Series, n_ids: int) -> bool:
    """Return whether a row is a sample that the data lacks: an id with a digit, and then numbers."""
    return bool(is_value.iloc[n_ids:].all() and re.search(r"\d", first.iloc[n_ids - 1]))
