"""Table files as grids of cells: CSV and TSV, gzipped or not, and xlsx."""

import csv
import io
import itertools
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.csv
from numpy.typing import NDArray

from rate_torch.io.cells import NUMBER
from rate_torch.io.files import read_text
from rate_torch.io.workbooks import read_workbook

#: The most columns of a table, and the most bytes in one line.
MAX_COLUMNS, MAX_LINE_BYTES = 250_000, 2**23

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_LINES = 60
_TEXT = pyarrow.string()


def read_cells(path: Path) -> pd.DataFrame:
    """Return the cells as stripped text, indexed by their row in the file. Empty rows and columns are left out."""
    table, rows = read_workbook(path) if path.suffix.lower() == ".xlsx" else _delimited(path)
    # In Arrow, because on a wide table pandas takes longer over each column than parsing did.
    columns = table.columns
    del table
    kept = np.zeros(len(rows), bool)
    for j, column in enumerate(columns):
        trimmed = pyarrow.compute.utf8_trim_whitespace(column)
        column = column if trimmed.equals(column) else trimmed
        filled = pyarrow.compute.binary_length(column).to_numpy() > 0
        kept |= filled
        columns[j] = column if filled.any() else None
    for j, column in enumerate(columns if not kept.all() else ()):
        columns[j] = column and column.filter(kept)
    arrays = (pd.arrays.ArrowExtensionArray(column) for column in columns if column is not None)
    return pd.DataFrame(dict(enumerate(arrays)), rows[kept], copy=False)


def _delimited(path: Path) -> tuple[pyarrow.Table, NDArray[Any]]:
    text = read_text(path)
    _require_short_lines(text, path)
    sample = list(itertools.islice(io.StringIO(text[:MAX_LINE_BYTES], newline=None), 2 * _SAMPLE_LINES))
    if (most := max(sample[0].count(separator) for separator in _SEPARATORS[:-1])) > MAX_COLUMNS:
        raise ValueError(
            f"{path} has about {most:,} columns, and the limit is {MAX_COLUMNS:,}. Use fewer, or a .bed file."
        )
    separator, width = _dialect([line for line in sample if line.strip() and line[0] != "#"][:_SAMPLE_LINES], path)
    if separator == " ":  # any run of blanks, as in PLINK's files
        text = "\n".join(" ".join(line.split()) for line in text.splitlines())
    has_quotes = '"' in text
    content = text.encode()
    del text
    odd: dict[int, list[str]] = {}

    def keep_aside(row: Any) -> str:
        odd[row.number] = [] if row.text.startswith("#") else _cells_of(row.text, separator)
        return "skip"

    names = [str(j) for j in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.py_buffer(content),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=MAX_LINE_BYTES + 2),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=keep_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, _TEXT)),
        )
    except pyarrow.ArrowException as error:
        raise ValueError(
            f"{path} is not a table that can be read. A quote may never be closed. ({str(error)[:200]})"
        ) from error
    table, rows = _with_odd_rows(table, odd, path)
    if has_quotes:
        _require_closed_quotes(table, rows, separator, path)
    return table, rows


def _require_short_lines(text: str, path: Path) -> None:
    for place in range(0, len(text), MAX_LINE_BYTES):  # a line over the limit holds one of these places
        near = text[max(place - MAX_LINE_BYTES, 0) : place], text[place : place + MAX_LINE_BYTES + 1]
        before = len(near[0]) - 1 - max(map(near[0].rfind, "\r\n"))
        after = min((end for end in map(near[1].find, "\r\n") if end >= 0), default=len(near[1]))
        if before + after > MAX_LINE_BYTES:
            raise ValueError(
                f"A line of {path} is over {MAX_LINE_BYTES >> 20} MB, the limit. Check that it is a table."
            )


def _cells_of(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator))
    except csv.Error:  # a field too long to be one
        return [line]


def _require_closed_quotes(table: pyarrow.Table, rows: NDArray[Any], separator: str, path: Path) -> None:
    """Refuse a cell that holds what looks like whole rows, as it does after a stray quote."""
    for column in table.columns:
        has_lines = pyarrow.compute.match_substring(column, "\n").to_numpy()
        for row, cell in zip(rows[has_lines], column.filter(has_lines).to_pylist(), strict=True):
            lines = cell.splitlines()
            fields = (line.split(separator) for line in lines[1:])
            whole = sum(len(row) == table.num_columns and any(re.fullmatch(NUMBER, f) for f in row) for row in fields)
            if separator != " " and whole >= max(len(lines) / 2, 1) - 0.5:
                raise ValueError(
                    f"A quote in row {row} of {path}, before {lines[0][:30]!r}, is not closed there, and swallows the "
                    f"next {len(lines) - 1:,} line(s). Close or delete it."
                )


def _with_odd_rows(table: pyarrow.Table, odd: dict[int, list[str]], path: Path) -> tuple[pyarrow.Table, NDArray[Any]]:
    """Account for the rows with another number of cells: titles, and a header that lacks R's row-name column.

    Returns the table, and the place in the file of each of its rows.
    """
    width = table.num_columns
    rows = np.setdiff1d(np.arange(len(table) + len(odd)) + 1, list(odd))
    used = rows[np.any([column.to_numpy() != "" for column in table.columns[-2:]], axis=0)]
    first = used[0] if len(used) else 0
    header = 0
    for number, row in odd.items():
        if number > first and any(cell.strip() for cell in row):
            raise ValueError(
                f"Row {number} of {path} has {len(row)} cell(s), but the others have {width}. The file may be cut "
                "off, a value may hold the separator without quotes, or a quote may not be closed. Mend or delete that "
                "row."
            )
        if number < first and len(row) == width - 1 > 1:
            header = number
    if not header:
        return table, rows
    top = pyarrow.table([pyarrow.array([cell], _TEXT) for cell in ("", *odd[header])], table.column_names)
    return pyarrow.concat_tables([top, table.filter(rows >= first)]), np.r_[header, rows[rows >= first]]


def _dialect(lines: list[str], path: Path) -> tuple[str, int]:
    """Return the separator that splits the most lines into the same number of cells, and that number."""
    options = []
    for separator in _SEPARATORS:
        rows = [" ".join(line.split()) for line in lines] if separator == " " else lines
        try:
            widths = Counter(len(row) for row in csv.reader(rows, delimiter=separator) if len(row) > 1)
        except csv.Error:  # a field too long to be one
            continue
        for width, count in widths.most_common(1):
            # Blanks are also found inside cells, so they must do clearly better than a real separator.
            options.append((count / (1 + (separator == " ")), separator, width))
    if not options or max(options)[0] < len(lines) / 8:
        if path.suffix.lower() in (".csv", ".tsv", ".txt", ".gz"):
            return ",", 1
        raise ValueError(f"{path} is not a table. Use CSV, TSV, .xlsx, Parquet, or one of the genotype formats.")
    return max(options, key=lambda option: option[0])[1:]
