"""Attributions, curves and pairs, against enumeration and closed forms."""

import itertools
import math

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from torch.testing import assert_close

import rate_torch as rt
from rate_torch.posteriors import MCDropout
from tests.networks import Formula, mlp
from tests.problems import normal
from tests.test_posteriors import KINDS, fitted_kind, snapshot


def literal_shapley(f, x, background, players):
    """The textbook sum over coalitions. ``players`` lists the columns of each."""
    p = len(players)
    worth = {}
    for size in range(p + 1):
        for coalition in itertools.combinations(range(p), size):
            columns = [j for player in coalition for j in players[player]]
            rows = background.clone()
            rows[:, columns] = x[columns]
            worth[frozenset(coalition)] = f(rows).mean(-1)
    gains = [
        sum((worth[S | {j}] - worth[S]) / (p * math.comb(p - 1, len(S))) for S in worth if j not in S) for j in range(p)
    ]
    return torch.stack(gains, -1)


def tangled(x):
    return (x[:, :4].sum(1) * x[:, 4]).tanh() + x[:, 1] * x[:, 2] * x[:, 5] + x[:, 6:].square().sum(1).sqrt()


def slopes(n_draws, p):
    return 1 + torch.linspace(0.1, 0.5, p) * normal(n_draws, p, seed=3)


def test_attributions_are_those_of_enumeration():
    X, background = normal(2, 12), normal(9, 12, seed=1)
    result = rt.attribute(Formula(tangled), X, background=background)
    expected = [literal_shapley(tangled, x, background, [[j] for j in range(12)]) for x in X]
    assert_close(result.values, torch.stack(expected))
    assert not result.sd.any()
    assert not result.error.any()


@pytest.mark.parametrize("n_background", [1, 30, 700])
def test_sampled_values_add_up_and_know_their_error(n_background):
    X, background = normal(40, 10), normal(n_background, 10, seed=1)
    exact = rt.attribute(Formula(tangled), X, background=background, tolerance=0).values
    wide = [torch.cat([rows, normal(len(rows), 10)], 1) for rows in (X, background)]
    result = rt.attribute(Formula(lambda x: tangled(x[:, :10])), wide[0], background=wide[1])
    errors = result.values[:, :10] - exact
    assert errors.norm() < 0.04 * exact.norm()
    assert 0.6 < errors.norm() / result.error.norm() < 1.5
    assert result.values[:, 10:].abs().max() < 1e-12
    assert_close(result.values.sum(1) + result.base, tangled(X))


def test_the_sd_of_a_linear_posterior():
    weights, X, background = slopes(32, 30), normal(6, 30), normal(400, 30, seed=1)
    result = rt.attribute(lambda x: weights @ x.T, X, background=background)
    assert_close(result.values, weights.mean(0) * (X - background.mean(0)))
    assert_close(result.sd, weights.std(0) * (X - background.mean(0)).abs())


def test_the_sd_holds_no_sampling_error():
    weights, X, background = normal(40, 3), normal(30, 7), normal(20, 7, seed=1)

    def draws(x):
        return x[:, 0] + weights @ torch.stack([x[:, :3].prod(1), x[:, 2:6].prod(1), x[:, 4:7].sum(1).cos()])

    exact = torch.stack([literal_shapley(draws, x, background, [[j] for j in range(7)]) for x in X])
    wide = [torch.cat([rows, normal(len(rows), 9)], 1) for rows in (X, background)]
    result = rt.attribute(draws, wide[0], background=wide[1])
    assert float(result.sd.square().sum()) == pytest.approx(float(exact.var(1).sum()), rel=0.2)
    assert np.corrcoef(result.sd[:, :7].flatten(), exact.std(1).flatten())[0, 1] > 0.85


def test_a_network_s_values_add_up_to_the_mean_of_its_draws():
    model, X = MCDropout(mlp(3), logits=True), torch.randn(300, 4)
    result = rt.attribute(model, X[:70], background=X, outputs=[2, 0], seed=4)
    expected = rt.draw(model, X[:70], n_draws=32, seed=4).mean(0)[:, [2, 0]]
    assert_allclose(result.values.sum(1) + result.base, expected, atol=1e-5)
    assert set(result.to_frame()["output"]) == {2, 0}


