"""Each test meets an error, does what its message says, and gets an answer."""

import functools

import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import autoguide
from torch import nn
from torch.utils.data import DataLoader

import rate_torch as rt
from rate_torch import data, posteriors
from rate_torch.callbacks import RATECallback
from rate_torch.models import BKRR, BayesianMLP, LeastSquares, Scan
from rate_torch.posteriors import Ensemble, LastLayerLaplace, MCDropout
from tests import gp_models
from tests.modules import DropoutModule
from tests.networks import mlp, trained
from tests.problems import linear_problem
from tests.pyro_models import F, X, Y, fitted, linear_guide, linear_model, weights
from tests.training import fit, loader

DRAWS = linear_problem(80, 4)[0].float()  # of 2 x0 − x1, at the rows X
CLASSES = torch.bucketize(Y, torch.tensor([-1.0, 1.0]))
TABLE = pd.DataFrame(X.numpy(), columns=["x0", "x1", "x2", "x3"])
SAMPLES = {"w": torch.tensor([2.0, -1, 0, 0]) + 0.1 * linear_problem(40, 4, seed=3)[1].float()}


def follow(advice, wrong, right):
    with pytest.raises((ValueError, TypeError, MemoryError), match=advice):
        wrong()
    return right()


@pytest.mark.parametrize(
    ("advice", "wrong", "right"),
    [
        ("Pass method='paper'", {"exact": True}, {"exact": True, "method": "paper"}),
        ("Leave exact out", {"exact": True, "method": "paper", "rank": 2}, {"method": "paper", "rank": 2}),
        ("Give one name to each", {"names": ["x0"]}, {"names": list(TABLE)}),
        (r"as in \{'gene': \['x0', 'x1'\]\}", {"groups": [[2, 3]]}, {"groups": {"gene": ["x2", "x3"]}}),
        ("Nullify the group", {"groups": {"g": [2, 3]}, "nullify": "x2"}, {"groups": {"g": [2, 3]}, "nullify": "g"}),
        ("Nullify fewer", {"nullify": range(4)}, {"nullify": range(1, 4)}),
        ("Reshape X", {"patch": 1}, {"X": X.view(-1, 2, 2), "groups": {"x0": [0]}}),
        (r"pass X\[:, None\]", {"X": X[:, 0]}, {"X": X[:, 0][:, None]}),
        ("transposed", {"draws": DRAWS.T}, {}),
        ("Use method='adaptive'", {"X": X[:, :1], "method": "paper"}, {"X": X[:, :1], "method": "adaptive"}),
        (
            "drop their rows",
            {"X": X.where(X < 2, torch.nan)},
            {"X": X[(X < 2).all(1)], "draws": DRAWS[:, (X < 2).all(1)]},
        ),
        (
            "Write names as text",
            {"names": ["x0", "3", "2", "1"], "nullify": 1},
            {"names": ["x0", "3", "2", "1"], "nullify": "1"},
        ),
    ],
)
def test_the_options_of_rate(advice, wrong, right):
    def rank(options):
        return lambda: rt.rate(**{"draws": DRAWS, "X": X} | options)

    result = follow(advice, rank(wrong), rank(right))
    assert result.top(1)[0] in ("x0", "x1")


def two_returns(x):
    return x @ weights(), x


def two_likelihoods(x):
    f = x @ weights()
    pyro.sample("first", dist.Normal(f, 1).to_event(1))
    pyro.sample("second", dist.Normal(x[:, 3] * f, 1).to_event(1))


def scaled(x, factor):
    return factor * x @ weights()


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = trained(mlp())

    def forward(self, x):
        return self.network(x), x


def explained(make, rows=X, **options):
    return lambda: rt.explain(make(), rows, **options)


