"""Discoveries: the error rate, the sets, the guards, and the callback."""

import itertools

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import rate_torch as rt
from rate_torch.callbacks import RATECallback
from rate_torch.models import BayesianMLP
from rate_torch.questions.discoveries.selection import focused_bh
from tests import pyro_models
from tests.networks import Formula
from tests.test_posteriors import KINDS, fitted_kind, snapshot
from tests.training import loader, trainer


def found(f, X, y, **options):
    """Test on the first third of the rows."""
    n = len(X) // 3
    return rt.discover(Formula(f), X[:n], y[:n], background=X[n:], **options)


def test_null_p_values_are_uniform_and_follow_the_plain_test():
    X, weights = torch.randn(1200, 60), torch.full((60,), 0.02)
    y = torch.randn(1200)
    result = rt.discover(Formula(lambda x: x @ weights), X, y)
    plain = [stats.pearsonr(x, y, alternative="greater").pvalue for x in X.T]
    assert_allclose(result.p_value, plain, atol=0.08)
    assert stats.kstest(result.p_value, "uniform").pvalue > 0.05
    assert result.sets == []


@pytest.mark.parametrize(
    "child",
    [lambda a, b: a, lambda a, b: a.square(), lambda a, b: a * b, lambda a, b: (3 * a).sin(), torch.maximum],
    ids=["line", "square", "product", "wave", "maximum"],
)
@pytest.mark.parametrize("noise", [0.0, 0.1, 0.5])
@pytest.mark.parametrize("p", [5, 300])
def test_a_model_that_reads_a_child_of_the_causes_does_not_make_it_a_discovery(child, noise, p):
    X = torch.randn(2400, p)
    signal = child(X[:, 0], X[:, 1])
    X[:, 2] = signal + noise * X[:, 2]
    result = found(lambda x: x[:, 2] + x[:, 3], X, signal + X[:, 3] + torch.randn(2400), fdr=0.01)
    assert ("x3",) in result.sets
    assert all({"x0", "x1", "x3"} & set(names) for names in result.sets)


def test_a_parent_is_no_discovery_when_only_its_child_acts():
    X = torch.randn(3000, 4)
    X[:, 1] = X[:, 0].square() + 0.5 * X[:, 1]
    result = found(lambda x: (x[:, 0].square() + x[:, 1]) / 2, X, X[:, 1] + torch.randn(3000), fdr=0.01)
    assert result.sets == [("x1",)]


@pytest.mark.parametrize(("gap", "expected"), [(0.02, {"x0", "x1", "x2"}), (1.0, {"x0"})])
def test_a_set_is_as_narrow_as_the_evidence_allows(gap, expected):
    X = torch.randn(1500, 6)
    X[:, :3] = gap * X[:, :3] + torch.randn(1500, 1)
    result = found(lambda x: x[:, :3].mean(1) + x[:, 4], X, X[:, 0] + X[:, 4] + torch.randn(1500), fdr=0.01)
    assert sorted(map(set, result.sets), key=min) == [expected, {"x4"}]
    assert ("at least one of" in repr(result)) == (len(expected) > 1)


@pytest.mark.parametrize("outcome", ["rescaled", "counts", "two classes", "three classes", "two outputs"])
def test_every_kind_of_outcome(outcome):
    X = torch.randn(1500, 5)
    X[:, 2] = 0.7 * (X[:, 0] + X[:, 2])

    def f(x):
        return x[:, 0] - x[:, 1].abs() + 0.3 * x[:, 2]

    def three(x):
        return torch.stack([f(x), -f(x), x[:, 3]], 1)

    truth = X[:, 0] - X[:, 1].abs()
    both = torch.stack([truth, 1e4 * X[:, 3]], 1) + torch.randn(1500, 2) * torch.tensor([1, 1e4])
    model, y = {
        "rescaled": (f, 1e6 + 1e3 * both[:, 0]),
        "counts": (f, torch.poisson(truth.exp())),
        "two classes": (f, torch.rand(1500) < truth.sigmoid()),
        "three classes": (three, torch.stack([truth, -truth, X[:, 3]], 1).softmax(1).multinomial(1)[:, 0]),
        "two outputs": (lambda x: torch.stack([f(x), 1e4 * x[:, 3]], 1), both),
    }[outcome]
    expected = [("x0",), ("x1",), ("x3",)][: 3 if outcome in ("three classes", "two outputs") else 2]
    assert sorted(found(model, X, y, fdr=0.01).sets) == expected


