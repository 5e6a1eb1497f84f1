"""The comparison methods and the variance components."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from sklearn.linear_model import LinearRegression

from rate_torch.data import simulate_genotypes, simulate_trait
from rate_torch.models import ElasticNet, Lasso, LeastSquares, Scan, SpikeAndSlab, variance_components
from tests.problems import normal

X = simulate_genotypes(200, 12)
Y = 10 + 2 * X[:, 3] - 1.5 * X[:, 7] + normal(200)
METHODS = [Scan, Lasso, ElasticNet, LeastSquares, lambda: SpikeAndSlab(n_iterations=300)]


@pytest.mark.parametrize("make", METHODS)
def test_every_method_finds_the_effects_in_any_units(make):
    padded = torch.cat([X, torch.ones(200, 1)], 1)
    method, moved = make().fit(padded, Y), make().fit(padded.numpy() * 10 + 3, 1e4 * Y.numpy())
    assert set(method.scores.topk(2).indices.tolist()) == {3, 7}
    assert_allclose(method.effect_size[[3, 7]], [2, -1.5], atol=0.4)
    assert method.scores[12] == method.effect_size[12] == 0
    assert_allclose(moved.scores, method.scores, atol=1e-6)
    assert_allclose(moved.effect_size / 1e3, method.effect_size, atol=1e-6)


@pytest.mark.parametrize("make", METHODS)
def test_every_method_adjusts_for_covariates(make):
    scores = make().fit(X, Y, covariates=X[:, 3]).scores
    assert (scores.argmax(), scores[3]) == (7, pytest.approx(0, abs=1e-10))


def test_least_squares_matches_scikit_learn():
    assert_allclose(LeastSquares().fit(X, Y).predict(X[:9]), LinearRegression().fit(X, Y).predict(X[:9]))


def test_the_scan_matches_one_regression_per_marker():
    scan = Scan().fit(X, Y)
    fits = [stats.linregress(column, Y) for column in X.T]
    assert_allclose(
        torch.stack([scan.effect_size, scan.se, scan.p_value], 1), [(f.slope, f.stderr, f.pvalue) for f in fits]
    )
    assert (scan.threshold, scan.significant.nonzero()[:, 0].tolist()) == (0.05 / 12, [3, 7])
    with pytest.raises(TypeError, match="no joint prediction"):
        scan.predict(X)


def test_the_scan_with_covariates_matches_the_joint_regression():
    covariates = normal(200, 2, seed=4) + X[:, 3:5]
    scan = Scan().fit(X, Y, covariates)
    design = np.c_[X[:, 3], covariates, np.ones(200)]
    beta, misfit, *_ = np.linalg.lstsq(design, Y.numpy())
    se = (misfit[0] / 196 * np.linalg.inv(design.T @ design)[0, 0]) ** 0.5
    assert_allclose(
        [scan.effect_size[3], scan.se[3], scan.p_value[3]], [beta[0], se, 2 * stats.t.sf(beta[0] / se, 196)]
    )


def test_scan_scores_stay_finite_where_p_values_underflow():
    x = normal(5000, 1)
    scan = Scan().fit(x, x[:, 0] + normal(5000, seed=1))
    t, density = (scan.effect_size / scan.se).item(), stats.t(4998).logpdf
    tail = integrate.quad(lambda u: np.exp(density(u) - density(t)), t, t + 5)[0]
    assert_allclose(scan.scores, -(density(t) + np.log(2 * tail)) / np.log(10), atol=1e-3)
    assert scan.scores > 400


@pytest.mark.parametrize("inclusion", [None, 0.3])
def test_spike_and_slab_agrees_with_enumeration(inclusion):
    x = normal(50, 6)
    x[:, 1] = x[:, 0] + 0.1 * x[:, 1]
    y = 0.6 * x[:, 0] + 0.35 * x[:, 2] + normal(50, seed=1)
    z, centred = ((x - x.mean(0)) / x.std(0, correction=0)).numpy(), (y - y.mean()).numpy()
    models, log_weights, effects = np.array(list(itertools.product([0, 1], repeat=6))), [], []
    for model in models:
        covariance, k = np.eye(50) + 0.2 * (z * model) @ z.T, model.sum()
        prior = special.betaln(1 + k, 12 - k) if inclusion is None else stats.bernoulli(inclusion).logpmf(model).sum()
        solved = np.linalg.solve(covariance, centred)
        log_weights.append(prior - np.linalg.slogdet(covariance)[1] / 2 - 49 / 2 * np.log(centred @ solved))
        effects.append(0.2 * (z * model).T @ solved)
    fitted = SpikeAndSlab(0.2, inclusion=inclusion).fit(x, y)
    assert_allclose(fitted.pip, special.softmax(log_weights) @ models, atol=0.02)
    assert_allclose(fitted.effect_size * x.std(0, correction=0), special.softmax(log_weights) @ effects, atol=0.02)


def test_variance_components_recover_a_simulated_architecture():
    genotypes, cages = simulate_genotypes(1500, 40), torch.arange(1500) // 5
    y = simulate_trait(genotypes, h2=0.6, rho=0.5).y + 0.5 * normal(300, seed=7)[cages]
    found = variance_components(genotypes, y, groups=[f"cage {c}" for c in cages])
    assert found.names == tuple(found.to_frame()["component"]) == ("additive", "pairwise", "third_order", "group")
    assert ((found.pve - torch.tensor([0.3, 0.3, 0, 0.25]) / 1.25).abs() < 3 * found.se).all()
    assert (found.se < 0.15).all()
    assert_allclose(variance_components(5 * genotypes, 100 * y + 3, groups=cages).pve, found.pve)


def test_shares_come_from_the_fit_that_allows_no_negative_component():
    negatives = 0
    for seed in range(8):
        found = variance_components(X, Y + 3 * normal(200, seed=seed + 1))
        negatives += bool((found.pve < 0).any())
        assert (found.share >= 0).all()
        assert_allclose(found.share.sum(), 1)
        assert found.share.argmax() == 0 or found.pve.argmax() != 0
        if (found.pve > 0).all():
            assert_allclose(found.share, found.pve / found.pve.sum())
        else:
            assert (found.share == 0).any()
    assert negatives > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": X, "y": 0 * Y}, "constant"),
        ({"X": X, "y": Y * torch.nan}, "At least 3 rows"),
        ({"X": X.log(), "y": Y}, "X must be finite"),
        ({"X": X[:, :1] > 0, "y": Y}, "cannot be told"),
        ({"X": X, "y": Y, "groups": range(200)}, "cannot be told"),
        ({"X": X, "y": Y, "groups": [0] * 200}, "cannot be told"),
        ({"X": X, "y": Y, "groups": [0] * 3}, "one label for each"),
        ({"X": normal(10**6, 1), "y": normal(10**6)}, "GB of memory"),
    ],
)
def test_variance_components_refuse_bad_input(arguments, cause):
    with pytest.raises((ValueError, MemoryError), match=cause):
        variance_components(**arguments)
