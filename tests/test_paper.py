"""method="paper" against the authors' R code and against the printed formulas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import rate_torch as rt
from tests import literal
from tests.problems import draws_around, linear_problem, normal

REFERENCE = Path(__file__).parent / "reference"


@pytest.mark.parametrize(
    ("case", "expected", "nullify", "delta", "ess"),
    [
        ("tall", "tall", [], 0.992268693722, 50.194032720156),
        ("tall", "tall_nullify_x0_x1", ["x0", "x1"], 0.0255290096087, 97.5106496871851),
        ("wide", "wide", [], 1.10086505654, 47.59943990152),
        ("few_draws", "few_draws", [], 0.843961875168, 54.231056155052),
    ],
)
def test_matches_the_authors_code(case, expected, nullify, delta, ess):
    X = pd.read_csv(REFERENCE / f"{case}_X.csv")
    draws = np.loadtxt(REFERENCE / f"{case}_draws.csv", delimiter=",")
    expected = pd.read_csv(REFERENCE / f"{expected}_expected.csv", index_col="feature")
    result = rt.rate(draws, X, method="paper", nullify=nullify)
    table = result.to_frame().set_index("feature")
    assert_allclose(table.loc[expected.index, ["kld", "rate"]], expected, rtol=1e-8)
    assert_allclose([result.delta, result.ess], [delta, ess], rtol=1e-8)
    assert (table.loc[nullify, "rate"] == 0).all()


def case(name):
    n, p, n_draws = {
        "tall": (50, 9, 120),
        "wide": (14, 30, 120),
        "square": (16, 16, 120),
        "centred square": (16, 16, 120),
        "few draws": (40, 12, 7),
        "wide with few draws": (20, 35, 9),
        "duplicates": (50, 9, 120),
        "wide with private rows": (14, 30, 120),
        "narrow last layer": (40, 12, 120),
    }[name]
    X = normal(n, p, seed=3) + 0.5 * normal(n, 1, seed=4)
    if name == "centred square":
        X -= X.mean(0)
    if name == "duplicates":
        X[:, 4], X[:, 7] = X[:, 0], X[:, 2] - X[:, 3]
    if name == "wide with private rows":  # the range of Σ then holds axis 5, and the sum of axes 2 and 6
        X[:2] = 0
        X[0, 5], X[1, 2], X[1, 6] = 2.0, 1.0, 1.0
    f = X[:, 0] - X[:, 1] + X[:, 2].sin()
    if name == "narrow last layer":
        return f + normal(n_draws, 5, seed=5) @ normal(5, n, seed=6), X
    return draws_around(f, n_draws=n_draws), X


@pytest.fixture(
    params=[
        "tall",
        "wide",
        "square",
        "centred square",
        "few draws",
        "wide with few draws",
        "duplicates",
        "wide with private rows",
        "narrow last layer",
    ]
)
def problem(request):
    return case(request.param)


@pytest.mark.parametrize("nullify", [[], [0], [2], [0, 4, 5]])
@pytest.mark.parametrize("groups", [{}, {"b": [6, 2, 3], "a": [1, 7, 8, 3]}])
def test_matches_the_printed_formulas(problem, nullify, groups):
    draws, X = problem
    grouped = {j for members in groups.values() for j in members}
    sets = [*groups.values(), *([j] for j in range(X.shape[1]) if j not in grouped)]
    nullify = [j for j in nullify if j not in grouped]
    expected = literal.kld(draws, X, sets, nullified=nullify)
    expected[[members[0] in nullify for members in sets]] = 0
    result = rt.rate(draws, X, method="paper", groups=groups, nullify=nullify)
    assert_allclose(result.kld, expected, rtol=1e-8, atol=1e-10 * expected.max())


def test_a_group_may_be_wider_than_the_rank():
    draws, X = case("wide")
    result = rt.rate(draws, X, method="paper", groups={"most": range(22)})
    assert_allclose(result.kld, literal.kld(draws, X, [range(22), *([j] for j in range(22, 30))]), rtol=1e-8)


@pytest.mark.parametrize("nullify", [[], [0, 4]])
def test_exact_matches_equation_s5(nullify):
    draws, X = case("tall")
    sets = [[2, 3, 8], [0], [1], [4], [5], [6], [7]]
    expected = literal.kld(draws, X, sets, nullified=nullify, exact=True)
    expected[[members[0] in nullify for members in sets]] = 0
    result = rt.rate(draws, X, method="paper", groups={"g": sets[0]}, nullify=nullify, exact=True)
    assert_allclose(result.kld, expected, rtol=1e-8)


def test_the_three_steps(problem):
    draws, X = problem
    mean, covariance, precision = literal.effect_posterior(draws, X)
    beta = draws.numpy() @ np.linalg.pinv(X.numpy(), rcond=1e-10).T
    assert_allclose(rt.core.effect_size_analog(draws, X), beta, atol=1e-9)
    L = rt.core.precision_factor(draws, X)
    assert_allclose(L @ L.T, precision, atol=1e-8 * precision.max())
    alphas = [literal.alpha(precision, [j]).item() for j in range(X.shape[1])]
    assert_allclose(rt.core.alpha(draws, X), alphas, rtol=1e-8)
    result = rt.rate(draws, X, method="paper")
    assert_allclose(result.alpha, alphas, rtol=1e-8)
    assert_allclose(result.effect_size, mean, atol=1e-9)
    assert_allclose(result.effect_sd, covariance.diagonal() ** 0.5, rtol=1e-8)


def test_the_steps_take_several_outputs():
    draws, X = linear_problem()
    both = torch.stack([draws, draws.square()], -1)
    assert_allclose(rt.core.effect_size_analog(both, X)[..., 1], rt.core.effect_size_analog(both[..., 1], X))
    assert_allclose(rt.core.alpha(both, X)[1], rt.core.alpha(both[..., 1], X))
    assert rt.core.precision_factor(both, X).shape == (2, 8, 8)


@pytest.mark.parametrize("name", ["tall", "wide"])
def test_rank_keeps_the_largest_singular_values(name):
    draws, X = case(name)
    expected = literal.kld(draws, X, [[j] for j in range(X.shape[1])], rank=5)
    assert_allclose(rt.rate(draws, X, method="paper", rank=5).kld, expected, rtol=1e-8)


def test_orders_nullify_the_winners_in_turn(problem):
    draws, X = problem
    winners = []
    for result in rt.rate_orders(draws, X, 3, method="paper"):
        expected = literal.kld(draws, X, [[j] for j in range(X.shape[1])], nullified=winners)
        expected[winners] = 0
        assert_allclose(result.kld, expected, rtol=1e-8, atol=1e-10 * expected.max())
        assert result.threshold == 1 / (X.shape[1] - len(winners))
        winners.append(result.names.index(result.top(1)[0]))


def test_columns_of_very_different_units_lose_no_digits():
    draws, X = case("tall")
    units = torch.logspace(-3, 4, X.shape[1], dtype=torch.float64)
    assert_allclose(rt.rate(draws, X * units, method="paper").kld, rt.rate(draws, X, method="paper").kld, rtol=1e-6)


def test_one_huge_column_does_not_hide_the_rank_of_a_wide_matrix():
    draws, X = case("wide")
    X[:, 3] *= 1e7
    beta = draws.numpy() @ np.linalg.pinv(X.numpy()).T
    assert_allclose(rt.core.effect_size_analog(draws, X), beta, atol=1e-6)


@pytest.mark.parametrize("name", ["centred square", "narrow last layer", "duplicates"])
def test_float32_rounding_is_not_taken_for_rank(name):
    draws, X = case(name)
    single = rt.rate(draws.float(), X.float(), method="paper")
    assert_allclose(single.rate, rt.rate(draws, X, method="paper").rate, atol=1e-4)


def test_fidelity_is_the_share_of_variance_reproduced():
    draws, X = case("tall")
    mean = draws.mean(0) + 3
    residual = mean - X @ torch.linalg.lstsq(X, mean).solution
    assert_allclose(rt.rate(draws + 3, X, method="paper").fidelity, 1 - residual.var() / mean.var())
