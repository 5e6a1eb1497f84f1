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

import pandas as pd
import pyarrow
import pyarrow.csv
import python_calamine

#: The most bytes in a table file, packed or unpacked, and in an unpacked workbook.
MAX_BYTES, MAX_WORKBOOK_BYTES = 2**30, 2**28

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLE_LINES = 60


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
    if "\0" in text or not text.strip():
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
    cells = _workbook(path) if path.suffix.lower() == ".xlsx" else _delimited(path)
    cells = pd.DataFrame({j: column.str.strip() for j, column in cells.items()}, index=cells.index)
    filled = cells != ""
    return cells.loc[filled.any(axis=1), filled.any(axis=0)]


def _workbook(path: Path) -> pd.DataFrame:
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
    return sheet.fillna("").set_axis(sheet.index + 1)


def _delimited(path: Path) -> pd.DataFrame:
    text = read_text(path)
    sample = list(itertools.islice(io.StringIO(text[: 2**25], newline=None), 2 * _SAMPLE_LINES))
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
            pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=2**24),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=keep_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
        )
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is not a table that can be read. ({error})") from error
    cells = table.to_pandas(types_mapper={pyarrow.string(): pd.StringDtype("pyarrow")}.get)
    cells.index = pd.RangeIndex(1, len(cells) + len(odd) + 1).difference(list(odd))
    return _with_odd_rows(cells, odd, path)


def _with_odd_rows(cells: pd.DataFrame, odd: dict[int, list[str]], path: Path) -> pd.DataFrame:
    """Account for the rows with another number of cells: titles, and a header that lacks R's row-name column."""
    width, used = cells.shape[1], cells.index[(cells.iloc[:, -2:] != "").any(axis=1)]
    first, header = used[0] if len(used) else 0, None
    for number, row in odd.items():
        if number > first and any(cell.strip() for cell in row):
            raise ValueError(
                f"Row {number} of {path} has {len(row)} cell(s), but the others have {width}. The file may be cut "
                "off, or a value may hold the separator without quotes. Mend or delete that row."
            )
        if number < first and len(row) == width - 1 > 1:
            header = pd.DataFrame([["", *row]], index=[number], columns=cells.columns).astype(cells.dtypes)
    return cells if header is None else pd.concat([header, cells[cells.index >= first]])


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
