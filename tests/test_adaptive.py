"""The default method: its formulas, its invariances, and the situations in which the paper's method fails."""

import numpy as np
import pytest
import sklearn.covariance
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import interpolate, optimize

import rate_torch as rt
from rate_torch.core.adaptive.evidence import one_degree
from rate_torch.core.adaptive.ridge import shrink
from rate_torch.core.terms import Term
from rate_torch.linalg.design import standardised
from tests.problems import curved_problem, draws_around, linear_problem, normal

SHAPES = st.sampled_from([(300, 8), (60, 60), (40, 90)])
SEEDS = st.integers(0, 1000)


def dense_posterior(draws, X):
    """The ridge projection with every matrix written out, for exact moments."""
    (n, p), X = X.shape, ((X - X.mean(0)) / X.std(0, correction=0)).numpy()
    centre = np.eye(n) - 1 / n
    m, omega = centre @ draws.mean.numpy(), centre @ draws.covariance_matrix.numpy() @ centre

    def misfit(kappa):
        return m @ np.linalg.solve(np.eye(n) + X @ X.T / kappa, m)

    grid = n * np.logspace(-5, 4, 181)
    kappa = min(grid, key=lambda k: np.linalg.slogdet(np.eye(n) + X @ X.T / k)[1] + (n - 1) * np.log(misfit(k)))
    inverse = np.linalg.inv(X.T @ X + kappa * np.eye(p))
    return inverse @ X.T @ m, inverse @ X.T @ omega @ X @ inverse + misfit(kappa) / (n - 1) * inverse


@pytest.mark.parametrize(("n", "p"), [(50, 6), (30, 36)])
def test_matches_the_dense_formulas(n, p):
    X, root = normal(n, p) + 0.4 * normal(n, 1, seed=9), normal(n, n, seed=1) / n**0.5
    f = X[:, 0] - X[:, 1] + 2 * normal(n, seed=2)
    posterior = torch.distributions.MultivariateNormal(f, root @ root.T + 0.1 * torch.eye(n))
    mean, covariance = dense_posterior(posterior, X)
    result, sd = rt.rate(posterior, X), X.std(0, correction=0)
    assert not result.nonlinear + result.interactions
    assert_allclose(result.effect_size * sd, mean, rtol=1e-7)
    assert_allclose(result.effect_sd * sd, covariance.diagonal() ** 0.5, rtol=1e-7)
    precision = np.linalg.inv(covariance)
    assert_allclose(result.alpha / sd**2, precision.diagonal() - 1 / covariance.diagonal(), rtol=1e-6)

    quadratic = precision * np.outer(mean, mean)
    for j in range(p):  # the greedy steps end between the start and the true minimum, and near the minimum
        bounds = [(1, 1) if k == j else (0, 1) for k in range(p)]
        best = optimize.minimize(lambda t: t @ quadratic @ t / 2, np.eye(p)[j], bounds=bounds, tol=1e-14).fun
        assert best * (1 - 1e-5) <= result.kld[j] <= min(quadratic[j, j] / 2 + 1e-12, 1.1 * best)


@given(SHAPES, SEEDS)
def test_is_unmoved_by_units_and_offsets(shape, seed):
    draws, X = curved_problem(*shape, seed=seed)
    units = 10 ** (2 * normal(shape[1], seed=seed)) * normal(shape[1], seed=seed + 1).sign()
    moved = rt.rate(500 - 30 * draws, (X + 100 * normal(shape[1], seed=seed + 2)) * units)
    result = rt.rate(draws, X)
    assert_allclose(moved.kld, result.kld, rtol=1e-6, atol=1e-9)
    assert_allclose(moved.effect_size * units / -30, result.effect_size, rtol=1e-6, atol=1e-9)


@given(SHAPES, SEEDS)
def test_follows_a_reordering_of_columns_and_rows(shape, seed):
    draws, X = curved_problem(*shape, seed=seed)
    rows, columns = (normal(size, seed=seed).argsort() for size in shape)
    assert_allclose(
        rt.rate(draws[:, rows], X[rows][:, columns]).kld, rt.rate(draws, X).kld[columns], rtol=1e-6, atol=1e-9
    )


