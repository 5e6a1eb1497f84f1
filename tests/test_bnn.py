"""BayesianMLP."""

import numpy as np
import pyro
import pytest
import torch
from sklearn.datasets import load_diabetes, load_wine
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import rate_torch as rt
from rate_torch.callbacks import RATECallback
from rate_torch.cli.workflow.training import train_quietly
from rate_torch.linalg.summary import Summary
from rate_torch.models import BayesianMLP, screen
from rate_torch.models.bnn.network import MeanFieldNetwork
from rate_torch.posteriors import PyroModel, UntrainedError
from tests.problems import normal
from tests.pyro_models import X, Y
from tests.training import fit, loader, trainer


def test_the_main_job_on_unscaled_data():
    z = normal(1500, 8)
    f = z[:, 0] + z[:, 1] ** 2 + z[:, 2] * z[:, 3]
    x, y = z * torch.logspace(-3, 4, 8) + 100, 5000 + 300 * (f + 0.5 * normal(1500, seed=1))
    x[:, 7] = 0.1
    callback = RATECallback()
    model = fit(BayesianMLP(8), callback, data=loader(x[:1000], y[:1000], batch_size=64), epochs=50)
    result = callback.result
    assert set(result.top(4)) == {"x0", "x1", "x2", "x3"}
    assert ("x1" in result.nonlinear, result.interactions, result.rate[7]) == (True, (("x2", "x3"),), 0)
    mean, lower, upper = model.predict_interval(x[1000:], level=0.9)
    assert ((mean - 5000) / 300 - f[1000:]).square().mean() < 0.03 * f.var()
    assert 0.88 < ((lower < y[1000:]) & (y[1000:] < upper)).float().mean() < 0.985  # mean-field ones run wide
    assert_close(model.predict(x[1000:]), mean)
    assert not pyro.get_param_store().keys()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_it_classifies_real_data(n_classes):
    x, y = map(torch.tensor, load_wine(return_X_y=True))
    y, callback = y.clamp(max=n_classes - 1), RATECallback()
    model = BayesianMLP(13, "classification", n_classes=n_classes)
    fit(model, callback, data=loader(x[::2], y[::2], batch_size=32), epochs=50)
    chances, lower, upper = model.predict_interval(x[1::2])
    assert ((chances.round() if n_classes == 2 else chances.argmax(1)) == y[1::2]).float().mean() > 0.93
    assert ((lower >= 0) & (lower <= upper) & (upper <= 1)).all()
    assert len(callback.result.per_output) == (1 if n_classes == 2 else 3)


def test_its_loss_is_pyros_elbo():
    model = fit(BayesianMLP(4, hidden=[8]), epochs=10)
    with torch.no_grad():
        misfit = torch.stack([model._misfit((X, Y)) for _ in range(200)]).mean() * len(X)
        ours = misfit + model.divergence()
        pyros = pyro.infer.TraceMeanField_ELBO(num_particles=400).loss(model.model, model.guide, X, Y)
    assert ours.item() == pytest.approx(pyros, abs=1.0)


def test_the_interval_holds_the_quantiles_of_the_predictive_draws():
    model = fit(BayesianMLP(4), epochs=10)
    draws = rt.draw(model, X[:5], n_draws=100, noise=True).numpy()
    many = rt.draw(model, X[:5], n_draws=100) + (model.log_noise.exp() * model.y_sd).item() * torch.randn(2000, 100, 5)
    interval = model.predict_interval(X[:5], level=0.8, n_draws=100)
    assert_close(torch.stack(interval[1:]), many.flatten(0, 1).quantile(torch.tensor([0.1, 0.9]), 0), atol=0.02, rtol=0)
    assert 0.7 < np.mean((interval.lower.numpy() < draws) & (draws < interval.upper.numpy())) < 0.9


def test_a_checkpoint_restores_it_whole(tmp_path):
    model, run = BayesianMLP(np.int64(4), hidden=(np.int64(8),)), trainer()
    run.fit(model, loader(), loader(shuffle=False))
    run.save_checkpoint(tmp_path / "model.ckpt")
    restored = BayesianMLP.load_from_checkpoint(tmp_path / "model.ckpt", weights_only=True)
    assert restored.predict(X).equal(model.predict(X))
    assert_close(run.predict(restored, loader(shuffle=False, batch_size=80))[0].mean, model.predict(X))


