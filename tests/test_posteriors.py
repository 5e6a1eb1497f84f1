"""What every kind of posterior must do."""

import copy
import functools
import random

import numpy as np
import pyro
import pytest
import torch
from pyro.infer import autoguide
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import rate_torch as rt
from rate_torch.engine.explainer import Sampling, explaining
from rate_torch.engine.processes import Processes
from rate_torch.inputs.features import Naming
from rate_torch.inputs.sources import rows_of
from rate_torch.models import BKRR, BayesianMLP, GPRegression, NDAGRegression
from rate_torch.posteriors import Ensemble, LastLayerLaplace, MCDropout, PyroModel, as_posterior
from tests import gp_models, other_libraries
from tests.networks import mlp, trained
from tests.problems import normal
from tests.pyro_models import Net, X, Y, fitted, linear_guide, linear_model
from tests.training import fit

CLASSES = torch.bucketize(Y, torch.tensor([-1.0, 1.0]))


def pyro_net(family):
    model = Net()
    return PyroModel(model, fitted(model, family(model)))


def weight_draws(x, n_draws):
    return (torch.tensor([2.0, -1.0, 0.0, 0.0]) + 0.1 * torch.randn(n_draws, 4)) @ x.T


def gaussian_draws(x):
    """Joint only within one call, as a Gaussian process's draws are."""
    distinct, back = x.unique(dim=0, return_inverse=True)
    return (2 * distinct[:, 0] - distinct[:, 1] + np.random.normal(0, 0.2, (64, len(distinct))))[:, back]


KINDS = {
    "AutoNormal": lambda: pyro_net(autoguide.AutoNormal),
    "messenger guide": lambda: pyro_net(autoguide.AutoNormalMessenger),
    "hand-written guide": lambda: PyroModel(linear_model, fitted(linear_model, linear_guide)),
    "samples": lambda: PyroModel(
        linear_model, samples={"w": (normal(40, 4) / 9 + torch.tensor([2, -1, 0, 0])).float()}
    ),
    "BayesianMLP": lambda: fit(BayesianMLP(4), epochs=20),
    "Pyro exact GP": gp_models.pyro_gp,
    "Pyro float32 GP": lambda: gp_models.pyro_gp(dtype=torch.float32),
    "Pyro sparse GP": lambda: gp_models.pyro_gp("sparse"),
    "Pyro variational GP": lambda: gp_models.pyro_gp("variational"),
    "Pyro variational sparse GP": lambda: gp_models.pyro_gp("variational sparse"),
    "GPyTorch exact": gp_models.Exact,
    "GPyTorch variational": lambda: gp_models.Variational().trained(),
    "MC dropout": lambda: MCDropout(trained(mlp())),
    "ensemble": lambda: Ensemble(trained(mlp()) for _ in range(5)),
    "Laplace regression": lambda: LastLayerLaplace(trained(mlp()), X, Y),
    "Laplace classification": lambda: LastLayerLaplace(trained(mlp(3), y=CLASSES), X, CLASSES, "classification"),
    "function": lambda: weight_draws,
    "joint function": lambda: gaussian_draws,
    "GPRegression": lambda: GPRegression(n_iterations=400).fit(X, Y),
    "BKRR": lambda: BKRR(n_iterations=400).fit(X, Y),
    "NDAGRegression": lambda: NDAGRegression(n_scans=40).fit(X, Y),
    "ensemble of posteriors": lambda: Ensemble(MCDropout(trained(mlp())) for _ in range(2)),
    **other_libraries.KINDS,
}


@functools.cache
def _fitted_once(kind):
    with pyro.get_param_store().scope() as store:
        return KINDS[kind](), store


def fitted_kind(kind):
    """The tests share one model of each kind, which they must not change."""
    model, store = _fitted_once(kind)
    pyro.get_param_store().set_state(store)
    return model


