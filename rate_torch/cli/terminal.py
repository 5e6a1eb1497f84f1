"""What the commands share: messages, progress, errors without a traceback, and the output folder."""

import functools
import os
import shlex
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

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
    console = Console(stderr=True)
    columns = TextColumn(description, markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console) as progress:
        task = progress.add_task("", total=None)
        yield lambda share: progress.update(task, total=1, completed=min(share, 0.999))
        progress.update(task, total=1, completed=1)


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
            words += [f"--{option}", str(item)]
    return shlex.join(words)


class Folder:
    """The output folder. Making one checks, before any work, that its files may be written."""

    def __init__(self, path: Path, names: Iterable[str], force: bool) -> None:
        self.path = path
        self.names = list(names)
        existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK) or any((path / n).is_dir() for n in self.names):
            raise ValueError(f"Cannot write results to {path}. Choose a folder that you may write to with --out.")
        if not force and (taken := [name for name in self.names if (path / name).exists()]):
            raise ValueError(
                f"{path} already holds {', '.join(taken)}. Choose another --out, or replace them with --force."
            )

    @contextmanager
    def writing(self) -> Iterator[list[Path]]:
        """Yield a path for each file. They replace the old files only once all have been written."""
        from rate_torch._base.storage import replacing

        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:
            yield [files.enter_context(replacing(self.path / name)) for name in self.names]

    def announce(self) -> None:
        say(f"\nWrote {', '.join(self.names)} to {self.path}")
