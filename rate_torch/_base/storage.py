"""Files that are written whole or not at all."""

import json
import os
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

_KEY = "rate_torch"

DAMAGED = "{} is cut off or damaged, or is not a saved result. Copy it again, or save the result anew."


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of ``path`` only if the block finishes."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield partial
        with partial.open("ab") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_state(state: Mapping[str, Any], path: str | Path) -> None:
    """Write the tensors as safetensors, and everything else as JSON in its metadata."""
    tensors = {name: value.contiguous().clone() for name, value in state.items() if isinstance(value, Tensor)}
    plain = json.dumps({name: value for name, value in state.items() if name not in tensors})
    with replacing(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, {_KEY: plain, "crc32": _checksum(plain, tensors)}))


def load_state(path: str | Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        state = {name: _tuples(value) for name, value in json.loads(metadata[_KEY]).items()} | tensors
        if state["format"] == 1:  # it has no checksum, and no NaN
            is_whole = not any(values.isnan().any() for values in tensors.values())
        else:
            is_whole = metadata["crc32"] == _checksum(metadata[_KEY], tensors)
    except (safetensors.SafetensorError, KeyError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(DAMAGED.format(path)) from error
    if not is_whole:
        raise ValueError(DAMAGED.format(path))
    return state


def _checksum(plain: str, tensors: Mapping[str, Tensor]) -> str:
    checksum = zlib.crc32(plain.encode())
    for name, values in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{values.dtype}{tuple(values.shape)}".encode(), checksum)
        checksum = zlib.crc32(values.numpy().tobytes(), checksum)
    return str(checksum)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
