"""Tables as files."""

from pathlib import Path
from typing import IO

import pandas as pd


def write_csv(table: pd.DataFrame, path: Path | IO[bytes], separator: str = ",", gap: str = "") -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = [str(name) for name in table if pd.api.types.is_string_dtype(table[name])]
    safe = {name: table[name].str.replace(r"^([=+\-@\t\r][\s\S])", r"'\1", regex=True) for name in text}
    table.assign(**safe).to_csv(path, index=False, sep=separator, na_rep=gap)
