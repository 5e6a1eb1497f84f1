"""A LightningModule for the Trainers of both ``lightning.pytorch`` and ``pytorch_lightning``."""

import importlib
from typing import TYPE_CHECKING

from lightning.pytorch import LightningModule
from lightning_utilities.core import rank_zero

if TYPE_CHECKING:
    AnyLightningModule = LightningModule
else:
    # Importing the other package sends the notices of both to its own logger, which the user has not set up.
    _log = rank_zero.log
    _other = importlib.import_module("pytorch_lightning")
    rank_zero.log = _log

    class AnyLightningModule(LightningModule, _other.LightningModule):
        # One package takes the other's placeholders for hooks that are in use. Both skip a hook that is None.
        train_dataloader = val_dataloader = test_dataloader = predict_dataloader = None
        configure_model = configure_sharded_model = None
