"""The processes that torchrun starts for one command."""

import datetime
import os
from collections.abc import Iterator
from contextlib import contextmanager

#: One process may work on a chromosome of many samples for hours while the others wait.
_PATIENCE = datetime.timedelta(days=1)


def is_first() -> bool:
    """Return whether this process is the one that speaks and writes."""
    return not _is_one_of_several() or os.environ["RANK"] == "0"


def own_device(name: str) -> str:
    """Give each process on a machine its own GPU."""
    return f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" and _is_one_of_several() else name


@contextmanager
def together() -> Iterator[None]:
    """Join any other processes, for as long as there is work to share."""
    from torch import distributed

    if not _is_one_of_several():
        yield
        return
    distributed.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _is_one_of_several() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1