@given(SHAPES, SEEDS, st.integers(0, 4))
def test_duplicates_score_alike_and_constants_score_zero(shape, seed, original):
    draws, X = curved_problem(*shape, seed=seed)
    X[:, 5], X[:, 6] = 3 - 2 * X[:, original], 0.1
    result = rt.rate(draws, X)
    assert_allclose(result.kld[5], result.kld[original], rtol=1e-6)
    assert (f"x{original}", "x5") not in result.interactions
    assert result.rate[6] == result.effect_size[6] == result.effect_sd[6] == result.alpha[6] == 0
    assert result.threshold == 1 / (shape[1] - 1)


@given(st.integers(3, 30), st.integers(1, 30), st.integers(2, 12), SEEDS, st.booleans())
def test_scores_are_never_nan_or_negative(n, p, n_draws, seed, discrete):
    X = normal(n, p, seed=seed)
    X[:, 1:] = X[:, 1:].round() if discrete else X[:, 1:]
    for method in ("adaptive", "paper") if p > 1 else ("adaptive",):
        result = rt.rate(draws_around(X[:, 0].exp(), n_draws=n_draws), X, method=method)
        assert (result.kld >= 0).all()
        assert_allclose(result.rate.sum(), 1)
        assert torch.stack([result.alpha, result.effect_size, result.effect_sd]).isfinite().all()
        assert 0 < result.ess <= 100


def test_names_the_curves_and_pairs():
    result = rt.rate(*curved_problem())
    assert set(result.top(4)) == {"x0", "x1", "x2", "x3"}
    assert (result.nonlinear, result.interactions) == (("x1",), (("x2", "x3"),))
    assert result.fidelity > 0.97


@pytest.mark.parametrize(
    ("f", "causal"),
    [
        (lambda x: x[0] * x[1] * x[2], 3),
        (lambda x: x[0] * (x[1] ** 2 - 1), 2),
        (lambda x: x[0].sign() * x[1].sign(), 2),
        (lambda x: (4 * x[0]).cos() + x[1].abs(), 2),
        (lambda x: (x[0] * x[1]).tanh() + x[2].abs() * x[3].abs(), 4),
    ],
)
def test_finds_effects_with_no_linear_trend(f, causal):
    X = normal(1500, 30)
    result, truth = rt.rate(draws_around(f(X.T)), X), {f"x{j}" for j in range(causal)}
    assert set(result.top(causal)) == truth
    assert {*result.nonlinear, *(name for pair in result.interactions for name in pair)} == truth


@pytest.mark.parametrize("tail", [lambda z: (z.erf() * 1.57).tan(), lambda z: (2 * z).exp() - 1], ids=["both", "one"])
@pytest.mark.parametrize(
    ("f", "curved", "pairs"),
    [
        (lambda x: x[0].tanh() * x[1].tanh(), None, (("x0", "x1"),)),
        (lambda x: x[0].tanh() + x[1].tanh() ** 2, ("x0", "x1"), ()),
        (lambda x: x[0] / x[0].std() + x[1] / x[1].std(), (), ()),
    ],
    ids=["product", "curves", "lines"],
)
def test_long_tails_hide_no_effect_and_feign_none(tail, f, curved, pairs):
    for seed in range(3):
        X = tail(normal(1000, 20, seed=seed))
        result = rt.rate(draws_around(f(X.T), sd=0.1, seed=seed + 10), X)
        assert set(result.top(2)) == {"x0", "x1"}
        assert set(result.interactions) >= set(pairs)
        assert len(result.interactions) <= 2 * len(pairs)
        assert curved in (None, result.nonlinear)
        assert_allclose(rt.rate(draws_around(f(X.T), sd=0.1, seed=seed + 10), 5 - 3 * X).kld, result.kld, rtol=1e-5)


def test_a_few_outliers_feign_no_pair():
    for seed in range(5):
        X = (normal(1000, 20, seed=seed).erf() * 1.57).tan()
        f = X[:, 0] * X[:, 1].tanh()
        assert set(rt.rate(draws_around(f / f.std(), sd=0.15, seed=seed + 10), X).interactions) <= {("x0", "x1")}