@pytest.mark.parametrize("n_unused", [0, 30])
def test_groups_that_overlap(n_unused):
    X, background = normal(3, 7 + n_unused), normal(8, 7 + n_unused, seed=1)
    players = [[0, 1, 2], [2, 3], [4], [5], [6]]
    result = rt.attribute(
        Formula(lambda x: tangled(x[:, :7])), X, background=background, groups={"a": players[0], "b": players[1]}
    )
    expected = torch.stack([literal_shapley(tangled, x[:7], background[:, :7], players) for x in X])
    assert (result.values[:, :5] - expected).norm() < 0.04 * expected.norm()


def test_patches_of_an_image():
    weights, images = normal(2, 8, 8), normal(20, 2, 8, 8, seed=1)
    result = rt.attribute(Formula(lambda x: (x * weights).sum((1, 2, 3))), images[:2], background=images, patch=2)
    pixels = ((images[:2] - images.mean(0)) * weights).sum(1)
    assert_close(result.values, pixels.reshape(2, 4, 2, 4, 2).sum((2, 4)).flatten(1))
    assert result.plot_image(1, ax=Figure().add_subplot()).images[1].get_array().sum() == pytest.approx(pixels[1].sum())


SHOPS = pd.DataFrame({"$x^$": normal(300).numpy(), "shop": pd.Categorical(["b", "_a", "$c^$"] * 100)})


def by_shop(x):
    return torch.tensor([5.0, -1.0, 2.0])[x[:, 1].long()] * (1 + x[:, 0]) + slopes(20, 1) * x[:, 0]


def test_to_shap_opens_its_plots():
    shap = pytest.importorskip("shap")
    matplotlib.use("agg")
    result = rt.attribute(by_shop, SHOPS.rename(columns={"$x^$": "x"}).iloc[:20])
    explanation = result.to_shap()
    assert_allclose(explanation.values.sum(1) + explanation.base_values, result.values.sum(1) + result.base)
    assert explanation[0].display_data[1] == "b"
    for draw, part in ((shap.plots.waterfall, explanation[0]), (shap.plots.beeswarm, explanation)):
        assert any("shop" in label.get_text() for label in draw(part, show=False).figure.axes[0].get_yticklabels())
        matplotlib.pyplot.close("all")


def test_the_curve_of_an_additive_effect_and_its_band():
    X = normal(3000, 3)
    X[:, 1] = 0.95 * X[:, 0] + 0.3 * X[:, 1]
    weights = slopes(60, 1)
    curve = rt.curve(lambda x: weights * x[:, 0].sin() + x[:, 1].square(), X, 0)
    shape = curve.x.sin() - X[:, 0].sin().mean()
    assert_allclose(curve.mean, weights.mean() * shape, atol=0.003)
    assert_allclose(curve.upper - curve.mean, 1.96 * weights.std() * shape.abs(), atol=0.003)


def test_the_curve_of_a_product_of_correlated_features():
    X = normal(20_000, 2)
    X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
    curve = rt.curve(Formula(lambda x: x.prod(1)), X, "x0")
    assert_allclose(curve.mean[1:-1], 0.4 * (curve.x[1:-1].square() - 1), atol=0.08)


def test_a_curve_never_leaves_the_data():
    X = normal(500, 1) + 0.05 * normal(500, 2, seed=1)
    curve = rt.curve(Formula(lambda x: x[:, 0] + 100 * ((x[:, 0] - x[:, 1]).abs() > 1.5)), X, 0)
    assert_allclose(curve.mean, curve.x - X[:, 0].mean(), atol=1e-9)


@pytest.mark.parametrize("one_hot", [False, True])
def test_the_levels_of_a_category(one_hot):
    effects = pd.Series({"$c^$": 5.0, "_a": -1.0, "b": 2.0})
    if one_hot:
        X = pd.get_dummies(SHOPS, prefix_sep="=", dtype=float)
        model = Formula(lambda x: x[:, 0] + x[:, 1:] @ torch.tensor(effects.to_numpy()))
        curve = rt.curve(model, X, "shop", groups={"shop": X.columns[1:]})
    else:
        curve = rt.curve(Formula(lambda x: x[:, 0] + torch.tensor(effects.to_numpy())[x[:, 1].long()]), SHOPS, "shop")
    assert curve.to_frame().set_index("x")["mean"].to_dict() == pytest.approx((effects - 2).to_dict())


