"""Files that are written whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

_KEY = "rate_torch"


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
        partial.write_bytes(safetensors.torch.save(tensors, {_KEY: plain}))


def load_state(path: str | Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            plain = json.loads((file.metadata() or {})[_KEY])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError(
            f"{path} is cut off, or is not a saved RateResult. Copy it again, or save the result anew. ({error})"
        ) from error
    return {name: _tuples(value) for name, value in plain.items()} | tensors


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
