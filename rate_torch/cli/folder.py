"""The folder that a command writes to."""

import os
import platform
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from rate_torch.cli.terminal import say

_STAGING = ".rate-torch"

#: What ``fit`` and ``score`` may write.
RANKING_FILES = (
    *("importance.csv", "discoveries.csv", "loci.csv", "pairs.csv", "sumstats.tsv", "report.html", "report_figures/"),
    *("result.safetensors", "discoveries.safetensors"),
)


class Folder:
    """Making one checks, before any work, that its files may be written. A name that ends in / is a folder."""

    def __init__(self, path: Path, names: Iterable[str], force: bool) -> None:
        self.path = path
        self.names = list(names)
        self.force = force
        existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
        is_blocked = any((path / name).is_dir() != name.endswith("/") for name in self._taken())
        if not existing.is_dir() or not os.access(existing, os.W_OK) or is_blocked:
            raise ValueError(f"Cannot write results to {path}. Choose a folder that you may write to with --out.")
        if not force and (taken := self._taken()):
            raise ValueError(
                f"{path} already holds {', '.join(taken)}. Choose another --out, or replace them with --force."
            )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a folder to write the files to. They take the place of the old ones only once all are complete."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._clear_leftovers()
        staging = Path(tempfile.mkdtemp(prefix=f"{_STAGING}-{_machine()}-{os.getpid()}-", dir=self.path))
        try:
            yield staging
            self.written = [name for name in self.names if (staging / name).exists()]
            for file in (file for file in staging.rglob("*") if file.is_file()):
                with file.open("ab") as opened:
                    os.fsync(opened.fileno())
            if not self.force:
                self._claim(staging)
            for name in self.names:
                if name.endswith("/"):
                    shutil.rmtree(self.path / name, ignore_errors=True)
                if name in self.written:
                    (staging / name).replace(self.path / name)
                else:  # it would belong to an earlier run
                    (self.path / name).unlink(missing_ok=True)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def announce(self) -> None:
        say(f"\nWrote {', '.join(self.written)} to {self.path}")

    def _taken(self) -> list[str]:
        return [name for name in self.names if (self.path / name).exists()]

    def _claim(self, staging: Path) -> None:
        """Create the first file, which only one run can do. If another run has written meanwhile, keep ours aside."""
        with suppress(FileExistsError):
            if not self._taken():
                (self.path / self.written[0]).touch(exist_ok=False)
                return
        aside = staging.rename(self.path / f"run-{uuid.uuid4().hex[:8]}")
        aside.chmod(self.path.stat().st_mode)
        raise ValueError(
            f"Another run wrote to {self.path} meanwhile, so these results are in {aside}. Give each run its own "
            "--out, or replace results with --force."
        )

    def _clear_leftovers(self) -> None:
        """Remove what runs on this machine left when they were killed."""
        for staging in self.path.glob(f"{_STAGING}-{_machine()}-*"):
            if not psutil.pid_exists(int(staging.name.split("-")[3])):
                shutil.rmtree(staging, ignore_errors=True)


def _machine() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"
