"""A Lightning trainer's data as rows. The trainer is duck-typed, so both of Lightning's packages work."""

import functools
import logging
import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader

from rate_torch.rows import LoaderRows, Rows, Selector


def training_rows(trainer: Any, data: Any = None, inputs: Selector | None = None) -> Rows:
    """Return ``data``, or else the training set. A loader's batches pass through the batch-transfer hooks."""
    limit = math.inf
    if data is None:
        data = trainer.train_dataloader
        if not isinstance(data, DataLoader):
            raise ValueError(
                f"The training data is a {type(data).__name__}, not a single DataLoader, so its rows cannot be read "
                "again. Train on one DataLoader, or give RATECallback the rows to explain as data=."
            )
        steps = trainer.max_steps * trainer.accumulate_grad_batches if trainer.max_steps > 0 else math.inf
        limit = min(trainer.num_training_batches, steps)
    rows = Rows.of(data, inputs=inputs)
    if not isinstance(rows, LoaderRows):
        return rows
    endless = rows.indices is None and limit < math.inf  # a stream may never end, so read what training reads
    return replace(rows, transfer=functools.partial(_transfer, trainer), max_batches=int(limit) if endless else None)


def _transfer(trainer: Any, batch: Any) -> Any:
    stage = trainer.state.stage
    trainer.validating = True  # so that augmentation guarded by trainer.training stays off
    try:
        batch = trainer.precision_plugin.convert_input(batch)
        batch = trainer.lightning_module._on_before_batch_transfer(batch)
        return trainer.strategy.batch_to_device(batch)
    finally:
        trainer.state.stage = stage


def train_quietly(
    module: Any, loader: Any, n_steps: int, device: torch.device, on_progress: Callable[[float], None], *callbacks: Any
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
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(module, loader)
