"""Quiet, short Lightning runs."""

import inspect

from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, TensorDataset

from tests.pyro_models import X, Y

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


#: Lightning 2.5 has no such option.
WEIGHTS_ONLY = {"weights_only": True} if "weights_only" in inspect.signature(Trainer.fit).parameters else {}


def loader(x=X, y=Y, **options):
    return DataLoader(TensorDataset(x, y), **{"batch_size": 16, "shuffle": True} | options)


def trainer(*callbacks, epochs=4, **options):
    return Trainer(max_epochs=epochs, callbacks=list(callbacks), **QUIET | options)


def fit(module, *callbacks, data=None, validation=None, **options):
    trainer(*callbacks, **options).fit(module, loader() if data is None else data, validation)
    return module
