"""The same code on a GPU gives the CPU's results."""

import copy

import pytest
import torch
from pyro.infer import autoguide
from torch.testing import assert_close

import rate_torch as rt
from rate_torch import data, models
from rate_torch.callbacks import RATECallback
from rate_torch.posteriors import Ensemble, LastLayerLaplace, MCDropout
from tests import gp_models, pyro_models
from tests.modules import DropoutModule
from tests.networks import mlp, trained
from tests.problems import curved_problem, draws_around, normal
from tests.pyro_models import X, Y
from tests.questions import GENETIC_QUESTIONS, QUESTIONS, problem_with_members
from tests.training import fit

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU"),
    pytest.mark.filterwarnings("error:RATECallback"),
]


@pytest.mark.parametrize("shape", [(400, 8), (100, 900), (12_000, 8)])
@pytest.mark.parametrize("method", ["adaptive", "paper"])
def test_rate(shape, method):
    draws, x = curved_problem(*shape)
    options = {"method": method, "groups": {"g": [2, 5]}, "nullify": ["x7"]}
    result, expected = rt.rate(draws.cuda(), x.cuda(), **options), rt.rate(draws, x, **options)
    assert_close((result.kld, result.effect_sd), (expected.kld, expected.effect_sd), rtol=1e-6, atol=1e-8)
    assert_close(rt.core.effect_size_analog(draws, x.cuda()).cpu(), rt.core.effect_size_analog(draws, x))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_model_on_the_gpu_with_rows_anywhere(device):
    members, state = [trained(mlp()) for _ in range(5)], torch.cuda.get_rng_state()
    moved = [copy.deepcopy(member).cuda() for member in members]
    x, classes = X.to(device), torch.bucketize(Y, torch.tensor([-1.0, 1.0]))
    classifier = trained(mlp(3), y=classes)
    pairs = [
        (Ensemble(moved), Ensemble(members)),
        (LastLayerLaplace(moved[0], x, Y), LastLayerLaplace(members[0], X, Y)),
        (
            LastLayerLaplace(copy.deepcopy(classifier).cuda(), x, None, "classification"),
            LastLayerLaplace(classifier, X, None, "classification"),
        ),
        (gp_models.Exact().cuda(), gp_models.Exact()),
    ]
    for on_gpu, on_cpu in pairs:
        assert_close(rt.explain(on_gpu, x).rate, rt.explain(on_cpu, X).rate, atol=1e-3, rtol=0)
        assert rt.draw(on_gpu, x).device == x.device
    assert rt.explain(MCDropout(moved[0]), x).top(2) == ["x0", "x1"]
    assert torch.cuda.get_rng_state().equal(state)


def test_a_pyro_model_with_an_automatic_guide(monkeypatch):
    monkeypatch.setattr(pyro_models, "X", X.cuda())
    with torch.device("cuda"):
        model = pyro_models.Net()
        guide = pyro_models.fitted(model, autoguide.AutoNormal(model), Y.cuda())
    assert rt.explain(model, X, guide=guide).top(2) == ["x0", "x1"]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize(("make", "posterior"), [(lambda: models.BayesianMLP(4), None), (DropoutModule, MCDropout)])
def test_the_callback_leaves_the_weights_alone(make, posterior, precision):
    callback, weights = RATECallback(2, posterior=posterior), []
    for callbacks in ([], [callback]):
        torch.manual_seed(0)
        weights.append(
            fit(make(), *callbacks, accelerator="gpu", devices=1, epochs=8, precision=precision).state_dict()
        )
    assert_close(*weights, rtol=0, atol=0)
    assert callback.result.top(2) == ["x0", "x1"]


def test_the_baselines():
    genotypes = data.simulate_genotypes(150, 40)

    def results(x):
        y, covariates = data.simulate_trait(x, 0.6, scenario="II").y, data.principal_components(x, 2)
        fixed = models.GPRegression(noise=0.5).fit(x, y, covariates)
        return [
            fixed.predict_interval(x, covariates).upper,
            rt.explain(fixed, x).rate,
            models.variance_components(x, y, groups=torch.arange(150) % 9).pve,
            *(
                method.fit(x, y).scores
                for method in (models.Scan(), models.Lasso(), models.SpikeAndSlab(n_iterations=200))
            ),
            data.prune(data.impute(data.filter_maf(x, 0.2), torch.arange(150) % 9), 0.03).X,
        ]

    assert_close(results(genotypes.cuda()), results(genotypes), check_device=False, rtol=1e-5, atol=1e-7)
    assert models.NDAGRegression(n_scans=50).fit(X.cuda(), Y).to_frame()["selected"].sum() == 2
    assert rt.explain(models.BKRR().fit(X.cuda(), Y), X).top(2) == ["x0", "x1"]


def test_long_tails():
    x = (2 * normal(600, 10)).exp()
    draws = draws_around(x[:, 0].tanh() * x[:, 1].tanh() + x[:, 2].log() / 20, sd=0.1)
    assert_close(rt.rate(draws.cuda(), x.cuda()).kld, rt.rate(draws, x).kld, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("p", [4, 70])
@pytest.mark.parametrize("question", QUESTIONS)
def test_every_question(question, p):
    members, x, y = problem_with_members(p)
    expected = QUESTIONS[question](Ensemble(members), x, y)
    for rows in (x, x.cuda()):
        result = QUESTIONS[question](Ensemble(member.cuda() for member in members), rows, y)
        assert_close(result, expected, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("question", GENETIC_QUESTIONS)
def test_the_mixed_model(question):
    assert GENETIC_QUESTIONS[question]("cuda") == GENETIC_QUESTIONS[question]("cpu")