def test_a_curve_and_a_line_with_the_same_evidence_score_alike():
    X = normal(1000, 4)
    shapes = torch.stack([X[:, 0], (X[:, 1] ** 2 - 1) / 2**0.5])
    posterior = torch.distributions.MultivariateNormal(shapes.sum(0), 20 * torch.eye(1000, dtype=X.dtype))
    result = rt.rate(posterior, X)
    assert_allclose(result.kld[:2], 1000 * shapes.var(1) / 20 / 2, rtol=0.05)


def test_a_doubtful_curve_is_fitted_but_not_named():
    """Its size is 1 ± 0.5. Left in the residual, it would give the null features effects."""
    X = normal(300, 10)
    sizes = 1 + normal(400, 2, seed=1) * torch.tensor([0.05, 0.5])
    result = rt.rate(sizes @ torch.stack([X[:, 0], X[:, 1] ** 2]) + 0.01 * normal(400, 300, seed=2), X)
    assert result.nonlinear == ()
    assert result.top(2) == ["x0", "x1"]
    assert result.effect_size[2:].abs().max() < 1e-3


def test_finds_terms_among_more_features_than_are_searched():
    result = rt.rate(*curved_problem(400, 1500))
    assert set(result.top(4)) == {"x0", "x1", "x2", "x3"}


def test_a_linear_function_gets_no_terms_and_its_own_slopes():
    for seed in range(10):
        X = normal(300, 12, seed=seed) * 3
        slopes = normal(12, seed=seed + 1) + 0.05 * normal(400, 12, seed=seed + 2)
        result = rt.rate(slopes @ X.T, X)
        assert not result.nonlinear + result.interactions
        assert_allclose(result.effect_size, slopes.mean(0), atol=1e-6)


def test_independent_features_keep_their_own_evidence():
    X = normal(200, 10)
    X = torch.linalg.qr(X - X.mean(0)).Q
    f = X[:, :3].sum(1) * 8 + X @ normal(10, seed=1)
    result = rt.rate(torch.distributions.MultivariateNormal(f, torch.eye(200, dtype=f.dtype)), X)
    assert result.rate[:3].sum() > 0.9


@pytest.mark.parametrize("n_draws", [5, 150, 1000])
def test_as_many_features_as_rows_or_draws(n_draws):
    X = normal(150, 150)
    assert set(rt.rate(draws_around(X[:, :3].sum(1), sd=0.7, n_draws=n_draws), X).top(3)) == {"x0", "x1", "x2"}


@pytest.mark.parametrize("decoy", ["collinear", "categorical"])
def test_a_modest_feature_beats_null_decoys(decoy):
    firsts = 0
    for seed in range(20):
        X = normal(400, 8, seed=seed)
        if decoy == "collinear":
            X, groups = torch.cat([X[:, :4], X[:, 4:5] + 0.03 * X[:, 5:]], 1), None
        else:
            levels = torch.eye(50)[normal(400, seed=seed + 1).argsort() % 50]
            X, groups = torch.cat([X, levels], 1), {"level": range(8, 58)}
        firsts += rt.rate(draws_around(X[:, 0] / 4, sd=1, seed=seed + 100), X, groups=groups).top(1) == ["x0"]
    assert firsts >= 18


def test_many_copies_of_each_feature_still_get_their_terms():
    draws, X = curved_problem()
    copies = {f"copies of {j}": range(j, 100, 5) for j in range(5)}
    result = rt.rate(draws, X[:, :5].repeat(1, 20), groups=copies)
    assert (result.nonlinear, result.interactions) == (("copies of 1",), (("copies of 2", "copies of 3"),))
    assert result.top(5)[-1] == "copies of 4"


def test_a_group_holds_the_terms_of_its_columns():
    draws, X = curved_problem()
    result = rt.rate(draws, X, groups={"pair": [2, 3], "nulls": [4, 5, 6]})
    assert result.names == ("pair", "nulls", "x0", "x1", "x7")
    assert (set(result.top(3)), result.nonlinear, result.interactions) == ({"pair", "x0", "x1"}, ("pair", "x1"), ())


