"""Tables as people save them: finding the header and the rows of data."""

import difflib
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rate_torch.io.cells import DECIMAL_COMMA, NUMBER, as_text, listed
from rate_torch.io.parquet import read_parquet
from rate_torch.io.sheets import read_cells

_SUMMARY = r"((grand |sub)?totals?|sums?|means?|averages?)(:| ?\(.*\))?"


def read_table(
    path: Path,
    *,
    need_header: bool = True,
    unread: Collection[str] = (),
    arranged: Callable[[pd.DataFrame], pd.DataFrame] = lambda cells: cells,
) -> pd.DataFrame:
    """Return the table below any title rows, indexed by its rows in the file. Only Parquet's columns are typed.

    The columns ``unread`` may come back empty. ``arranged`` may turn the cells or head them, before the header is
    looked for. ``attrs["notes"]`` has any decision that the user must know of.
    """
    if path.suffix.lower() == ".parquet":
        skipped = {_folded(name) for name in unread}
        table = read_parquet(path, lambda name: _folded(name) not in skipped)
    else:
        table = _with_header(arranged(read_cells(path)), path, need_header)
    names = [" ".join(str(name).split()) for name in table.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{path} has several columns named {repeated[0]!r}. Give each column its own name.")
    if table.empty:
        raise ValueError(f"{path} has no rows of data.")
    return table.set_axis(names, axis=1)


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def _with_header(cells: pd.DataFrame, path: Path, need_header: bool) -> pd.DataFrame:
    head = cells.head(70).to_numpy(object)  # once, because it is slow on a wide table
    filled = head[:50] != ""
    # A title fills a few cells. A header fills all but perhaps that of the row names.
    is_header = filled[:, 1:].all(axis=1) | (filled.sum(axis=1) > max(0.75 * cells.shape[1], 2))
    if not is_header.any():
        raise ValueError(f"{path} has no header row that names its columns.")
    start = int(is_header.argmax())
    header = pd.Series(head[start], dtype=str)
    counts_up = header.tolist() in ([str(j) for j in range(k, k + len(header))] for k in (0, 1))
    if header.iloc[0] != "" and header.str.fullmatch(NUMBER).all() and not counts_up:
        if need_header:
            raise ValueError(f"The first row of {path} holds numbers. Add a header row that names the columns.")
        if not _are_ids(header, head[start + 1 :]):
            return _regrouped(cells.iloc[start:].set_axis([f"x{j}" for j in range(len(header))], axis=1), head[start:])
    if (header.iloc[1:] == "").any():
        raise ValueError(f"A column of {path} has no name in row {cells.index[start]}. Name it or delete it.")
    body = cells.iloc[start + 1 :].set_axis(header.tolist(), axis=1)
    if len(body) > 2 and len(header) > 2:
        _require_no_summary(body, path)
    repeats = body.index[body.iloc[:, -1] == header.iloc[-1]]  # files joined end to end repeat their header
    repeated = [row for row in repeats if body.loc[row].tolist() == header.tolist()]
    return _regrouped(body.drop(repeated) if repeated else body, head[start + 1 :])


def _are_ids(first: pd.Series, rest: NDArray[Any]) -> bool:
    """Return whether a first row of numbers is a header: distinct whole numbers, above fractions."""
    below = pd.Series(rest[:5].ravel(), dtype=str)
    is_whole = first.str.fullmatch(r"\d+").all() and first.is_unique and len(first) > 5
    return bool(is_whole and below.str.contains("[.,]").mean() > 0.9)


def _require_no_summary(body: pd.DataFrame, path: Path) -> None:
    """Refuse a last row that is labelled as a total or a mean, or that holds the sums of the rows above."""
    body = body.iloc[:, :20]
    last = body.iloc[-1].astype(str)
    is_label = last.str.fullmatch(_SUMMARY, case=False).to_numpy(bool)
    causes = [
        repr(last.iloc[j])
        for j in is_label.nonzero()[0].tolist()
        if body.iloc[:, j].astype(str).str.fullmatch(_SUMMARY, case=False).sum() == 1
    ]
    numbers = body.iloc[:10_000].astype(str).apply(pd.to_numeric, errors="coerce")
    sums = numbers.iloc[:-1].sum()
    is_sum = np.isclose(numbers.iloc[-1], sums, rtol=1e-4) & (sums.abs() > 2 * numbers.iloc[:-1].abs().max())
    if causes or is_sum.sum() > 1:
        cause = causes[0] if causes else "it holds the sums of the rows above"
        raise ValueError(f"Row {body.index[-1]} of {path} looks like a summary ({cause}). Delete it.")


def _regrouped(table: pd.DataFrame, head: NDArray[Any]) -> pd.DataFrame:
    """If a column of measurements has decimal commas, take the points out of whole numbers such as 1.234.

    A column of a few labels such as 1,2 is no measurement.
    """
    has_commas = np.char.find(head[:20].astype(str), ",").max(axis=0, initial=-1) >= 0
    texts = (as_text(table.iloc[:, j]).dropna() for j in has_commas.nonzero()[0].tolist())
    witnesses = (
        text.name
        for text in texts
        if text.str.fullmatch(DECIMAL_COMMA).all()
        and text.nunique() > min(10, len(text) / 2)
        and not text.str.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})?").all()
    )
    if (witness := next(witnesses, None)) is None:
        return table
    table = table.copy()
    changed = []
    for j in range(table.shape[1]):
        text = as_text(table.iloc[:, j]).dropna()
        if text.str.fullmatch(r"[+-]?(0|[1-9]\d{0,2}(\.\d{3})*)").all() and text.str.contains(".", regex=False).any():
            table.isetitem(j, table.iloc[:, j].str.replace(".", "").array)
            changed.append(str(text.name))
    if changed:
        table.attrs["notes"] = [f"Read 1.234 as 1234 in {listed(changed)}, because {witness} has decimal commas."]
    return table


def find_column(wanted: str, names: Iterable[str], option: str) -> str:
    """Return the column that the user means, whatever its letter case and padding."""
    names = list(names)
    wanted = " ".join(wanted.split())
    matches = [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]
    if len(matches) == 1:
        return matches[0]
    close = matches or difflib.get_close_matches(wanted, names[:5000], cutoff=0.5) or names[:8]
    raise ValueError(f"{option} {wanted!r} matches no single column. Did you mean one of {close}?")
