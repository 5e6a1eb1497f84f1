"""Training a network for the demo, with nothing but its progress on show."""

import logging
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any


def train_quietly(
    module: Any, loader: Any, n_steps: int, on_progress: Callable[[float], None], *callbacks: Any
) -> None:
    """Fit with no logs, files or notices. ``on_progress`` hears what share of the steps is done."""
    from lightning.pytorch import Trainer
    from lightning.pytorch.callbacks import LambdaCallback

    progress = LambdaCallback(on_train_batch_end=lambda trainer, *_: on_progress(trainer.global_step / n_steps))
    log = logging.getLogger("lightning.pytorch")
    with ExitStack() as restore, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        restore.callback(log.setLevel, log.level)
        log.setLevel(logging.WARNING)
        Trainer(
            max_steps=n_steps,
            callbacks=[progress, *callbacks],
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(module, loader)