BATCHES = DataLoader([{"a": 0, "b": x} for x in X], 16)
MODELS = {
    "with output=": (
        explained(lambda: two_returns, samples=SAMPLES),
        explained(lambda: two_returns, samples=SAMPLES, output=0),
    ),
    "f with output=": (explained(lambda: MCDropout(Pair())), explained(lambda: MCDropout(Pair(), output=0))),
    "Choose one with site=": (
        explained(lambda: two_likelihoods, samples=SAMPLES),
        explained(lambda: two_likelihoods, samples=SAMPLES, site="first"),
    ),
    "functools.partial": (
        explained(lambda: scaled, samples=SAMPLES),
        explained(lambda: functools.partial(scaled, factor=2), samples=SAMPLES),
    ),
    "pass guide= or samples=": (explained(lambda: linear_model), explained(lambda: linear_model, samples=SAMPLES)),
    "Train it first": (
        explained(lambda: linear_model, guide=linear_guide),
        lambda: rt.explain(linear_model, X, guide=fitted(linear_model, linear_guide)),
    ),
    "Use a guide with a variance": (
        lambda: rt.explain(linear_model, X, guide=fitted(linear_model, autoguide.AutoDelta(linear_model))),
        lambda: rt.explain(linear_model, X, guide=fitted(linear_model, autoguide.AutoNormal(linear_model))),
    ),
    "wrap a plain network in MCDropout": (explained(mlp), explained(lambda: MCDropout(trained(mlp())))),
    "Use LastLayerLaplace": (
        explained(lambda: MCDropout(mlp(dropout=0))),
        explained(lambda: LastLayerLaplace(trained(mlp(dropout=0)), X, Y)),
    ),
    "use LastLayerLaplace or MCDropout": (
        explained(lambda: Ensemble([mlp()])),
        explained(lambda: MCDropout(trained(mlp()))),
    ),
    "likelihood='classification'": (
        explained(lambda: LastLayerLaplace(mlp(3), X, CLASSES)),
        explained(lambda: LastLayerLaplace(trained(mlp(3), y=CLASSES), X, CLASSES, likelihood="classification")),
    ),
    "Leave y out": (
        explained(lambda: LastLayerLaplace(mlp(), loader(), Y)),
        explained(lambda: LastLayerLaplace(trained(mlp()), loader())),
    ),
    "Say so with inputs=": (
        explained(lambda: MCDropout(mlp()), BATCHES),
        explained(lambda: MCDropout(trained(mlp())), BATCHES, inputs="b"),
    ),
    "Lower n_draws": (
        explained(lambda: MCDropout(mlp()), n_draws=10**12),
        explained(lambda: MCDropout(trained(mlp())), n_draws=100),
    ),
    r"Call fit\(X, y\) first": (explained(BKRR), explained(lambda: BKRR().fit(X, Y))),
    r"lightning.Trainer\(\).fit": (
        explained(lambda: BayesianMLP(4)),
        explained(lambda: fit(BayesianMLP(4), epochs=20)),
    ),
    "Pass n_classes=": (
        explained(lambda: fit(BayesianMLP(4, "classification"), data=loader(X, CLASSES))),
        explained(lambda: fit(BayesianMLP(4, "classification", n_classes=3), data=loader(X, CLASSES), epochs=20)),
    ),
}


@pytest.mark.parametrize("advice", MODELS)
def test_the_models_of_explain(advice):
    assert follow(advice, *MODELS[advice]).top(1) == ["x0"]


def test_a_gpytorch_model_is_given_its_likelihood():
    gp, likelihood = gp_models.Variational().trained(), gp_models.Exact().likelihood
    noisy = follow(
        r"Pass GPyTorchGP\(model, likelihood\)",
        lambda: rt.draw(gp, X, noise=True),
        lambda: rt.draw(posteriors.GPyTorchGP(gp, likelihood), X, noise=True),
    )
    assert (noisy.var(0) - rt.draw(gp, X).var(0)).mean().item() == pytest.approx(0.05, abs=0.02)


def test_the_callback_is_given_its_posterior_and_its_rows():
    def run(batches=None, **options):
        callback = RATECallback(**options)
        fit(DropoutModule(), callback, data=batches, epochs=8)
        return callback.result

    assert follow("as posterior=", run, lambda: run(posterior=MCDropout)).top(1) == ["x0"]
    several = list(loader())
    result = follow(
        "as data=",
        lambda: run(iter(several), posterior=MCDropout),
        lambda: run(iter(several), posterior=MCDropout, data=X),
    )
    assert result.n_rows == len(X)


def test_the_baselines_and_quality_control():
    lines = (X > 0).float()
    assert (
        len(follow("Pass ploidy=1", lambda: data.filter_maf(lines), lambda: data.filter_maf(lines, ploidy=1)).names)
        == 4
    )
    predicted = follow(
        "Use LeastSquares", lambda: Scan().fit(X, Y).predict(X), lambda: LeastSquares().fit(X, Y).predict(X)
    )
    assert (predicted - F).abs().max() < 0.4
    model = BKRR().fit(X[:, 1:], Y, covariates=X[:, :1])
    predicted = follow(
        "Pass covariates=", lambda: model.predict(X[:, 1:]), lambda: model.predict(X[:, 1:], covariates=X[:, :1])
    )
    assert (predicted - F).square().mean() < 0.1


def test_text_becomes_a_category():
    table = TABLE.assign(x3=list("ab") * 40)
    result = follow(
        r"astype\('category'\)", lambda: rt.rate(DRAWS, table), lambda: rt.rate(DRAWS, table.astype({"x3": "category"}))
    )
    assert (result.top(1), result.categorical) == (["x0"], ("x3",))


def test_an_argument_for_each_row_goes_in_x():
    def model(x, group, y=None):
        pyro.sample("y", dist.Normal(x @ weights() + torch.arange(3.0)[group], 1).to_event(1), obs=y)

    group = torch.arange(80) % 3
    wrong = explained(lambda: functools.partial(model, group=group), samples=SAMPLES)
    assert follow("X as a tuple", wrong, explained(lambda: model, (X, group), samples=SAMPLES)).reliance[4] > 0.05
