"""Table files as grids of cells: CSV and TSV, gzipped or not, xlsx and Parquet."""

import csv
import gzip
import io
import itertools
import zipfile
import zlib
from collections import Counter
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

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_LINES = 60
_TEXT = pyarrow.large_string()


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
            content = file.read(MAX_BYTES + 1)
        _require_size(path, len(content), MAX_BYTES)
        text = content.decode("utf-8-sig")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut off or is not a gzip file. Copy it again.") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. If it is a table, save it as 'CSV UTF-8' or as .xlsx.") from error
    if "\0" in text or not text or text.isspace():
        raise ValueError(f"{path} is empty or is not UTF-8 text. If it is a table, save it as 'CSV UTF-8' or as .xlsx.")
    return text


def read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    require_file(path)
    try:
        metadata = pyarrow.parquet.read_metadata(path)
        _require_size(path, 4 * metadata.num_rows * metadata.num_columns, MAX_BYTES)
        table = pd.read_parquet(path)
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is cut off or is not a Parquet file. ({error})") from error
    if not isinstance(table.index, pd.RangeIndex) or table.index.name:
        table = table.reset_index(names=[name or "" for name in table.index.names])
    return table.set_axis(range(1, len(table) + 1))


def read_cells(path: Path) -> pd.DataFrame:
    """Return the cells as stripped text, indexed by their row in the file. Empty rows and columns are left out."""
    table, rows = _workbook(path) if path.suffix.lower() == ".xlsx" else _delimited(path)
    # In Arrow, because on a wide table pandas takes longer over each column than parsing did.
    columns = [pyarrow.compute.utf8_trim_whitespace(column) for column in table.columns]
    filled = np.array([pyarrow.compute.binary_length(column).to_numpy() > 0 for column in columns])
    kept = filled.any(axis=0)
    columns = [
        column if kept.all() else column.filter(kept) for column in itertools.compress(columns, map(np.any, filled))
    ]
    arrays = {j: pd.arrays.ArrowStringArray(column) for j, column in enumerate(columns)}
    return pd.DataFrame(arrays, rows[kept], copy=False)


def _workbook(path: Path) -> tuple[pyarrow.Table, NDArray[Any]]:
    require_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            _require_size(path, sum(part.file_size for part in archive.infolist()), MAX_WORKBOOK_BYTES)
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


def _delimited(path: Path) -> tuple[pyarrow.Table, NDArray[Any]]:
    text = read_text(path)
    sample = list(itertools.islice(io.StringIO(text[: 2**23], newline=None), 2 * _SAMPLE_LINES))
    separator, width = _dialect([line for line in sample if line.strip() and line[0] != "#"][:_SAMPLE_LINES], path)
    if separator == " ":  # any run of blanks, as in PLINK's files
        text = "\n".join(" ".join(line.split()) for line in text.splitlines())
    odd: dict[int, list[str]] = {}

    def keep_aside(row: Any) -> str:
        odd[row.number] = [] if row.text.startswith("#") else next(csv.reader([row.text], delimiter=separator))
        return "skip"

    names = [str(j) for j in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=2**27),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=keep_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, _TEXT)),
        )
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is not a table that can be read. ({error})") from error
    return _with_odd_rows(table, odd, path)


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
                "off, or a value may hold the separator without quotes. Mend or delete that row."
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
