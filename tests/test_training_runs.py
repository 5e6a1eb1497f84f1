"""The callback and BayesianMLP under the trainer's less usual settings."""

import datetime

import fsspec
import pandas as pd
import pytest
import pytorch_lightning
import torch
from lightning.pytorch import LightningDataModule, callbacks
from lightning.pytorch.loggers import CSVLogger
from matplotlib.figure import Figure
from torch import nn
from torch.testing import assert_close

import rate_torch as rt
from rate_torch.callbacks import RATECallback
from rate_torch.models import BayesianMLP
from rate_torch.posteriors import MCDropout
from tests.modules import DropoutModule
from tests.pyro_models import X, Y
from tests.test_callback import assert_explains
from tests.training import QUIET, fit, loader, trainer

pytestmark = pytest.mark.filterwarnings("error:RATECallback")


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("kind", ["StochasticWeightAveraging", "WeightAveraging"])
def test_it_explains_the_averaged_weights(kind, first):
    if not hasattr(callbacks, kind):
        pytest.skip("this Lightning has no such callback")
    averaging = getattr(callbacks, kind)(*[0.05, 2] if kind.startswith("S") else [], device="cpu")
    callback = RATECallback(4, posterior=MCDropout)
    module = DropoutModule()
    module.network[1] = nn.Identity()  # with batch normalisation, SWA adds an epoch
    fit(module, *(callback, averaging) if first else (averaging, callback), epochs=8)
    assert_explains(callback, MCDropout(module))
    assert callback.epochs == [4, 8]


def test_it_follows_reloaded_data():
    class Growing(LightningDataModule):
        def train_dataloader(self):
            count = 20 * (self.trainer.current_epoch + 2)
            return loader(X[:count], Y[:count])

    callback = RATECallback(1)
    fit(BayesianMLP(4), callback, data=Growing(), epochs=3, reload_dataloaders_every_n_epochs=1)
    assert [result.n_rows for result in callback.history] == [40, 60, 80]


@pytest.mark.parametrize(
    "when", [{"every_n_train_steps": 3}, {"train_time_interval": datetime.timedelta(microseconds=1)}], ids=str
)
def test_a_checkpoint_by_steps_sees_fresh_values(when, tmp_path):
    saving = callbacks.ModelCheckpoint(tmp_path, monitor="rate/ess", save_top_k=-1, **when)
    fit(BayesianMLP(4), RATECallback(), saving, epochs=2, enable_checkpointing=True)
    assert len(saving.best_k_models) >= 3
    for path, ess in saving.best_k_models.items():
        assert rt.explain(BayesianMLP.load_from_checkpoint(path), X).ess == pytest.approx(float(ess), rel=1e-4)


def test_it_writes_to_a_remote_logger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    callback = RATECallback()
    fit(BayesianMLP(4), callback, logger=CSVLogger("memory://runs", version=0))
    with fsspec.open("memory://runs/lightning_logs/version_0/importance.csv") as file:
        assert list(pd.read_csv(file)["feature"]) == callback.result.top()
    assert not list(tmp_path.iterdir())


def test_two_callbacks_that_differ_only_in_their_data_resume_their_own_history(tmp_path):
    def pair():
        return RATECallback(1, data=X[:50]), RATECallback(1, data=X[50:])

    saving, resumed = callbacks.ModelCheckpoint(tmp_path), pair()
    fit(BayesianMLP(4), *pair(), saving, epochs=2, enable_checkpointing=True)
    trainer(*resumed, epochs=3).fit(BayesianMLP(4), loader(), ckpt_path=saving.best_model_path)
    assert [[result.n_rows for result in callback.history] for callback in resumed] == [[50] * 3, [30] * 3]
    assert resumed[0].state_key == RATECallback().state_key.replace("True)", "False)"), "as in format 1"


def test_the_network_with_mixed_precision_and_clipping():
    model = fit(BayesianMLP(4), epochs=15, precision="bf16-mixed", gradient_clip_val=1.0)
    assert (model.predict(X) - Y).square().mean() < 0.3


def test_the_network_trains_alike_under_both_packages():
    torch.manual_seed(1)
    model, callback = BayesianMLP(4), RATECallback()
    pytorch_lightning.Trainer(max_epochs=4, callbacks=[callback], **QUIET).fit(model, loader())
    torch.manual_seed(1)
    assert_close(model.state_dict(), fit(BayesianMLP(4)).state_dict())
    assert_explains(callback, model)


def test_outputs_keep_the_models_numbers():
    images = torch.randn(200, 3, 3)
    slopes = torch.eye(9) + 0.05 * torch.randn(20, 9, 9)
    result = rt.explain(lambda x: x.flatten(1) @ slopes, images, outputs=[7, 2])
    assert [int(result.importance_map(c).argmax()) for c in (7, 2)] == [7, 2]
    assert result.plot_image(7, ax=Figure().add_subplot()).get_title("left").endswith("output 7")
    assert {"rate_7", "rate_2"} <= set(result.to_frame())
    with pytest.raises(ValueError, match=r"Choose from \[7, 2\]"):
        result.importance_map(0)
