"""Parquet files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from rate_torch.io.files import MAX_BYTES, require_file, require_size


def read_parquet(path: Path, is_wanted: Callable[[str], bool]) -> pd.DataFrame:
    """Return the table with its types. A column that is not wanted is not read, and comes back empty."""
    require_file(path)
    try:
        schema = pyarrow.parquet.read_schema(path)
        wanted = [name for name in schema.names if is_wanted(name)]
        metadata = pyarrow.parquet.read_metadata(path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = [group.column(j) for group in groups for j in range(group.num_columns)]
        stored = sum(chunk.total_uncompressed_size for chunk in chunks if is_wanted(chunk.path_in_schema))
        require_size(path, max(stored, 4 * metadata.num_rows * len(wanted)), MAX_BYTES)
        # A text that is repeated in many rows stays one copy.
        texts = [name for name in wanted if schema.field(name).type in (pyarrow.string(), pyarrow.large_string())]
        table = pyarrow.parquet.read_pandas(path, wanted, read_dictionary=texts).to_pandas(self_destruct=True)
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is cut off or is not a Parquet file. ({error})") from error
    if not isinstance(table.index, pd.RangeIndex) or table.index.name:
        table = table.reset_index(names=[name or "" for name in table.index.names])
    texts = [name for name in texts if name in table]
    counts = (table[name].value_counts() for name in texts)
    require_size(path, sum(len(text) * count for each in counts for text, count in each.items()), MAX_BYTES)
    unread = dict.fromkeys((name for name in schema.names if name not in wanted and name not in table), np.nan)
    described = (schema.pandas_metadata or {}).get("columns", ())  # Parquet itself keeps only categories of text
    categories = [each["name"] for each in described if each["pandas_type"] == "categorical" and each["name"] in table]
    types: dict[str, Any] = dict.fromkeys(texts, pd.ArrowDtype(pyarrow.string())) | dict.fromkeys(
        categories, "category"
    )
    table = table.astype(types).assign(**unread)
    return table.set_axis(range(1, len(table) + 1))
