"""The default asks the model: reliance against closed forms, and the cases that f at the given rows gets wrong."""

import math
import re

import pandas as pd
import pyro
import pytest
import scipy.linalg
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import rate_torch as rt
from rate_torch.models import BKRR
from rate_torch.posteriors import Ensemble, LastLayerLaplace, MCDropout
from tests.networks import mlp, trained
from tests.problems import draws_around, normal


def uncertain(f, sd=0.02):
    """Return a posterior whose draws are f times a number near 1, and average to f."""

    def draws(x, n_draws):
        sizes = sd * torch.randn(n_draws, 1, dtype=torch.float64)
        return (1 + sizes - sizes.mean()) * f(x.permute(*reversed(range(x.ndim))))

    return draws


def test_reliance_is_the_total_sobol_index():
    X = math.pi * (2 * torch.rand(4000, 4, dtype=torch.float64) - 1)
    result = rt.explain(uncertain(lambda x: x[0].sin() * (1 + 0.1 * x[2] ** 4) + 7 * x[1].sin() ** 2), X)
    assert_allclose(result.reliance, [0.558, 0.442, 0.244, 0], atol=0.06)  # Ishigami's function
    assert result.rate[3] == 0
    assert_allclose(result.rate, result.kld / result.kld.sum())


def test_the_interval_covers_the_truth_and_widens_with_the_posterior():
    covered = 0
    for seed in range(20):
        X = normal(600, 3, seed=seed)
        result = rt.explain(uncertain(lambda x: x[0] + x[1] * x[2]), X, seed=seed)
        lower, upper = result.reliance_interval.T
        assert ((lower <= result.reliance) & (result.reliance <= upper)).all()
        covered += int(((lower < 0.5) & (upper > 0.5)).sum())
    assert covered >= 0.8 * 60
    unsure = rt.explain(uncertain(lambda x: x[0] + x[1] * x[2], sd=0.3), X)
    assert (unsure.reliance_interval.diff() > 2 * result.reliance_interval.diff()).all()


def without_gradient(f):
    return lambda x: torch.from_numpy(f(x).numpy())


@pytest.mark.parametrize("n_others", [0, 300])
@pytest.mark.parametrize("wrap", [lambda f: f, without_gradient], ids=["torch", "numpy"])
@pytest.mark.parametrize("leak", [0, 1e-3])
def test_an_ignored_input_gets_nothing_whatever_it_correlates_with(n_others, wrap, leak):
    income, others = normal(500, 1).exp(), normal(500, 1 + n_others, seed=1)
    X = torch.cat([income, others[:, :1], income.log(), others[:, 1:]], 1)
    result = rt.explain(uncertain(wrap(lambda x: x[0].log() + 0.3 * x[1] + leak * x[2])), X)
    assert result.top(2) == ["x0", "x1"]
    assert result.rate[2:].max() < 1e-3
    assert result.effect_size[2] == 0
    assert result.clusters == {}


def test_each_output_ignores_its_own_inputs():
    X = torch.cat([normal(500, 1).exp(), normal(500, 1)], 1)
    first, second = uncertain(lambda x: x[0].log()), uncertain(lambda x: x[1].exp())
    result = rt.explain(lambda x, n_draws: torch.stack([first(x, n_draws), second(x, n_draws)], 2), X)
    assert_allclose(result.per_output, torch.eye(2), atol=1e-3)


def test_a_weak_effect_keeps_its_size():
    result = rt.explain(uncertain(lambda x: 100 * x[0] + 0.1 * x[1]), normal(300, 3))
    assert_allclose(result.effect_size, [100, 0.1, 0], atol=1e-4)


def test_steps_and_rare_values_are_found_among_many_features():
    X = normal(2000, 500)
    X[:, 7] = (torch.arange(2000) % 100 == 0).double()
    dense = 0.02 * normal(400, seed=1)
    result = rt.explain(uncertain(lambda x: x[20].sign() * x[30].sign() + 8 * (x[7] > 0.5) + dense @ x[100:]), X)
    assert set(result.top(3)) == {"x7", "x20", "x30"}
    variance = 1 + 64 * 0.0099 + dense.square().sum()
    assert_allclose(result.reliance[[20, 30]], 1 / variance, rtol=0.35)
    assert_allclose(result.reliance[100:].sum(), dense.square().sum() / variance, rtol=0.35)


def test_an_input_that_acts_in_few_rows_is_not_taken_for_ignored():
    X = normal(1000, 4)
    result = rt.explain(uncertain(lambda x: x[0] + 3 * (x[1] > 2.2) * x[2]), X)
    assert (result.reliance[:3] > 0.01).all()
    assert result.reliance[3] == 0


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.rest = nn.Embedding(40, 3), mlp(inputs=6)

    def forward(self, x):
        return self.rest(torch.cat([self.embedding(x[:, 1].long()), x[:, [0, 2, 3]]], 1))