def test_rare_values_and_a_rare_class_keep_the_level():
    X = (torch.rand(2000, 64) < 0.01).float()
    weights = -torch.ones(64)
    p_values = [rt.discover(Formula(lambda x: x @ weights), X, torch.rand(2000) < 0.04).p_value for _ in range(4)]
    assert (torch.cat(p_values) < 0.01).float().mean() < 0.03


def test_categories_groups_and_a_model_of_several_inputs():
    store = torch.randint(12, (1800,))
    means = torch.randn(12)
    X = torch.randn(1800, 3)
    X[:, 0] = means[store] + 0.7 * X[:, 0]
    y = means[store] + X[:, 1] + torch.randn(1800)

    class Model(nn.Module):
        def forward(self, numbers, store):
            return (means[store] + numbers[:, 0]) / 2 + numbers[:, 1:].sum(1)

    held_out, training = ({"numbers": X[part], "store": store[part]} for part in (slice(900), slice(900, None)))
    result = rt.discover(Model(), held_out, y[:900], background=training, groups={"pair": [1, 2]}, fdr=0.01)
    assert sorted(result.sets) == [("pair",), ("store",)]


def test_repeated_measurements_count_once():
    subjects = torch.arange(1500) // 10
    X, y = torch.randn(150, 20)[subjects], torch.randn(150)[subjects] + 0.3 * torch.randn(1500)
    y += X[:, 0]
    model = Formula(lambda x: x[:, 0] + 0.1 * x[:, 1:].sum(1))
    result = rt.discover(model, X, y, subjects=[f"s{i}" for i in subjects.tolist()], fdr=0.02)
    assert result.sets == [("x0",)]
    assert stats.kstest(result.p_value[1:], "uniform").pvalue > 0.02


def test_more_real_features_than_are_tested_first():
    X = torch.randn(3000, 200)
    weights = torch.cat([torch.ones(100), torch.full((100,), 0.05)])
    result = rt.discover(Formula(lambda x: x @ weights), X, X[:, :100].sum(1) + torch.randn(3000), fdr=0.01)
    assert {(f"x{j}",) for j in range(100)} <= set(result.sets)
    assert len(result.sets) < 105


def test_more_rows_than_the_regression_takes():
    X = torch.randn(20_000, 3)
    X[:, 1] = X[:, 0].square() + 0.5 * X[:, 1]
    model = Formula(lambda x: (x[:, 0].square() + x[:, 1]) / 2)
    assert rt.discover(model, X, X[:, 0].square() + torch.randn(20_000), fdr=0.01).sets == [("x0",)]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_posterior_is_left_as_it_was(kind):
    model = fitted_kind(kind)
    X = torch.randn(300, 4)
    y = 2 * X[:, 0] - X[:, 1] + 0.5 * torch.randn(300)
    n_outputs = rt.draw(model, X[:3], n_draws=2)[0, 0].numel()
    y = y if n_outputs == 1 else torch.bucketize(y, torch.tensor([-1.0, 1.0]))
    modules = rt.posteriors.as_posterior(model).modules
    tensors, flags = snapshot(modules)
    result = rt.discover(model, X, y, fdr=0.001)
    assert_close(snapshot(modules)[0], tensors, rtol=0, atol=0)
    assert snapshot(modules)[1] == flags
    assert ("x0",) in result.sets
    assert set(result.sets) <= {("x0",), ("x1",)}


def test_the_seed_hardly_matters():
    model = fitted_kind("AutoNormal")
    X = torch.randn(400, 4)
    y = 0.2 * X[:, 0] - 0.2 * X[:, 1] + torch.randn(400)
    first, again, other = (rt.discover(model, X, y, seed=seed).p_value for seed in (0, 0, 1))
    assert first.equal(again)
    assert_allclose(stats.norm.isf(other[:2]), stats.norm.isf(first[:2]), atol=0.2)


@pytest.mark.parametrize(
    "kind", ["BayesianMLP", "BKRR", "Laplace regression", "Pyro exact GP", "GPyTorch exact", "NDAGRegression"]
)
def test_a_model_that_knows_its_training_rows_refuses_them(kind):
    order = torch.randperm(len(pyro_models.X))
    with pytest.raises(ValueError, match="trained on"):
        rt.discover(fitted_kind(kind), pyro_models.X[order], pyro_models.Y[order])


