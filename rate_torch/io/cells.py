"""What a column's cells hold: numbers, dates, labels, ids or nothing."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

from rate_torch.io.dates import as_number, dates_in

#: In any letter case. "None" is left out, because it is often a level. Beside a plus, a dash is a level too.
_MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "<na>", "#n/a", "#na", ".", "?", "missing")
_DASHES = ("-", "--", "–", "—")

_MANTISSA = r"[+-]?(?:\d+{0}?\d*|{0}\d+)(?:[eE][+-]?\d+)?"
_POINT, DECIMAL_COMMA = _MANTISSA.format(r"\."), _MANTISSA.format(",")
NUMBER = f"{_POINT}|{DECIMAL_COMMA}"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?"
_DECORATED = NUMBER + r"|[-+(]*[$€£¥]? ?[-+]?\d[\d.,' " + "\xa0\u202f" + r"]*[%$€£)]*-?"
_WITH_UNIT = r"[<>~]? ?[-+]?\d[\d.,]*(?: \D{1,12}\d?|[a-zµ°/]{1,6})"
_ID_NAME = re.compile(r"(?i:|id|[fi]id|#[fi]id|index|row ?\.?names?|unnamed: 0|.*[ _.-]id)|.*[a-z]I[dD]")

#: A column with no more values than this may be a category, whatever they look like.
_FEW_LEVELS = 10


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


def as_text(column: pd.Series) -> pd.Series:
    """Return the cells as text, with NaN for the usual spellings of a missing value."""
    if pd.api.types.is_float_dtype(column) and (column.dropna() % 1 == 0).all():
        column = column.astype("Int64")
    text = column.astype(pd.StringDtype("pyarrow")).str.strip()
    has_plus = text.isin(("+", "++", "+++")).any()
    return text.mask(text.str.lower().isin(_MISSING if has_plus else _MISSING + _DASHES))


def parsed(column: pd.Series) -> pd.Series:
    """Return the column as float64 if it holds numbers, dates or times, and otherwise as text.

    A mixture is an error.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return as_labels(column.astype(column.cat.categories.dtype) if column.notna().all() else column.astype(object))
    if column.dtype.kind in "Mm":
        return as_number(column)
    if pd.api.types.is_numeric_dtype(column):
        return _finite(column if column.dtype == np.float64 else column.astype("float64"))
    text = column if isinstance(column.dtype, pd.StringDtype | pd.ArrowDtype) else as_text(column)
    if _has_leading_zeros(text):
        return as_labels(column)
    try:
        return _finite(_floats(text))
    except pyarrow.ArrowException:
        pass
    text = as_text(column).str.replace("−", "-")
    known = text.dropna()
    try:
        if (dates := dates_in(text)) is not None:
            return as_number(dates)
    except ValueError:
        if known.nunique() > _FEW_LEVELS:  # a few, such as the titres 1:20, 1:40 and 1:160, make a category
            raise
    for pattern, separators in (
        (_POINT, {}),
        (DECIMAL_COMMA, {",": "."}),
        (f"{_POINT}|{_GROUPED.format(',', '[.]')}", {",": ""}),
        (f"{DECIMAL_COMMA}|{_GROUPED.format('[.]', ',')}", {".": "", ",": "."}),
    ):
        if known.str.fullmatch(pattern).all():
            commas = known[known.str.contains(",")]
            if len(commas) and commas.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all() and pattern == DECIMAL_COMMA:
                raise ValueError(
                    f"{cell_named(commas)} may have a decimal comma or a thousands separator. "
                    "Save the numbers with a decimal point and no separators."
                )
            for old, new in separators.items():
                text = text.str.replace(old, new)
            return _floats(text)
    return _words(as_text(column), known)


def _words(text: pd.Series, known: pd.Series) -> pd.Series:
    numeric = known.str.fullmatch(NUMBER)
    pattern = _DECORATED if known.nunique() <= _FEW_LEVELS else f"{_DECORATED}|{_WITH_UNIT}"
    is_numeric = known.str.fullmatch(pattern)
    are_lists = known.nunique() <= _FEW_LEVELS and known[is_numeric].str.fullmatch(r"\d(,\d)+").all()
    if is_numeric.mean() > 0.5 and not are_lists:
        stray = known[~is_numeric]
        stray = stray if len(stray) else known[~numeric] if not numeric.all() else known[known.str.contains(",")]
        units = " If that row holds the units, delete it." if list(stray.index) == [text.index[0]] else ""
        raise ValueError(
            f"{cell_named(stray)} is not a plain number, but most of that column looks numeric.{units} Correct or "
            "empty the cell, and keep units in the header. If the column holds categories, name it with --categorical."
        )
    lower = text.str.lower()
    if known.str.lower().isin(["true", "false"]).all():
        return (lower == "true").astype("float64")
    return as_labels(text)


def _has_leading_zeros(text: pd.Series) -> bool:
    """Return whether a column has codes such as 02134, and no fractions."""
    cells = pyarrow.array(text.array)
    padded = pyarrow.compute.and_(pyarrow.compute.starts_with(cells, "0"), pyarrow.compute.ascii_is_decimal(cells))
    if not pyarrow.compute.any(pyarrow.compute.not_equal(cells.filter(padded), "0")).as_py():
        return False
    return not as_text(text).str.contains("[.,:]").any()


def _floats(text: pd.Series) -> pd.Series:
    values = pyarrow.array(text.array).cast(pyarrow.float64())
    return pd.Series(values.to_numpy(zero_copy_only=False), text.index, name=text.name, copy=False)


def _finite(numbers: pd.Series) -> pd.Series:
    if np.isinf(numbers.to_numpy()).any():
        raise ValueError(f"{cell_named(numbers[np.isinf(numbers)])} is infinite. Correct or empty the cell.")
    return numbers


def cell_named(cells: pd.Series) -> str:
    return f"The value {str(cells.iloc[0])[:60]!r} in row {cells.index[0]} of the column {cells.name!r}"


def named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def looks_like_an_id(values: pd.Series) -> bool:
    """Return whether a parsed column counts the rows, or is text that is nearly all distinct."""
    if pd.api.types.is_numeric_dtype(values):
        numbers = values.to_numpy()
        return len(numbers) > 10 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())
    return values.nunique() > max(0.9 * values.count(), 10)


def listed(names: list[str], limit: int = 8) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