@pytest.fixture(scope="module")
def stores():
    torch.manual_seed(0)
    X = normal(800, 4).float()
    X[:, 1] = torch.randint(40, (800,))
    y = 2 * normal(40, seed=1).float()[X[:, 1].long()] + 0.8 * X[:, 0] + 0.6 * X[:, 2]
    return MCDropout(trained(Embedded(), X, y, 150)), X


@pytest.mark.parametrize("form", ["unsaid", "codes", "pandas"])
def test_an_embedded_category_leads_and_is_not_curved(stores, form):
    posterior, X = stores
    table = pd.DataFrame(X.numpy(), columns=["price", "store", "size", "noise"])
    table = table.astype({"store": "category"}) if form == "pandas" else table
    result = rt.explain(posterior, table, categorical=["store"] if form == "codes" else ())
    assert result.names == ("price", "store", "size", "noise")
    assert result.top(3) == ["store", "price", "size"]
    assert result.rate[1] > 0.55
    assert (result.categorical, "store" in result.nonlinear) == (("store",), False)
    assert result.fidelity > 0.95


def test_rate_takes_categories_too():
    codes, x = torch.arange(600) % 12, normal(600)
    table = pd.DataFrame({"x": x, "store": pd.Categorical([f"s{code}" for code in codes])})
    result = rt.rate(draws_around(x / 2 + normal(12, seed=3)[codes]), table)
    assert (result.top(), result.nonlinear) == (["store", "x"], ())
    assert_allclose(result.effect_size[0], 0.5, atol=0.05)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.rest = nn.Embedding(5, 2), mlp(inputs=5)

    def forward(self, numbers, code):
        return self.rest(torch.cat([numbers, self.embedding(code)], 1))


class OneDict(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, batch):
        return self.network(batch["numbers"], batch["code"])


def test_tuples_dicts_and_their_loaders_give_one_result():
    numbers, code, network = normal(300, 3).float(), torch.arange(300) % 5, TwoInputs()
    y = numbers[:, 1] + 3 * (code == 2) - 3 * (code == 3)
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(100):
        optimizer.zero_grad()
        (network(numbers, code)[:, 0] - y).square().mean().backward()
        optimizer.step()
    posterior, loader = MCDropout(network), DataLoader(TensorDataset(numbers, code, y), 32)
    result, named = rt.explain(posterior, (numbers, code)), {"numbers": numbers, "code": code}
    assert (result.top(2), result.categorical) == (["x3", "x1"], ("x3",))
    assert rt.explain(posterior, named).names == ("numbers[0]", "numbers[1]", "numbers[2]", "code")
    for other in (
        rt.explain(posterior, named),
        rt.explain(MCDropout(OneDict(network)), named),
        rt.explain(posterior, loader, inputs=(0, 1)),
    ):
        assert_allclose(other.rate, result.rate, atol=1e-5)
    assert rt.explain(LastLayerLaplace(network, named, y), named).top(2) == ["code", "numbers[1]"]
    with pytest.raises(ValueError, match=r"arguments.*inputs=\(0, 1\)"):
        rt.explain(posterior, loader)


def test_a_pyro_model_with_a_group_and_an_exposure_for_each_row():
    def model(x, group, exposure, y=None):
        w = pyro.sample("w", pyro.distributions.Normal(torch.zeros(2), 1).to_event(1))
        level = pyro.sample("level", pyro.distributions.Normal(torch.zeros(4), 1).to_event(1))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", pyro.distributions.Poisson(exposure * (x @ w + level[group]).exp()), obs=y)

    samples = {
        "w": torch.tensor([0.5, 0]) + 0.02 * torch.randn(64, 2),
        "level": torch.tensor([1.0, -2, 2, 0]) + 0.02 * torch.randn(64, 4),
    }
    X = {"x": normal(400, 2).float(), "group": torch.arange(400) % 4, "exposure": 1 + torch.rand(400)}
    for given in (X, tuple(X.values())):
        result = rt.explain(model, given, samples=samples, names=["a", "b", "group", "exposure"])
        assert (result.top(1), result.top()[-1]) == (["group"], "b")
        assert_allclose(result.effect_size[0], 0.5, atol=0.02)


def test_a_channels_volatility_leads():
    X = normal(600, 20, 4) * (0.5 * normal(600, 1, 4, seed=1)).exp()
    result = rt.explain(uncertain(lambda x: x[2].std(0) + x[0].mean(0)), X, group_axis=-1, names=list("abcd"))
    assert (result.names, result.top(2), result.is_image) == (tuple("abcd"), ["c", "a"], False)
    assert result.rate[2] > 0.55


