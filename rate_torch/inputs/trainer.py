"""A Lightning trainer's data as rows. The trainer is duck-typed, so both of Lightning's packages work."""

import functools
import math
from dataclasses import replace
from typing import Any

from torch.utils.data import DataLoader

from rate_torch.inputs.loaders import LoaderRows
from rate_torch.inputs.rows import Rows, Selector
from rate_torch.inputs.sources import rows_of


def training_rows(trainer: Any, data: Any = None, inputs: Selector | None = None) -> Rows:
    """Return ``data``, or else the training set."""
    if data is not None:
        return _rows(trainer, data, inputs, math.inf)
    loader = trainer.train_dataloader
    if not isinstance(loader, DataLoader):
        raise ValueError(
            f"The training data is a {type(loader).__name__}, not a single DataLoader, so its rows cannot be read "
            "again. Train on one DataLoader, or give RATECallback the rows to explain as data=."
        )
    steps = trainer.max_steps * trainer.accumulate_grad_batches if trainer.max_steps > 0 else math.inf
    return _rows(trainer, loader, inputs, min(trainer.num_training_batches, steps))


def testing_rows(trainer: Any, inputs: Selector | None) -> Rows:
    loaders = trainer.test_dataloaders
    loader = loaders[0] if isinstance(loaders, list | tuple) and len(loaders) == 1 else loaders
    if not isinstance(loader, DataLoader):
        raise ValueError(
            f"The test data is a {type(loader).__name__}, not a single DataLoader. Test on one at a time, or call "
            "discover() yourself."
        )
    return _rows(trainer, loader, inputs, trainer.num_test_batches[0])


def _rows(trainer: Any, data: Any, inputs: Selector | None, n_batches: float) -> Rows:
    """A loader's batches pass through the batch-transfer hooks."""
    rows = rows_of(data, inputs=inputs)
    if not isinstance(rows, LoaderRows):
        return rows
    endless = rows.indices is None and n_batches < math.inf  # a stream may never end, so read what the trainer reads
    return replace(
        rows, transfer=functools.partial(_transfer, trainer), max_batches=int(n_batches) if endless else None
    )


def _transfer(trainer: Any, batch: Any) -> Any:
    stage = trainer.state.stage
    trainer.validating = True  # so that augmentation guarded by trainer.training stays off
    try:
        batch = trainer.precision_plugin.convert_input(batch)
        batch = trainer.lightning_module._on_before_batch_transfer(batch)
        return trainer.strategy.batch_to_device(batch)
    finally:
        trainer.state.stage = stage