def test_by_shows_an_interaction():
    table = rt.curve(by_shop, SHOPS, "$x^$", by="shop").to_frame()
    found = {shop: np.polyfit(part["x"], part["mean"], 1)[0] for shop, part in table.groupby("by")}
    common = float(slopes(20, 1).mean())
    assert found == pytest.approx({"$c^$": 5 + common, "_a": common - 1, "b": 2 + common})
    assert len(rt.curve(by_shop, SHOPS, "shop", by="$x^$").by_levels) == 3


def test_bands_cover_the_truth_of_a_well_specified_gaussian_process():
    curves, shapley = [], []
    for seed in range(30):
        X, centres = normal(80, 2, seed=seed), normal(400, 2, seed=seed + 100)
        phases, amplitudes = 2 * math.pi * torch.rand(400), torch.randn(400).double()

        def f(x, centres=centres, phases=phases, amplitudes=amplitudes):
            return (x @ centres.T + phases).cos() @ amplitudes / 200**0.5

        model = GaussianProcessRegressor(kernels.RBF(1.0, "fixed"), alpha=0.09)
        model.fit(X.numpy(), (f(X) + 0.3 * torch.randn(80)).numpy())
        band, truth = (rt.curve(each, X, 0) for each in (model, Formula(f)))
        curves.append((band.lower <= truth.mean) & (truth.mean <= band.upper))
        drawn, truth = (rt.attribute(each, X[:3], background=X) for each in (model, Formula(f)))
        shapley.append((drawn.values - truth.values).abs() <= 1.96 * drawn.sd)
    assert 0.91 < torch.cat(curves).float().mean() < 0.985
    assert 0.88 < torch.cat(shapley).float().mean() < 0.99


def test_the_pairs_of_ishigami_s_function():
    X = math.pi * (2 * torch.rand(8000, 3) - 1)
    model = Formula(lambda x: x[:, 0].sin() * (1 + 0.1 * x[:, 2] ** 4) + 7 * x[:, 1].sin() ** 2)
    table = rt.pairs(model, X).to_frame()
    assert (table["first"][0], table["second"][0]) == ("x0", "x2")
    assert table["lower"][0] < 0.2437 < table["upper"][0] < 1.25 * table["lower"][0]
    assert table["upper"][1:].max() < 1e-9


def test_a_weak_pair_is_found_behind_many_strong_additive_features():
    model = Formula(lambda x: x[:, :150].sum(1) + 0.7 * x[:, 170] * x[:, 290] + x[:, 3] * x[:, 200] * x[:, 201])
    table = rt.pairs(model, torch.randn(2000, 300)).to_frame()
    found = {(a, b): 151.5 * strength for a, b, strength in table.iloc[:4, :3].to_numpy()}
    expected = {("x3", "x200"): 1, ("x3", "x201"): 1, ("x200", "x201"): 1, ("x170", "x290"): 0.49}
    assert found == pytest.approx(expected, rel=0.3)


