"""Models on a stand-in for a GPU, which refuses tensors from the CPU and, as Apple's does, float64."""

import pytest
import torch
from torch.testing import assert_close

import rate_torch as rt
from rate_torch.models import BayesianMLP
from rate_torch.posteriors import Ensemble, LastLayerLaplace, MCDropout
from tests import devices, gp_models
from tests.devices import MPS, on_apple_silicon
from tests.networks import mlp, trained
from tests.pyro_models import X, Y
from tests.questions import GENETIC_QUESTIONS, QUESTIONS, problem_with_members
from tests.training import fit

KINDS = {
    "dropout": (lambda: [trained(mlp())], MCDropout),
    "ensemble": (lambda: [trained(mlp()) for _ in range(3)], lambda *members: Ensemble(members)),
    "Laplace": (lambda: [trained(mlp())], lambda network: LastLayerLaplace(network, X, Y)),
    "BayesianMLP": (lambda: [fit(BayesianMLP(4))], lambda module: module),
    "GPyTorch": (lambda: [gp_models.Exact(X.clone(), Y.clone())], lambda gp: gp),
    "Pyro GP": (lambda: [gp_models.pyro_gp(y=Y.clone(), dtype=torch.float32)], lambda gp: gp),
}


def test_the_stand_in_refuses_what_the_device_does():
    with on_apple_silicon():
        x = X.to(MPS)
        for wrong in (x.double, (2 * x).numpy, lambda: x + X, lambda: x.to("cpu", torch.float64)):
            with pytest.raises((TypeError, RuntimeError)):
                wrong()
        assert x.cpu().double().equal(X.double())


@pytest.mark.parametrize("kind", KINDS)
def test_the_result_is_that_of_the_cpu(kind):
    make, wrap = KINDS[kind]
    modules = make()
    if kind == "Pyro GP":
        modules[0].set_data(X.clone(), Y.clone())
    expected = rt.explain(wrap(*modules), X, n_draws=4), rt.draw(wrap(*modules), X, n_draws=4)
    with on_apple_silicon(*modules):
        for rows in (X.double(), X.to(MPS)):
            assert_close(rt.explain(wrap(*modules), rows, n_draws=4).rate, expected[0].rate, atol=1e-3, rtol=0)
        assert_close(rt.draw(wrap(*modules), X, n_draws=4), expected[1], atol=1e-3, rtol=0)


def test_a_function_and_a_distribution():
    slopes = torch.tensor([2.0, -1, 0, 0]) + 0.1 * torch.randn(20, 4)
    with on_apple_silicon():
        slopes, x = slopes.to(MPS), X.to(MPS)
        assert rt.explain(lambda rows: slopes @ rows.T, x).top(2) == ["x0", "x1"]
        normal = torch.distributions.MultivariateNormal(Y.to(MPS), torch.eye(80, device=MPS), validate_args=False)
        assert rt.rate(normal, x).top(2) == ["x0", "x1"]


@pytest.mark.parametrize("has_float64", [False, True])
@pytest.mark.parametrize("p", [4, 70])
@pytest.mark.parametrize("question", QUESTIONS)
def test_every_question(question, p, has_float64, monkeypatch):
    monkeypatch.setattr(devices, "HAS_FLOAT64", has_float64)
    members, x, y = problem_with_members(p)
    expected = QUESTIONS[question](Ensemble(members), x, y)
    with on_apple_silicon(*members):
        for rows in (x, x.to(MPS)):
            assert_close(QUESTIONS[question](Ensemble(members), rows, y), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("question", GENETIC_QUESTIONS)
def test_the_mixed_model(question, monkeypatch):
    monkeypatch.setattr(devices, "HAS_FLOAT64", True)
    expected = GENETIC_QUESTIONS[question]("cpu")
    with on_apple_silicon():
        assert GENETIC_QUESTIONS[question](MPS) == expected
