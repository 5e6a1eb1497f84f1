"""One progress bar for a whole training run."""

from typing import Any

from lightning.pytorch import Callback
from rich.console import Console
from rich.progress import Progress


class EpochProgress(Callback):
    """Counts epochs. Lightning's own bar restarts at each one, which on small data is only a flicker."""

    def __init__(self, console: Console) -> None:
        self.progress = Progress(console=console)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self.task = self.progress.add_task("Training", total=trainer.max_epochs)
        self.progress.start()

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self.progress.advance(self.task)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self.progress.stop()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.progress.stop()
