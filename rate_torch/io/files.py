"""Opening a file, within the limit on its size."""

import gzip
import zlib
from pathlib import Path

#: The most bytes in a table file, packed or unpacked.
MAX_BYTES = 2**30


def require_file(path: Path, limit: int | None = MAX_BYTES) -> None:
    if not path.is_file():
        raise ValueError(f"There is no file {path}. Check the path.")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty.")
    if limit is not None:
        require_size(path, path.stat().st_size, limit)


def require_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f"{path} holds more than {limit // 2**20:,} MB, the limit for its kind of file. Use fewer rows or "
            "columns, a PLINK .bed file for genotypes, or the Python library."
        )


def read_text(path: Path) -> str:
    require_file(path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            require_size(path, file.seek(MAX_BYTES + 1) if isinstance(file, gzip.GzipFile) else 0, MAX_BYTES)
            file.seek(0)
            text = file.read().decode("utf-8-sig")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut off or is not a gzip file. Copy it again.") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. If it is a table, save it as 'CSV UTF-8' or as .xlsx.") from error
    if "\0" in text or not text or text.isspace():
        raise ValueError(f"{path} is empty or is not UTF-8 text. If it is a table, save it as 'CSV UTF-8' or as .xlsx.")
    return text
