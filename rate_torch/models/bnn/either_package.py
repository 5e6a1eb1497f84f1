"""A LightningModule for the Trainers of both ``lightning.pytorch`` and ``pytorch_lightning``."""

from typing import TYPE_CHECKING

import pytorch_lightning
from lightning.pytorch import LightningModule

if TYPE_CHECKING:
    AnyLightningModule = LightningModule
else:

    class AnyLightningModule(LightningModule, pytorch_lightning.LightningModule):
        # One package takes the other's placeholders for hooks that are in use. Both skip a hook that is None.
        train_dataloader = val_dataloader = test_dataloader = predict_dataloader = None
        configure_model = configure_sharded_model = None
