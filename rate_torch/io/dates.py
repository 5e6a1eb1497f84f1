"""Dates and times of day as numbers."""

import pandas as pd

_CLOCK = r"\d{1,2}:[0-5]\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-\d\d"
_YEAR_LAST = r"\d\d?[-/]\d\d?[-/](?:\d\d){1,2}|\d\d?\.\d\d?\.\d{4}"
_MONTH_NAMED = r"(?:\d\d?[-. ]+[A-Za-z]{3,9}|[A-Za-z]{3,9}\.? \d\d?)[-., ]+(?:\d\d){1,2}"
_TIME = rf"(?:[T, ]+{_CLOCK} ?(?:Z|UTC|[-+]\d\d:?\d\d)?)?"


def dates_in(text: pd.Series) -> pd.Series | None:
    """Return a column of text as dates or as times of day, or None if most of it is neither."""
    known = text.dropna()
    if known.empty:
        return None
    if known.str.fullmatch(_CLOCK).mean() > 0.5:
        text = text.where(text.str.fullmatch(_CLOCK))
        if not known.str.contains("[Mm]$").any():  # it may be a duration, such as 36:10
            return _checked(
                pd.to_timedelta(text.str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True), errors="coerce"), known
            )
        times = _checked(_parsed(text), known)
        return times - times.dt.normalize()
    is_year_last = known.str.fullmatch(f"(?:{_YEAR_LAST}){_TIME}")
    if (is_year_last | known.str.fullmatch(f"(?:{_YEAR_FIRST}|{_MONTH_NAMED}){_TIME}")).mean() <= 0.5:
        return None
    if not is_year_last.any():
        dates = _parsed(text)
        are_seasons = known.str.fullmatch(r"\d{4}-\d\d").all() and dates.count() < len(known)  # as in 2019-20
        return None if are_seasons or not dates.count() else _checked(dates, known)
    first, second = (known[is_year_last].str.extract(r"(\d+)\D(\d+)")[k].astype(int) for k in (0, 1))
    if (first > 12).any() == (second > 12).any() and (first != second).any():
        example = known[is_year_last][first != second].iloc[0]
        raise ValueError(
            f"In the column {text.name!r}, {example!r} may have the day or the month first. Save the dates as "
            "YYYY-MM-DD, or leave them out with --exclude."
        )
    dates = _parsed(text)
    dates[is_year_last[is_year_last].index] = _parsed(known[is_year_last], dayfirst=bool((first > 12).any()))
    return _checked(dates, known)


def as_number(values: pd.Series) -> pd.Series:
    """Return dates in years, as in 2022.75, and times in hours. ``attrs["unit"]`` says which."""
    if values.dtype.kind == "m":
        numbers = values.dt.total_seconds() / 3600
    else:
        numbers = 1970 + (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=365.2425)
    numbers = numbers.astype("float64")
    numbers.attrs["unit"] = "hours" if values.dtype.kind == "m" else "years"
    return numbers


def _parsed(text: pd.Series, *, dayfirst: bool = False) -> pd.Series:
    return pd.to_datetime(text, format="mixed", dayfirst=dayfirst, utc=True, errors="coerce")


def _checked(values: pd.Series, known: pd.Series) -> pd.Series:
    if len(stray := known[values[known.index].isna()]):
        raise ValueError(
            f"The value {stray.iloc[0][:60]!r} in row {stray.index[0]} of the column {known.name!r} is no date "
            "or time, but most of that column is. Correct or empty the cell."
        )
    return values
