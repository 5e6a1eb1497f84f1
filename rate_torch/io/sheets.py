"""Table files as grids of cells: CSV and TSV, gzipped or not, xlsx and Parquet."""

import csv
import functools
import gzip
import io
import itertools
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.csv
import python_calamine
from numpy.typing import NDArray

#: The most bytes in a table file, packed or unpacked, and in an unpacked workbook.
MAX_BYTES, MAX_WORKBOOK_BYTES = 2**30, 2**28

#: The most columns of a table, the most bytes in one line, and the most cells in the rectangle of a sheet.
MAX_COLUMNS, MAX_LINE_BYTES, MAX_SHEET_CELLS = 250_000, 2**23, 2**24

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_LINES = 60
_TEXT = pyarrow.string()
_BLOCK_BYTES = 2**24


def require_file(path: Path, limit: int | None = MAX_BYTES) -> None:
    if not path.is_file():
        raise ValueError(f"There is no file {path}. Check the path.")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty.")
    if limit is not None:
        _require_size(path, path.stat().st_size, limit)


def _require_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f"{path} holds more than {limit // 2**20:,} MB, the limit for its kind of file. Use fewer rows or "
            "columns, a PLINK .bed file for genotypes, or the Python library."
        )


def read_text(path: Path) -> str:
    require_file(path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            _require_size(path, file.seek(MAX_BYTES + 1) if isinstance(file, gzip.GzipFile) else 0, MAX_BYTES)
            file.seek(0)
            text = file.read().decode("utf-8-sig")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut off or is not a gzip file. Copy it again.") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. If it is a table, save it as 'CSV UTF-8' or as .xlsx.") from error
    if "\0" in text or not text or text.isspace():
        raise ValueError(f"{path} is empty or is not UTF-8 text. If it is a table, save it as 'CSV UTF-8' or as .xlsx.")
    return text


def read_parquet(path: Path, is_wanted: Callable[[str], bool]) -> pd.DataFrame:
    """Return the table with its types. A column that is not wanted is not read, and comes back empty."""
    import pyarrow.parquet

    require_file(path)
    try:
        schema = pyarrow.parquet.read_schema(path)
        wanted = [name for name in schema.names if is_wanted(name)]
        metadata = pyarrow.parquet.read_metadata(path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = [group.column(j) for group in groups for j in range(group.num_columns)]
        stored = sum(chunk.total_uncompressed_size for chunk in chunks if is_wanted(chunk.path_in_schema))
        _require_size(path, max(stored, 4 * metadata.num_rows * len(wanted)), MAX_BYTES)
        # A text that is repeated in many rows stays one copy.
        texts = [name for name in wanted if schema.field(name).type in (pyarrow.string(), pyarrow.large_string())]
        table = pyarrow.parquet.read_pandas(path, wanted, read_dictionary=texts).to_pandas(self_destruct=True)
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is cut off or is not a Parquet file. ({error})") from error
    if not isinstance(table.index, pd.RangeIndex) or table.index.name:
        table = table.reset_index(names=[name or "" for name in table.index.names])
    texts = [name for name in texts if name in table]
    counts = (table[name].value_counts() for name in texts)
    _require_size(path, sum(len(text) * count for each in counts for text, count in each.items()), MAX_BYTES)
    unread = dict.fromkeys((name for name in schema.names if name not in wanted and name not in table), np.nan)
    table = table.astype(dict.fromkeys(texts, pd.ArrowDtype(_TEXT))).assign(**unread)
    return table.set_axis(range(1, len(table) + 1))


def read_cells(path: Path) -> pd.DataFrame:
    """Return the cells as stripped text, indexed by their row in the file. Empty rows and columns are left out."""
    table, rows = _workbook(path) if path.suffix.lower() == ".xlsx" else _delimited(path)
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


def _workbook(path: Path) -> tuple[pyarrow.Table, NDArray[Any]]:
    require_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            _require_size(path, sum(part.file_size for part in archive.infolist()), MAX_WORKBOOK_BYTES)
            for name in (name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)):
                _require_compact(archive.read(name), path)
        sheets = pd.read_excel(path, None, header=None, dtype=str, keep_default_na=False, engine="calamine")
    except (zipfile.BadZipFile, python_calamine.CalamineError) as error:
        raise ValueError(f"{path} is cut off or is not an .xlsx workbook. Save it again.") from error
    tables = {name: sheet for name, sheet in sheets.items() if min(sheet.shape) > 1}
    if len(tables) != 1:
        raise ValueError(
            f"{path} must have one sheet with a table, but has {list(tables)}. Save that sheet on its own."
        )
    (sheet,) = tables.values()
    columns = {str(j): pyarrow.array(column.fillna("").tolist(), _TEXT) for j, column in sheet.items()}
    return pyarrow.table(columns), sheet.index.to_numpy() + 1


def _require_compact(sheet: bytes, path: Path) -> None:
    """Refuse a sheet with a stray cell far from its table, because the whole rectangle around them would be read."""
    n_cells = 0
    lowest = widest = (0, b"")
    for letters, digits in map(re.Match.groups, re.finditer(rb'<c [^>]*?r="([A-Z]+)(\d+)"[^>]*(?<!/)>', sheet)):
        n_cells += 1
        lowest = max(lowest, (int(digits), letters + digits))
        widest = max(widest, (int(letters, 36), letters + digits))
    n_columns = functools.reduce(lambda n, letter: 26 * n + letter - 64, widest[1].rstrip(b"0123456789"), 0)
    if lowest[0] * n_columns > min(MAX_SHEET_CELLS, max(100 * n_cells, 2**20)):
        cells = " and ".join(sorted({lowest[1].decode(), widest[1].decode()}))
        raise ValueError(
            f"A sheet of {path} reaches out to {cells}, but has only {n_cells:,} filled cells. Delete any stray cell "
            "far from the table, or save the table as CSV."
        )


def _delimited(path: Path) -> tuple[pyarrow.Table, NDArray[Any]]:
    text = read_text(path)
    if re.match(f"[^\\r\\n]{{{MAX_LINE_BYTES}}}", text):
        raise ValueError(f"The first line of {path} is over {MAX_LINE_BYTES >> 20} MB, the limit. Is it a table?")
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
        if len(row.text) > MAX_LINE_BYTES:
            return "error"
        odd[row.number] = [] if row.text.startswith("#") else _cells_of(row.text, separator)
        return "skip"

    names = [str(j) for j in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.py_buffer(content),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=keep_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, _TEXT)),
        )
    except pyarrow.ArrowException as error:
        raise ValueError(
            f"{path} is not a table that can be read. A line may be over {MAX_LINE_BYTES >> 20} MB, the limit, or a "
            f"quote may never be closed. ({str(error)[:200]})"
        ) from error
    table, rows = _with_odd_rows(table, odd, path)
    if has_quotes:
        _require_closed_quotes(table, rows, separator, path)
    return table, rows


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
            whole = sum(line.count(separator) >= table.num_columns - 1 for line in lines[1:])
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
