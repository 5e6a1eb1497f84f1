"""What the commands share: messages, progress, and errors without a traceback."""

import functools
import gc
import io
import shlex
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from rate_torch.cli.ranks import is_first
from rate_torch.views.text import printable

if TYPE_CHECKING:
    import torch


def say(*lines: str, style: str | None = None, error: bool = False) -> None:
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=error)
    for line in "\n".join(lines).split("\n") if lines else ():
        console.print(printable(line, 2000), style=style)


def reported(command: Callable[..., None]) -> Callable[..., None]:
    """Show a user's mistake as one message with exit code 1, and a warning as one line."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        for stream in (sys.stdout, sys.stderr):  # a legacy encoding lacks R² and many of the user's letters
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", style="yellow", error=True)
                command(**arguments)
        except (ValueError, OSError, MemoryError) as error:
            say(f"Error: {error}", style="red", error=True)
            raise typer.Exit(1) from error

    return run


@contextmanager
def step(description: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, which pulses until the yielded function is told what share is done."""
    console = Console(stderr=True, quiet=not is_first())
    columns = TextColumn(description, markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console) as progress:
        task = progress.add_task("", total=None)
        yield lambda share: progress.update(task, total=1, completed=min(share, 0.999))
        progress.update(task, total=1, completed=1)


@contextmanager
def reading() -> Iterator[None]:
    """A command's first step, in which the libraries load. Their objects stay, so the collector can skip them."""
    gc.disable()
    try:
        with step("Reading"):
            yield
    finally:
        gc.freeze()
        gc.enable()


def device_named(name: str) -> "torch.device":
    import torch

    usable = [
        "cpu",
        *(["cuda"] if torch.cuda.is_available() else []),
        *(f"cuda:{i}" for i in range(torch.cuda.device_count())),
    ]
    if name not in usable:
        raise ValueError(f"--device {name} is not available here. Choose from {usable}.")
    return torch.device(name)


def command_line(name: str, paths: Iterable[Path], options: Mapping[str, Any]) -> str:
    """Return the command that repeats a run, with every option spelled out."""
    words = ["rate-torch", name, *map(str, paths)]
    for option, value in options.items():
        for item in value if isinstance(value, list) else [] if value is None else [value]:
            words += [f"--{option.replace('_', '-')}", str(item)]
    return shlex.join(words)
