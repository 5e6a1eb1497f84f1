"""Excel workbooks."""

import functools
import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import python_calamine
from numpy.typing import NDArray

from rate_torch.io.files import require_file, require_size

#: The most bytes in an unpacked workbook, and the most cells in the rectangle around those of a sheet.
MAX_WORKBOOK_BYTES, MAX_SHEET_CELLS = 2**28, 2**24


def read_workbook(path: Path) -> tuple[pyarrow.Table, NDArray[Any]]:
    """Return the one sheet's cells as text, and the number of each row."""
    require_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            require_size(path, sum(part.file_size for part in archive.infolist()), MAX_WORKBOOK_BYTES)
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
    columns = {str(j): pyarrow.array(column.fillna("").tolist(), pyarrow.string()) for j, column in sheet.items()}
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