def snapshot(modules):
    store = pyro.get_param_store()
    tensors = [copy.deepcopy(module.state_dict()) for module in modules]
    tensors += [torch.get_rng_state(), {name: value.clone() for name, value in store.named_parameters()}]
    flags = [
        (part.training, len(part._forward_hooks), {name: id(value) for name, value in vars(part).items()})
        for m in modules
        for part in m.modules()
    ]
    return tensors, (
        flags,
        random.getstate(),
        np.random.get_state()[1].tolist(),
        [id(p) for _, p in store.named_parameters()],
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_contract(kind):
    model = fitted_kind(kind)
    modules = as_posterior(model).modules
    for module in modules:
        list(module.modules())[-1].eval()
    before = snapshot(modules)

    draws = rt.draw(model, torch.cat([X, X[:3]]), n_draws=40, batch_size=27)
    assert_close(draws[:, :3], draws[:, -3:], atol=1e-4, rtol=0, msg="identical rows got different draws")
    assert_close(rt.draw(model, torch.cat([X, X[:3]]), n_draws=40), draws, atol=1e-4, rtol=0)
    assert (draws.std(0) > 1e-3).all()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert rt.draw(model, torch.cat([X, X[:3]]), n_draws=40, batch_size=27).equal(draws)
    if kind not in ("samples", "ensemble", "NDAGRegression", "forest"):
        assert not rt.draw(model, torch.cat([X, X[:3]]), n_draws=40, seed=1).allclose(draws)

    result = rt.explain(model, X, n_draws=40)
    assert result.top(2) == ["x0", "x1"]
    assert rt.explain(model, X, n_draws=40).kld.equal(result.kld)
    loader = DataLoader(TensorDataset(X, Y), batch_size=9, shuffle=True, drop_last=True)
    assert_close(rt.explain(model, loader, n_draws=40, batch_size=13).rate, result.rate, atol=1e-3, rtol=0)

    after = snapshot(modules)
    assert_close(after[0], before[0], atol=0, rtol=0)
    assert after[1] == before[1]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "GP" in kind or "Laplace" in kind or kind == "BKRR"])
def test_exact_moments_are_those_of_the_draws(kind):
    model = fitted_kind(kind)
    exact, sampled = rt.explain(model, X, method="paper"), rt.rate(rt.draw(model, X, n_draws=4000), X, method="paper")
    assert exact.n_draws is None
    assert ((sampled.effect_size - exact.effect_size).abs() < 0.08 * exact.effect_sd).all()
    assert_close(sampled.effect_sd, exact.effect_sd, rtol=0.05, atol=0)


@pytest.mark.parametrize("kind", ["Pyro exact GP", "Pyro sparse GP", "GPyTorch exact", "Laplace regression", "BKRR"])
def test_noise_widens_the_draws_to_the_data(kind):
    model = fitted_kind(kind)
    noise = rt.draw(model, X, noise=True).var(0) - rt.draw(model, X).var(0)
    assert 0.02 < noise.mean() < 0.6


def test_noise_is_refused_where_there_is_no_likelihood():
    with pytest.raises(ValueError, match="knows no likelihood"):
        rt.draw(MCDropout(mlp()), X, noise=True)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "joint function"])
def test_the_explainer_evaluates_the_same_draws_at_other_rows(kind):
    posterior, new = as_posterior(fitted_kind(kind)), normal(30, 4, seed=5).float()
    with explaining(lambda: (posterior, rows_of(X)), Naming(), Sampling(40), Processes()) as explainer:
        first, other = explainer.draws(X), explainer.draws(new)
        again, near = explainer.draws(torch.cat([new.flip(0), X[:9]])), explainer.draws(X + 1e-3)
    assert_close(again, torch.cat([other.flip(1), first[:, :9]], 1), atol=1e-4, rtol=0)
    assert (near - first).std() < 0.2 * first.std(0).mean()


@pytest.mark.parametrize("make", [gp_models.pyro_gp, gp_models.Exact, gp_models.Multitask])
def test_a_gps_draws_in_two_calls_have_the_covariance_of_one(make):
    posterior, rows = as_posterior(make()), 1.5 * normal(12, 4, seed=5).float()
    with explaining(lambda: (posterior, rows_of(X)), Naming(), Sampling(20_000), Processes()) as explainer:
        draws = torch.cat([explainer.draws(part) for part in rows.split(4)], 1).reshape(20_000, 12, -1)
        exact = explainer.moments(rows)
    for c, factor in enumerate(exact.factor):
        covariance = factor.T @ factor
        assert_close(draws[..., c].T.cov(), covariance, atol=0.04 * float(covariance.max()), rtol=0)
        assert_close(draws[..., c].mean(0), exact.mean[c], atol=0.03, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_failure_leaves_the_model_as_it_was(kind, monkeypatch):
    model = fitted_kind(kind)
    modules = as_posterior(model).modules
    draws, before = rt.draw(model, X, n_draws=4), snapshot(modules)
    for part in nn.ModuleList(modules).modules() if "BoTorch" not in kind else ():
        monkeypatch.setattr(type(part), "train", None)  # BoTorch's own posterior() calls it
    monkeypatch.setattr("rate_torch.questions.importance.scoring.blend", None)
    with pytest.raises(TypeError, match="not callable") as raised:
        rt.explain(model, X, n_draws=4)
    assert raised.traceback[-1].name == "score"
    after = snapshot(modules)
    assert_close(after[0], before[0], atol=0, rtol=0)
    assert after[1] == before[1]
    assert rt.draw(model, X, n_draws=4).equal(draws)
