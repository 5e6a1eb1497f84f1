"""RATECallback in real training runs."""

import copy
import io
import itertools
import random

import gpytorch
import numpy as np
import pandas as pd
import pyro
import pytest
import pytorch_lightning
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

import rate_torch as rt
from rate_torch.callbacks import RATECallback
from rate_torch.models import BayesianMLP
from rate_torch.posteriors import LastLayerLaplace, MCDropout
from tests.gp_models import Exact, Variational, pyro_gp
from tests.modules import DropoutModule, Elbo, ElboModule, GPModule, ManualSVI, Steps
from tests.pyro_models import X, Y
from tests.training import QUIET, WEIGHTS_ONLY, fit, loader, trainer

pytestmark = pytest.mark.filterwarnings("error:RATECallback")


def assert_explains(callback, model, x=X):
    assert_close(callback.result.rate, rt.explain(model, x).rate, atol=1e-4, rtol=0)
    assert callback.result.n_rows == len(x)


MODULES = {
    "BayesianMLP": (lambda: BayesianMLP(4), None),
    "ELBOModule": (ElboModule, None),
    "svi.step": (ManualSVI, None),
    "GP": (lambda: GPModule(pyro_gp("variational sparse", dtype=torch.float32)), None),
    "dropout": (DropoutModule, MCDropout),
    "Laplace": (DropoutModule, lambda module: LastLayerLaplace(module, X, Y)),
}


@pytest.mark.parametrize("name", MODULES)
def test_it_explains_the_final_weights_and_does_not_change_them(name):
    make, posterior = MODULES[name]

    def run(*callbacks):
        pyro.clear_param_store()
        pyro.set_rng_seed(1)
        module = fit(make(), *callbacks, data=loader(generator=torch.Generator()), epochs=7)
        return module, (torch.rand(()).item(), np.random.rand(), random.random())

    plain, after_plain = run()
    callback = RATECallback(every_n_epochs=3, posterior=posterior)
    watched, after_watched = run(callback)
    assert_close(watched.state_dict(), plain.state_dict(), atol=0, rtol=0)
    assert after_watched == after_plain
    assert (callback.epochs, callback.history[-1]) == ([3, 6, 7], callback.result)
    assert set(callback.result.top(2)) == {"x0", "x1"}
    assert_explains(callback, posterior(watched) if posterior else watched)


def test_frozen_layers_and_persistent_workers_are_not_disturbed():
    def run(*callbacks):
        torch.manual_seed(1)
        module = DropoutModule()
        module.network[1].eval()
        data = loader(num_workers=1, persistent_workers=True, drop_last=True, batch_size=25)
        return fit(module, *callbacks, data=data, validation=loader(shuffle=False), val_check_interval=2)

    callback = RATECallback(posterior=MCDropout)
    watched = run(callback, EarlyStopping("rate/ess", patience=99))
    assert_close(watched.state_dict(), run().state_dict(), atol=0, rtol=0)
    assert_explains(callback, MCDropout(watched))


def test_a_sampler_over_a_subset_is_followed_and_not_disturbed():
    def run(*callbacks):
        torch.manual_seed(1)
        return fit(ElboModule(), *callbacks, data=loader(shuffle=None, sampler=SubsetRandomSampler(range(50))))

    callback = RATECallback(1)
    watched = run(callback)
    assert_explains(callback, watched, X[:50])
    weights = copy.deepcopy(watched.state_dict())
    pyro.clear_param_store()
    assert_close(weights, run().state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("make", [Exact, Variational])
def test_a_gpytorch_model_is_found_and_trains_as_without(make):
    class Module(Steps, LightningModule):
        def __init__(self):
            super().__init__()
            self.gp = make()
            exact = make is Exact
            likelihood = self.gp.likelihood if exact else gpytorch.likelihoods.GaussianLikelihood()
            kind = gpytorch.mlls.ExactMarginalLogLikelihood if exact else gpytorch.mlls.VariationalELBO
            self.objective = kind(likelihood, self.gp, *[] if exact else [len(X)])

        def loss(self, x, y):
            return -self.objective(self.gp(x), y)

    def run(*callbacks):
        torch.manual_seed(1)
        return fit(Module(), *callbacks, data=loader(batch_size=80, shuffle=False), epochs=6)

    callback = RATECallback(2)
    watched = run(callback)
    assert_close(watched.state_dict(), run().state_dict(), atol=0, rtol=0)
    assert_explains(callback, watched)


class Stream(IterableDataset):
    def __init__(self, endless=False):
        self.endless = endless

    def __iter__(self):
        return (itertools.cycle if self.endless else iter)(zip(X, Y, strict=True))


def test_iterable_loaders():
    callback = RATECallback()
    assert_explains(callback, fit(BayesianMLP(4), callback, data=DataLoader(Stream(), 16)))
    model = fit(BayesianMLP(4), callback, data=DataLoader(Stream(endless=True), 16), epochs=-1, max_steps=10)
    assert_explains(callback, model, X.repeat(2, 1))


def test_batches_that_are_dicts():
    class Module(ElboModule):
        def split(self, batch):
            return batch["covariates"], batch["outcome"]

    data = DataLoader([{"outcome": y, "covariates": x} for x, y in zip(X, Y, strict=True)], 16)
    callback = RATECallback(inputs="covariates")
    assert_explains(callback, fit(Module(), callback, data=data))


def test_a_data_modules_hooks_apply_but_its_augmentation_does_not():
    class Data(LightningDataModule):
        def train_dataloader(self):
            return loader(X / 4)

        def on_before_batch_transfer(self, batch, dataloader_idx):
            return 2 * batch[0], batch[1]

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return 2 * batch[0] + self.trainer.training * 0.1 * torch.randn_like(batch[0]), batch[1]

    callback = RATECallback()
    model = fit(BayesianMLP(4), callback, data=Data())
    assert_explains(callback, model)
    assert_close(model.x_sd, X.std(0, correction=0))


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "bf16-mixed"},
        {"precision": "64-true"},
        {"fast_dev_run": True},
        {"num_sanity_val_steps": 2},
        {"max_steps": 7},
        {"check_val_every_n_epoch": 2},
    ],
    ids=str,
)
def test_trainer_settings_give_one_final_result(options):
    callback = RATECallback()
    assert_explains(callback, fit(BayesianMLP(4), callback, validation=loader(shuffle=False), **options))
    assert len(callback.history) == 1