def test_the_interval_of_a_pair_follows_the_posterior():
    weights = 1 + 0.25 * normal(200, 1)
    result = rt.pairs(lambda x: weights * x[:, 0] * x[:, 1], torch.randn(8000, 2).sign().double(), n_draws=200)
    reach = 1.96 * weights.std() / weights.mean()
    assert_allclose([result.lower[0], result.upper[0]], [(1 - reach) ** 2, (1 + reach) ** 2], rtol=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_posterior_is_left_as_it_was(kind):
    model, X = fitted_kind(kind), torch.randn(40, 4)
    modules = rt.posteriors.as_posterior(model).modules
    tensors, flags = snapshot(modules)
    rows = rt.attribute(model, X[:2], background=X[2:8], n_draws=16)
    curve = rt.curve(model, X, 0, n_draws=16)
    pairs = rt.pairs(model, X, n_draws=8, groups={"rest": [1, 2, 3]})
    assert_close(snapshot(modules)[0], tensors, rtol=0, atol=0)
    assert snapshot(modules)[1] == flags
    draws = rt.draw(model, X[:2], n_draws=64).double()
    assert ((rows.values.sum(1) + rows.base - draws.mean(0)).abs() < 1.5 * draws.std(0) + 1e-3).all()
    assert rows.sd.sum() > 0
    assert (curve.lower < curve.upper).any()
    assert (curve.mean[-2] - curve.mean[1]).max() > 1
    assert pairs.lower[0] <= pairs.strength[0] < 0.4


QUESTIONS = {
    rt.Attributions: lambda: rt.attribute(by_shop, SHOPS[:30]),
    rt.Curve: lambda: rt.curve(by_shop, SHOPS, "$x^$", by="shop"),
    rt.Pairs: lambda: rt.pairs(by_shop, SHOPS),
    rt.Discoveries: lambda: rt.discover(
        by_shop, SHOPS, by_shop(torch.tensor(np.c_[SHOPS["$x^$"], SHOPS["shop"].cat.codes]))[0]
    ),
}


@pytest.mark.parametrize("kind", QUESTIONS)
def test_every_result_prints_plots_and_comes_back_whole(kind, tmp_path):
    result = QUESTIONS[kind]()
    result.save(tmp_path / "saved")
    loaded = kind.load(tmp_path / "saved")
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    assert repr(loaded) == repr(result)
    assert "$x^$" in repr(result)
    assert "<table" in result._repr_html_()
    for name in {"plot", "plot_row"} & set(dir(kind)):
        figure = Figure()
        getattr(loaded, name)(ax=figure.add_subplot())
        figure.savefig(tmp_path / "plot.png")  # it would fail if a name were read as mathematics
    with pytest.raises(ValueError, match=f"rate_torch.{kind.__name__}.load"):
        rt.RateResult.load(tmp_path / "saved")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: rt.attribute(by_shop, SHOPS[:1]), "background="),
        (lambda: rt.attribute(Formula(tangled), normal(3, 20), tolerance=0), "small tolerance"),
        (lambda: rt.attribute(by_shop, SHOPS, background=SHOPS.assign(shop=pd.Categorical(["b"] * 300))), "levels"),
        (lambda: rt.attribute(Formula(lambda x: (x[:, 1] - x[:, 0]).log()), [[0.0, 1.0], [2.0, 3.0]]), "groups="),
        (lambda: rt.curve(by_shop, SHOPS, "shoe"), "shop"),
        (lambda: rt.curve(by_shop, SHOPS, "shop", by=1), "another feature"),
        (lambda: rt.curve(by_shop, SHOPS[::3], "shop"), "one value"),
        (lambda: rt.curve(by_shop, SHOPS, "both", groups={"both": [0, 1]}), "Name one"),
        (lambda: rt.pairs(by_shop, SHOPS, groups={"both": [0, 1]}), "two features"),
    ],
)
def test_mistakes(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_report_takes_whichever_results_there_are(tmp_path):
    found = {kind: ask() for kind, ask in QUESTIONS.items()}
    result = rt.explain(by_shop, SHOPS)
    result.to_html(tmp_path / "plain.html")
    result.to_html(
        tmp_path / "full.html",
        discoveries=found[rt.Discoveries],
        curves=[rt.curve(by_shop, SHOPS, "shop"), found[rt.Curve]],
        pairs=found[rt.Pairs],
        attributions=found[rt.Attributions],
        figures=tmp_path / "figures",
    )
    plain, full = ((tmp_path / name).read_text() for name in ("plain.html", "full.html"))
    for heading in ("What was found", "Why these predictions"):
        assert (heading in plain, heading in full) == (False, True)
    expected = {"ranking", "curve_1", "pair_1", "attributions", "row_1", "row_2", "row_3"}
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == expected
    assert full.count("<img") == len(expected)


def test_the_report_has_no_empty_bar_and_no_slope_of_a_curve(tmp_path):
    result = rt.explain(lambda x: slopes(20, 1) * (x[:, 0] + x[:, 1].exp()), normal(500, 6))
    result.to_html(tmp_path / "report.html", figures=tmp_path)
    ranking, effects = ((tmp_path / f"{name}.svg").read_text() for name in ("ranking", "effects"))
    assert (">x1<" in ranking, ">x2<" in ranking, ">x0<" in effects, ">x1<" in effects) == (True, False, True, False)