@pytest.mark.parametrize(
    ("model", "x", "y", "cause"),
    [
        (BayesianMLP(5), X, Y, "takes 5 features"),
        (BayesianMLP(4), X, Y.log(), "y must be finite"),
        (BayesianMLP(4), X.log(), Y, "X must be finite"),
        (BayesianMLP(4), X, 0 * Y + 0.1, "constant"),
        (BayesianMLP(4, "classification"), X, torch.arange(80) % 3, "from 0 to 1, but has 2.*n_classes="),
        (BayesianMLP(4, "classification"), X, Y.sign(), "but has -1"),
    ],
)
def test_bad_training_data_names_its_cause(model, x, y, cause):
    with pytest.raises(ValueError, match=cause):
        fit(model, data=loader(x, y))


def test_misuse_names_its_cause():
    with pytest.raises(UntrainedError, match="untrained"):
        rt.explain(BayesianMLP(4), X)
    with pytest.raises(ValueError, match="'regression' or 'classification'"):
        BayesianMLP(4, "counts")
    with pytest.raises(ValueError, match="has 4 features"):
        fit(BayesianMLP(4), epochs=1).predict(X[:, :3])


def test_it_follows_a_sharp_effect_beside_an_outlier():
    X = torch.stack([torch.randint(24, (1500,)).float(), torch.randn(1500).exp()], 1)
    f = 3 * torch.isin(X[:, 0], torch.tensor([8, 17])) + X[:, 1].log()
    X[0, 1] = 1e7
    model = fit(BayesianMLP(2), data=loader(X[:1000], (f + 0.3 * torch.randn(1500))[:1000], batch_size=100), epochs=40)
    assert (model.predict(X[1000:]) - f[1000:]).square().mean() < 0.02 * f.var()
    curve = rt.curve(model, X, 0)
    assert set(curve.x[curve.mean.topk(2).indices].tolist()) == {8, 17}


def test_its_own_posterior_is_that_of_its_model_and_guide():
    model = fit(BayesianMLP(4), epochs=10)
    own, pyros = (rt.draw(each, X, n_draws=2000) for each in (model, PyroModel(model.model, model.guide)))
    assert_close(own.mean(0), pyros.mean(0), atol=0.15 * float(own.std(0).max()), rtol=0)
    assert_close(own.std(0), pyros.std(0), atol=0, rtol=0.1)


def test_it_reads_only_the_screened_columns(tmp_path):
    X = torch.rand(800, 1500)
    y = (((X[:, [5, 1200]] - 0.5).norm(dim=1) - 0.35).abs() < 0.1151).long()
    columns = screen(X, y)
    assert (set(columns[:2]), len(columns) < 20) == ({5, 1200}, True)
    model = fit(BayesianMLP(1500, "classification", columns=columns), data=loader(X, y, batch_size=100), epochs=30)
    result = rt.explain(model, X)
    assert set(result.top(2)) == {"x5", "x1200"}
    assert set((result.rate > 1e-8).nonzero()[:, 0].tolist()) <= set(columns)


@pytest.mark.parametrize("kind", ["triple", "switch", "classes"])
def test_the_screen_finds(kind):
    X = torch.randint(3, (1500, 25)).float() if kind == "triple" else torch.randn(1500, 400)
    a, b, c = X[:, [3, 11, 20]].T
    y = {
        "triple": (a + b + c) % 3 + torch.randn(1500),
        "switch": torch.where(a > 0, b.square(), c.square()) + torch.randn(1500),
        "classes": torch.stack([a, b.abs(), -c], 1).argmax(1),
    }[kind]
    assert set(screen(X, y, classes=kind == "classes")[:3]) == {3, 11, 20}


def test_a_member_of_a_batch_is_the_batch_with_its_other_inputs_closed():
    batch = MeanFieldNetwork()
    batch.build(4, "regression", 2, [5], [0, 2, 3])
    batch.measure(X, Summary.of(torch.cat([X, Y[:, None]], 1)))
    batch.loc, batch.log_scale = map(torch.nn.Parameter, torch.randn(2, 2, len(batch.loc)))
    batch.log_noise = torch.nn.Parameter(torch.zeros(2, 1))
    inputs = torch.tensor([True, False, True])
    closed = batch.f(batch.encoded(X), batch.loc * batch.perceptron.of_inputs(inputs))
    assert_close(batch.member(1, inputs, 80)(X), closed[1])


def test_a_short_run_on_few_noisy_rows_does_not_overfit():
    X, y = (torch.tensor(values, dtype=torch.float32) for values in load_diabetes(return_X_y=True))
    model = BayesianMLP(10)
    train_quietly(model, DataLoader(TensorDataset(X[::2], y[::2]), batch_size=45, shuffle=True), 300, lambda _: None)
    assert (model.predict(X[1::2]) - y[1::2]).square().mean() < 0.65 * y.var()