def test_rows_of_the_background_are_refused_unless_they_repeat_by_chance():
    X, y, model = torch.randn(600, 3), torch.randn(600), Formula(lambda x: x[:, 0])
    with pytest.raises(ValueError, match="trained on"):
        rt.discover(model, X[:200], y[:200], background=X[150:])
    X = (X > 0).float()
    assert rt.discover(model, X[:200], X[:200, 0] + 0.3 * y[:200], background=X[200:]).sets == [("x0",)]


FRAME = pd.DataFrame({"a": range(40), "b": [0.5, 1.5] * 20})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fdr": 5}, "such as 0.1"),
        ({"y": None}, "a target for each"),
        ({"y": ["yes", "no"] * 20}, "Number any classes"),
        ({"y": torch.ones(40)}, "same in all"),
        ({"y": torch.randn(40, 2)}, "1 output"),
        ({"y": torch.full((40,), torch.nan)}, "Drop the rows"),
        ({"subjects": [1, 2] * 20}, "10 held-out subjects"),
        ({"background": FRAME[["b", "a"]]}, "in their order"),
        ({"background": torch.ones(5, 3)}, "same columns"),
    ],
)
def test_mistakes(options, cause):
    with pytest.raises(ValueError, match=cause):
        rt.discover(Formula(lambda x: x[:, 0]), FRAME, **{"y": torch.randn(40)} | options)


P_VALUES = st.lists(st.floats(1e-6, 1), min_size=7, max_size=7, unique=True).map(lambda values: [p**3 for p in values])


@given(P_VALUES)
def test_the_selection_is_benjamini_hochberg_on_single_features(p_values):
    expected = {(j,) for j, q in enumerate(stats.false_discovery_control(p_values)) if q <= 0.2}
    assert set(focused_bh({(j,): p for j, p in enumerate(p_values)}, 0.2, 7)) == expected


@given(P_VALUES)
def test_the_selection_of_nested_sets_is_the_literal_one(p_values):
    tests = dict(zip([(0,), (1,), (2,), (3,), (0, 1), (2, 3), (0, 1, 2, 3)], p_values, strict=True))

    def narrowest(t):
        significant = [node for node, p in tests.items() if p <= t]
        return set(significant) - {a for a, b in itertools.permutations(significant, 2) if set(b) < set(a)}

    threshold = max([0, *(t for t in p_values if 7 * t <= 0.2 * len(narrowest(t)))])
    assert set(focused_bh(tests, 0.2, 7)) == narrowest(threshold)


def test_the_callback_tests_logs_and_stores(tmp_path):
    X = torch.randn(500, 4)
    y = 2 * X[:, 0] - X[:, 1] + 0.5 * torch.randn(500)
    callback = RATECallback(fdr=0.01, dirpath=tmp_path, names=list("abcd"))
    run, module = trainer(callback, epochs=8), BayesianMLP(4)
    run.fit(module, loader(X[:300], y[:300]))
    assert callback.discoveries is None
    (metrics,) = run.test(module, DataLoader(TensorDataset(X[300:], y[300:]), 32), verbose=False)
    expected = rt.discover(module, X[300:], y[300:], background=X[:300], fdr=0.01, names=list("abcd"))
    assert callback.discoveries.sets == expected.sets
    assert sorted(expected.sets) == [("a",), ("b",)]
    assert_close(callback.discoveries.p_value, expected.p_value)
    assert metrics["rate/discoveries"] == 2
    assert sorted(pd.read_csv(tmp_path / "discoveries.csv")["features"]) == ["a", "b"]
    run.save_checkpoint(tmp_path / "tested.ckpt")
    restored = RATECallback()
    restored.load_state_dict(torch.load(tmp_path / "tested.ckpt", weights_only=True)["callbacks"][callback.state_key])
    assert restored.discoveries.sets == expected.sets
    with pytest.raises(ValueError, match="trained on"):
        run.test(module, loader(X[:100], y[:100]), verbose=False)


def test_a_feature_that_others_determine_is_no_discovery_on_its_own():
    weekday, hour = torch.randint(7, (3000,)).float(), torch.randint(24, (3000,)).float()
    X = torch.stack([weekday, hour, (weekday % 6 == 0).float()], 1)
    result = found(lambda x: (1 - 2 * x[:, 2]) * x[:, 1].sin(), X, (1 - 2 * X[:, 2]) * hour.sin() + torch.randn(3000))
    assert sorted(map(sorted, result.sets)) == [["x0", "x2"], ["x1"]]