@pytest.mark.parametrize("n_rows", [128, 16])
def test_a_factorial_design_has_no_false_pairs(n_rows):
    X = torch.tensor(scipy.linalg.hadamard(n_rows)[:, 1:16]).double()
    slopes = torch.tensor([3.0, 2, 1] + [0] * 12) + 0.05 * normal(100, 15)
    for result in (rt.rate(slopes @ X.T, X), rt.explain(lambda x: slopes @ x.T, X)):
        assert (result.top(3), result.interactions) == (["x0", "x1", "x2"], ())


@pytest.mark.parametrize("p", [768, 769, 3000])
def test_a_pure_pair_is_found_among_many_binary_features(p):
    for seed in range(3):
        X = (normal(500, p, seed=seed) > 0).double()
        signs = 2 * X - 1
        assert rt.rate(draws_around(signs[:, 0] / 2 + signs[:, 400] * signs[:, 500]), X).interactions == (
            ("x400", "x500"),
        )


def test_features_that_move_together_lead_as_one():
    sizes = normal(1000, 1) + 0.15 * normal(1000, 4, seed=1)
    X = torch.cat([sizes, normal(1000, 2, seed=2)], 1)
    result = rt.explain(uncertain(lambda x: x[:4].mean(0) + 0.3 * x[4]), X)
    assert result.clusters == {("x0", "x1", "x2", "x3"): pytest.approx(1 / 1.09, abs=0.08)}
    assert result.reliance[4] > result.reliance[:4].max()
    assert result.top(1) != ["x4"]
    assert re.search(r"x\d \+ 3 more +0\.[789]\d+ +0\.\d+ \(.*\) +move together", repr(result))
    assert list(result.to_frame()["cluster"]) == [1, 1, 1, 1, 0, 0]
    ax = result.plot(ax=Figure().add_subplot())
    assert_allclose([bar.get_width() for bar in ax.patches], [result.rate[:4].sum(), result.rate[4], 0])
    assert_allclose(ax.lines[0].get_xdata().astype(float), [*result.clusters.values(), result.reliance[4], 0])


def test_an_ensemble_of_posteriors_weighs_them_alike():
    X = normal(400, 3).float()
    members = [BKRR(n_iterations=200).fit(X, X[:, 0]), MCDropout(trained(mlp(inputs=3), X, X[:, 1]))]
    result = rt.explain(Ensemble(members), X)
    assert_allclose(result.reliance, [0.5, 0.5, 0], atol=0.12)
    assert_allclose(result.effect_size, [0.5, 0.5, 0], atol=0.1)
    assert (result.reliance_interval[:2, 0] < 0.1).all(), "the members disagree"


def test_images_with_few_rows_rest_on_reliance():
    X = normal(20, 1, 12, 12)
    result = rt.explain(uncertain(lambda x: x[6:8, 3:5, 0].tanh().sum((0, 1))), X)
    assert result.importance_map()[3:5, 6:8].sum() > 0.99


def test_where_the_projection_cannot_follow_f_the_result_says_so():
    X = normal(500, 6)
    f = (5 * X[:, :4].sum(1)).sin()
    assert "cannot follow f" in repr(rt.rate(draws_around(f, sd=0.1), X))
    assert rt.rate(draws_around(X[:, 0]), X).notes == ()
    asked = rt.explain(uncertain(lambda x: (5 * x[:4].sum(0)).sin()), X)
    assert (asked.notes, set(asked.top(4))) == ((), {"x0", "x1", "x2", "x3"})


def test_a_function_that_knows_only_the_given_rows_is_projected_and_says_so():
    X = normal(100, 3)
    draws = draws_around(X[:, 1])
    result = rt.explain(lambda x: draws, X)
    assert (result.reliance, result.top(1)) == (None, ["x1"])
    assert "could not be asked" in repr(result)


def test_altered_rows_may_leave_the_models_domain():
    low = normal(400, 1)
    X = torch.cat([low, low + 1 + normal(400, 1, seed=1).abs(), normal(400, 1, seed=2)], 1)
    result = rt.explain(uncertain(lambda x: (x[1] - x[0]).log()), X)
    assert (result.reliance[:2] > 0.1).all()
    assert result.rate[2] == 0


def test_a_report_of_categories_alone(tmp_path):
    codes = torch.randint(5, (200, 2))
    levels = normal(30, 5) / 9 + torch.arange(5) % 2
    result = rt.explain(lambda parts, n_draws: levels[:, parts[0]], tuple(codes.T))
    result.to_html(tmp_path / "report.html")
    assert (result.rate.tolist(), len(result.effects())) == ([1, 0], 0)
    assert "Reliance" in (tmp_path / "report.html").read_text()
