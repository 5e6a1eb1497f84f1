"""Tables as people save them: finding the header, the numbers, the missing values and the ids."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow

from rate_torch.io.sheets import read_cells, read_parquet

#: In any letter case. "None" is left out, because it is often a level.
_MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "<na>", "#n/a", "#na", "-", "--", "–", "—", ".", "?", "missing")
_MANTISSA = r"[+-]?(?:\d+{0}?\d*|{0}\d+)(?:[eE][+-]?\d+)?"
_POINT, _COMMA = _MANTISSA.format(r"\."), _MANTISSA.format(",")
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?"
_DECORATED = f"{_POINT}|{_COMMA}|" + r"[-+(]*[$€£¥]? ?[-+]?\d[\d.,' " + "\xa0\u202f" + r"]*[%$€£)]*-?"
_SUMMARY = r"((grand |sub)?totals?|sum|mean|average):?"
_ID_NAME = re.compile(r"(?i:|id|[fi]id|#[fi]id|index|row ?\.?names?|unnamed: 0|.*[ _.-]id)|.*[a-z]I[dD]")


def read_table(path: Path, *, need_header: bool = True) -> pd.DataFrame:
    """Return the table below any title rows, indexed by its rows in the file. Only Parquet's columns are typed."""
    is_parquet = path.suffix.lower() == ".parquet"
    table = read_parquet(path) if is_parquet else _with_header(read_cells(path), path, need_header)
    names = [" ".join(str(name).split()) for name in table.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{path} has several columns named {repeated[0]!r}. Give each column its own name.")
    if table.empty:
        raise ValueError(f"{path} has no rows of data.")
    return table.set_axis(names, axis=1)


def _with_header(cells: pd.DataFrame, path: Path, need_header: bool) -> pd.DataFrame:
    head = cells.head(70).to_numpy(object)  # once, because it is slow on a wide table
    filled = head[:50] != ""
    # A title fills a few cells. A header fills all but perhaps that of the row names.
    is_header = filled[:, 1:].all(axis=1) | (filled.sum(axis=1) > max(0.75 * cells.shape[1], 2))
    if not is_header.any():
        raise ValueError(f"{path} has no header row that names its columns.")
    start = int(is_header.argmax())
    header = pd.Series(head[start], dtype=str)
    sample = pd.Series(head[start + 1 : start + 21].ravel(), dtype="string")
    counts_up = header.tolist() in ([str(j) for j in range(k, k + len(header))] for k in (0, 1))
    if header.iloc[0] != "" and header.str.fullmatch(f"{_POINT}|{_COMMA}").all() and not counts_up:
        if need_header:
            raise ValueError(f"The first row of {path} holds numbers. Add a header row that names the columns.")
        return _regrouped(cells.iloc[start:].set_axis([f"x{j}" for j in range(len(header))], axis=1), sample)
    if (header.iloc[1:] == "").any():
        raise ValueError(f"A column of {path} has no name in row {cells.index[start]}. Name it or delete it.")
    body = cells.iloc[start + 1 :].set_axis(header.tolist(), axis=1)
    last = body.iloc[-1].astype(str) if len(body) else header[:0]
    for name in last.index[last.str.fullmatch(_SUMMARY, case=False)] if len(last) > 2 else ():
        if (body[name] == last[name]).to_numpy().sum() == 1:
            raise ValueError(f"Row {body.index[-1]} of {path} looks like a summary ({last[name]!r}). Delete it.")
    repeats = body.index[body.iloc[:, -1] == header.iloc[-1]]  # files joined end to end repeat their header
    repeated = [row for row in repeats if body.loc[row].tolist() == header.tolist()]
    return _regrouped(body.drop(repeated) if repeated else body, sample)


def _regrouped(table: pd.DataFrame, sample: pd.Series) -> pd.DataFrame:
    """If a sample of the cells has decimal commas, take the points out of whole numbers such as 1.234."""
    if not sample.str.fullmatch(r"[+-]?(\d+,(\d{1,2}|\d{4,})|0,\d+)").any():
        return table
    table = table.copy()
    for j in range(table.shape[1]):
        if as_text(table.iloc[:, j]).dropna().str.fullmatch(r"[+-]?(0|[1-9]\d{0,2}(\.\d{3})*)").all():
            table.isetitem(j, table.iloc[:, j].str.replace(".", "").array)
    return table


def as_labels(column: pd.Series) -> pd.Series:
    """Return :func:`as_text` with one spelling for labels that differ in letter case, Unicode form or a full stop.

    Labels of one or two letters keep their case, which tells the genotype Aa from AA.
    """
    text = as_text(column)
    spellings: dict[str, str] = {}
    for label in text.dropna().unique():
        key = unicodedata.normalize("NFKC", label).rstrip(".")
        spellings[label] = key.casefold() if len(key) > 2 else key
    return (
        text.groupby(text.map(spellings)).transform("first") if len(set(spellings.values())) < len(spellings) else text
    )


def find_column(wanted: str, names: Iterable[str], option: str) -> str:
    """Return the column that the user means, whatever its letter case and padding."""
    names = list(names)
    wanted = " ".join(wanted.split())
    matches = [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]
    if len(matches) == 1:
        return matches[0]
    close = matches or difflib.get_close_matches(wanted, names[:5000], cutoff=0.5) or names[:8]
    raise ValueError(f"{option} {wanted!r} matches no single column. Did you mean one of {close}?")


def as_text(column: pd.Series) -> pd.Series:
    """Return the cells as text, with NaN for the usual spellings of a missing value."""
    if pd.api.types.is_float_dtype(column) and (column.dropna() % 1 == 0).all():
        column = column.astype("Int64")
    text = column.astype(pd.StringDtype("pyarrow")).str.strip()
    return text.mask(text.str.lower().isin(_MISSING))


def parsed(column: pd.Series) -> pd.Series:
    """Return the column as float64 if it holds numbers, and otherwise as text. A mixture is an error."""
    if pd.api.types.is_numeric_dtype(column):
        return _finite(column if column.dtype == np.float64 else column.astype("float64"))
    try:
        return _finite(_floats(column if isinstance(column.dtype, pd.StringDtype) else as_text(column)))
    except pyarrow.ArrowException:
        pass
    text = as_text(column).str.replace("−", "-")
    known = text.dropna()
    for pattern, separators in (
        (_POINT, {}),
        (_COMMA, {",": "."}),
        (f"{_POINT}|{_GROUPED.format(',', '[.]')}", {",": ""}),
        (f"{_COMMA}|{_GROUPED.format('[.]', ',')}", {".": "", ",": "."}),
    ):
        if known.str.fullmatch(pattern).all():
            commas = known[known.str.contains(",")]
            if len(commas) and commas.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all() and pattern == _COMMA:
                raise ValueError(
                    f"{_cell(commas)} may have a decimal comma or a thousands separator. "
                    "Save the numbers with a decimal point and no separators."
                )
            for old, new in separators.items():
                text = text.str.replace(old, new)
            return _floats(text)
    return _words(as_text(column), known)


def _words(text: pd.Series, known: pd.Series) -> pd.Series:
    numeric = known.str.fullmatch(f"{_POINT}|{_COMMA}")
    if known.str.fullmatch(_DECORATED).mean() > 0.5:
        stray = known[~known.str.fullmatch(_DECORATED)]
        stray = stray if len(stray) else known[~numeric] if not numeric.all() else known[known.str.contains(",")]
        raise ValueError(
            f"{_cell(stray)} is not a plain number, but most of that column looks numeric. Correct or empty the "
            "cell. If the column holds categories, name it with --categorical."
        )
    lower = text.str.lower()
    if known.str.lower().isin(["true", "false"]).all():
        return (lower == "true").astype("float64")
    return as_labels(text)


def _floats(text: pd.Series) -> pd.Series:
    values = pyarrow.array(text.array).cast(pyarrow.float64())
    return pd.Series(values.to_numpy(zero_copy_only=False), text.index, name=text.name, copy=False)


def _finite(numbers: pd.Series) -> pd.Series:
    if np.isinf(numbers.to_numpy()).any():
        raise ValueError(f"{_cell(numbers[np.isinf(numbers)])} is infinite. Correct or empty the cell.")
    return numbers


def _cell(cells: pd.Series) -> str:
    return f"The value {str(cells.iloc[0])[:60]!r} in row {cells.index[0]} of the column {cells.name!r}"


def named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def looks_like_an_id(values: pd.Series) -> bool:
    """Return whether a parsed column counts the rows, or is text that is nearly all distinct."""
    if pd.api.types.is_numeric_dtype(values):
        numbers = values.to_numpy()
        return len(numbers) > 10 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())
    return values.nunique() > max(0.9 * values.count(), 10)