def test_nullifying_drops_features_and_renormalises():
    draws, X = curved_problem()
    first, second, third = rt.rate_orders(draws, X, 3)
    assert third.top(1) == first.top(3)[2:]
    assert set(third.nullified) == set(first.top(2))
    assert_allclose(second.kld, first.kld * second.scored)
    assert_allclose(rt.rate(draws, X, nullify=first.top(1)[0]).rate, second.rate)


def test_rank_truncates_the_projection():
    draws, X = linear_problem()
    assert_allclose(rt.rate(draws, X, rank=50).kld, rt.rate(draws, X).kld)
    Z = (X - X.mean(0)) / X.std(0, correction=0)
    effects = rt.rate(draws, Z, rank=3).effect_size
    assert_allclose(torch.linalg.svd(Z).Vh[3:] @ effects, 0, atol=1e-10)


@pytest.mark.parametrize(("x", "k"), [(3.0, 7), (7.0001, 7), (20.0, 7), (400.0, 49), (1e8, 3), (9.0, 1)])
def test_conversion_to_one_degree_of_freedom(x, k):
    target = x - k - k * np.log(x / k)
    expected = optimize.brentq(lambda y: y - 1 - np.log(y) - target, 1, 1e9, xtol=1e-14) if x > k else x / k
    assert_allclose(one_degree(*torch.tensor([[x], [k]], dtype=torch.float64)), expected, rtol=1e-7)


def test_a_curve_spans_the_cubic_splines_beyond_the_line():
    x = normal(300, 1).exp()

    def curve(x):
        return Term.fit(torch.tensor([[0]]), x[None], torch.tensor([[[-torch.inf], [torch.inf]]]))[0][0]

    term = curve(x)
    columns = torch.cat([torch.ones_like(x), x, term(x)], 1)
    splines = torch.tensor(interpolate.BSpline.design_matrix(x[:, 0].numpy(), term.knots.numpy(), 3).toarray())
    assert_allclose(columns @ torch.linalg.lstsq(columns, splines).solution, splines, atol=1e-8)
    assert_allclose(term(x).T @ columns / 300, torch.eye(9)[2:], atol=1e-7)
    assert [curve((torch.arange(300.0, dtype=x.dtype) % k)[:, None]).width for k in (2, 3)] == [0, 1]


def test_shrinkage_is_the_oracle_approximating_rule():
    """scikit-learn leaves out the rule's terms in 2/r, which matter little at r = 100."""
    scales = torch.linspace(0.3, 2, 100, dtype=torch.float64)
    draws = normal(61, 100) * scales
    shrunk = shrink(draws[1:].T @ draws[1:] / 60, 61)
    assert_allclose(shrunk, sklearn.covariance.oas(draws[1:].numpy(), assume_centered=True)[0], atol=0.02)
    truth = scales.square().diag()
    assert (shrunk - truth).norm() < 0.6 * (draws.T.cov() - truth).norm()
    assert shrink(truth.clone(), None).equal(truth)


def test_the_term_test_holds_its_level():
    """The mean of f is a line plus an error of the size that the posterior states. Three kinds are tested at 0.01."""
    false = 0
    for seed in range(150):
        X = normal(200, 6, seed=seed)
        result = rt.rate(draws_around(X[:, 0], n_draws=30, seed=seed + 1000), X)
        false += bool(result.nonlinear + result.interactions)
    assert false <= 6


@pytest.mark.parametrize(("z", "found"), [(2.5, False), (4.5, True)])
def test_the_term_test_has_its_stated_threshold(z, found):
    """Among 18 possible pairs a product needs |z| > 3.45. All the uncertainty is the posterior's here."""
    X = normal(300, 6)
    sizes = z + standardised(normal(200, 1, seed=1))
    draws = X[:, 0] + 0.1 * sizes * X[:, 1] * X[:, 2] + 1e-4 * normal(200, 300, seed=2)
    assert rt.rate(draws, X).interactions == (("x1", "x2"),) * found