def test_the_pytorch_lightning_package():
    class Module(Elbo, pytorch_lightning.LightningModule):
        pass

    module, callback = Module(), RATECallback(1)
    stopping = pytorch_lightning.callbacks.EarlyStopping("rate/stability", mode="max")
    pytorch_lightning.Trainer(max_epochs=2, callbacks=[callback, stopping], **QUIET).fit(module, loader())
    assert_explains(callback, module)


def test_lightning_cli(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train"])
    settings = {"every_n_epochs": 1, "groups": {"both": ["x0", 1]}, "nullify": ["x3"], "inputs": 0, "method": "paper"}
    config = {
        "model": {"n_features": 4},
        "trainer": QUIET
        | {"max_epochs": 2, "callbacks": [{"class_path": "rate_torch.callbacks.RATECallback", "init_args": settings}]},
    }
    cli = LightningCLI(BayesianMLP, args=config, run=False, save_config_callback=None, seed_everything_default=False)
    cli.trainer.fit(cli.model, loader())
    assert [result.names for result in cli.trainer.callbacks[0].history] == [("both", "x2", "x3")] * 2


def test_given_data_names_the_features_and_draws_can_be_kept():
    table = pd.DataFrame(X[:50].numpy(), columns=list("abcd"))
    callback = RATECallback(data=table, keep_draws=True, n_draws=30)
    fit(BayesianMLP(4), callback)
    assert (callback.result.names, callback.draws.shape) == (tuple("abcd"), (30, 50))
    assert_close(rt.rate(callback.draws, table).effect_size, callback.result.effect_size, atol=0.01, rtol=0)


def test_it_logs_and_writes_its_table_and_figure(tmp_path):
    loggers = [CSVLogger(tmp_path, "csv"), TensorBoardLogger(tmp_path, "board")]
    callback = RATECallback(2)
    fit(BayesianMLP(4), callback, RATECallback(method="paper", dirpath=tmp_path), logger=loggers)
    folder = tmp_path / "csv/version_0"
    assert list(pd.read_csv(folder / "importance.csv")["feature"]) == callback.result.top()
    assert (folder / "importance.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "importance_2.csv").exists()
    logged = pd.read_csv(folder / "metrics.csv").dropna(subset="rate/ess")
    first, second = callback.history
    assert list(logged["rate/ess"]) == pytest.approx([first.ess, second.ess])
    assert list(logged["rate/stability"]) == pytest.approx([0, torch.minimum(first.rate, second.rate).sum().item()])
    events = EventAccumulator(loggers[1].log_dir).Reload()
    assert [event.step for event in events.Images("rate/importance")] == [2, 4]

    figure = Figure()
    ax = callback.plot_history(2, ax=figure.add_subplot())
    figure.savefig(io.BytesIO())
    assert list(ax.lines[0].get_ydata()) == [first.rate[0], second.rate[0]]


@pytest.mark.parametrize("options", [None, {}, {"check_val_every_n_epoch": 2}, {"val_check_interval": 2}], ids=str)
def test_early_stopping_sees_fresh_values_and_the_checkpoint_has_the_last(options, tmp_path):
    callback, stopping = (
        RATECallback(every_n_epochs=50),
        EarlyStopping("rate/stability", mode="max", stopping_threshold=0.97, patience=50),
    )
    saving, validation = ModelCheckpoint(tmp_path), None if options is None else loader(shuffle=False)
    model = fit(
        BayesianMLP(4),
        callback,
        stopping,
        saving,
        validation=validation,
        epochs=40,
        enable_checkpointing=True,
        **options or {},
    )
    rates = [result.rate for result in callback.history]
    overlaps = [torch.minimum(*pair).sum() > 0.97 for pair in itertools.pairwise(rates)]
    assert overlaps == [False] * (len(overlaps) - 1) + [True]
    assert_explains(callback, model)
    assert len(torch.load(saving.best_model_path)["callbacks"][callback.state_key]["history"]) == len(rates)


def test_the_result_of_a_run_that_stops_early_reaches_the_checkpoint(tmp_path):
    callback, saving = RATECallback(), ModelCheckpoint(tmp_path)
    stopping = EarlyStopping("val_loss", min_delta=100, patience=2)
    fit(
        BayesianMLP(4),
        callback,
        stopping,
        saving,
        validation=loader(shuffle=False),
        epochs=40,
        enable_checkpointing=True,
    )
    assert torch.load(saving.best_model_path)["callbacks"][callback.state_key]["epochs"] == callback.epochs == [3]


def test_history_survives_a_resume_and_a_test_of_the_best_checkpoint(tmp_path):
    callback = RATECallback(1, names=np.array(list("abcd")))
    best, last = ModelCheckpoint(tmp_path / "best", monitor="val_loss", mode="max"), ModelCheckpoint(tmp_path / "last")
    run = trainer(callback, best, last, epochs=3, enable_checkpointing=True)
    run.fit(BayesianMLP(4), loader(), loader(shuffle=False))
    path = last.best_model_path
    with pytest.warns(UserWarning, match="multiple `ModelCheckpoint`"):
        run.test(dataloaders=loader(shuffle=False), ckpt_path="best", verbose=False)
    assert callback.epochs == [1, 2, 3]

    resumed = RATECallback(1, names=list("abcd"))
    trainer(resumed, epochs=5).fit(BayesianMLP(4), loader(), ckpt_path=path, **WEIGHTS_ONLY)
    assert resumed.epochs == [1, 2, 3, 4, 5]
    pd.testing.assert_frame_equal(resumed.history[2].to_frame(), callback.result.to_frame())

    tested = RATECallback(1)
    trainer(tested).test(BayesianMLP(4), loader(shuffle=False), ckpt_path=path, verbose=False)
    assert tested.result.kld.equal(callback.result.kld)
    assert copy.deepcopy(tested).epochs == [1, 2, 3]


def two_models():
    module = ElboModule()
    module.other = ElboModule()
    return module


@pytest.mark.parametrize(
    ("make", "options", "data", "cause"),
    [
        (DropoutModule, {}, None, "Found no posterior.*posterior="),
        (two_models, {}, None, "several posteriors"),
        (ElboModule, {"groups": {"g": ["age"]}}, None, "unknown name 'age'"),
        (ElboModule, {"names": ["a"]}, None, "4 columns"),
        (ElboModule, {"data": X[:, :3]}, None, "could not be run"),
        (ElboModule, {"data": X.log()}, None, "must be finite"),
        (ElboModule, {"inputs": "x"}, None, "part 'x'"),
        (ElboModule, {"site": "obs"}, None, "no likelihood or deterministic site 'obs'"),
        (ElboModule, {"outputs": [3]}, None, "outputs must"),
        (ElboModule, {"exact": True, "method": "paper", "n_draws": 3}, None, "exact=True needs"),
        (ElboModule, {}, {"a": loader(), "b": loader()}, "data="),
        (ManualSVI, {"site": "obs"}, None, "no likelihood or deterministic site 'obs'"),
        (lambda: GPModule(pyro_gp("sparse", dtype=torch.float32)), {}, None, "holds 16 of the 80"),
    ],
)
def test_a_mistake_in_the_set_up_fails_at_the_start(make, options, data, cause):
    started = []
    with pytest.raises(ValueError, match=cause):
        fit(make(), RATECallback(**options), LambdaCallback(on_train_batch_end=lambda *_: started.append(1)), data=data)
    assert not started


def test_a_later_failure_costs_neither_the_run_nor_its_checkpoints(tmp_path):
    def flaky(module):
        if module.current_epoch in (0, 2) and module.trainer.is_last_batch:
            raise OSError("disk on fire")
        return MCDropout(module)

    callback, saving = RATECallback(1, posterior=flaky), ModelCheckpoint(tmp_path)
    with pytest.warns(RuntimeWarning, match="after epoch .. OSError: disk on fire"):
        fit(DropoutModule(), callback, saving, EarlyStopping("rate/ess"), epochs=3, enable_checkpointing=True)
    assert (callback.epochs, torch.load(saving.best_model_path)["epoch"]) == ([2], 2)
    with pytest.raises(RuntimeError, match=r"after epoch 3.*disk on fire"):
        _ = callback.result


def test_an_unwritable_folder_does_not_lose_the_result(tmp_path):
    (tmp_path / "file").touch()
    callback = RATECallback(dirpath=tmp_path / "file")
    with pytest.warns(RuntimeWarning, match="could not write"):
        model = fit(BayesianMLP(4), callback, data=DataLoader(TensorDataset(X, Y), 16))
    assert_explains(callback, model)
