"""GPRegression and BKRR, against dense formulas and numerical integration."""

import numpy as np
import pandas as pd
import pytest
import torch
from pyro.contrib import gp
from scipy import spatial, stats
from sklearn.gaussian_process import kernels
from torch.testing import assert_close

import rate_torch as rt
from rate_torch.models import BKRR, GPRegression
from rate_torch.posteriors import UntrainedError
from tests.problems import normal

X = normal(60, 3) * torch.tensor([1, 20, 0.1]) + 5
NEW = normal(7, 3, seed=2) * torch.tensor([1, 20, 0.1]) + 5
Z, Z_NEW = ((rows - X.mean(0)) / X.std(0, correction=0) for rows in (X, NEW))
Y = 40 + 6 * (Z[:, 0] + Z[:, 1].cos() + 0.4 * normal(60, seed=1))
SD = Y.std(correction=0)
Y_STANDARD = (Y - Y.mean()) / SD
EYE = torch.eye(60, dtype=torch.float64)


def moments(model, rows):
    found = model.moments(0, rows)(rows)
    return found.mean[0], found.factor[0].T @ found.factor[0]


def assert_exact(actual, expected):
    assert_close(actual, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({"lengthscale": 1.3}, kernels.RBF(1.3)),
        ({}, kernels.RBF(np.median(spatial.distance.pdist(Z)))),
        ({"lengthscale": 2.0, "kernel": "matern"}, kernels.Matern(2.0, nu=2.5)),
        ({"lengthscale": 2.0, "kernel": "matern32"}, kernels.Matern(2.0, nu=1.5)),
        ({"lengthscale": 2.0, "kernel": "matern12"}, kernels.Matern(2.0, nu=0.5)),
        ({"kernel": "linear"}, kernels.DotProduct(0) * (1 / 3)),
        ({"kernel": "polynomial", "degree": 3}, (kernels.DotProduct(3**0.5) * (1 / 6)) ** 3),
        ({"kernel": lambda a, b: 1 / (1 + torch.cdist(a, b) ** 2 / 2)}, kernels.RationalQuadratic()),
    ],
)
def test_fixed_variances_give_the_dense_posterior(options, reference):
    model = BKRR(noise=0.3, signal=2.0, **options).fit(X, Y)
    for rows, z in ((X, Z), (NEW, Z_NEW)):
        K, cross, prior = (2 * torch.tensor(reference(a.numpy(), b.numpy())) for a, b in ((Z, Z), (Z, z), (z, z)))
        gain = torch.linalg.solve(K + 0.3 * EYE, cross).T
        mean, covariance = Y.mean() + SD * gain @ Y_STANDARD, SD**2 * (prior - gain @ cross)
        assert_exact(moments(model, rows), (mean, covariance))
        reach = stats.norm.ppf(0.9) * (covariance.diagonal() + 0.3 * SD**2).sqrt()
        assert_exact(tuple(model.predict_interval(rows, level=0.8)), (mean, mean - reach, mean + reach))
        assert_exact(model.predict(rows), mean)


def test_fixed_variances_give_pyros_posterior():
    one = torch.ones((), dtype=torch.float64)
    peer = gp.models.GPRegression(Z, Y_STANDARD, gp.kernels.RBF(3, one, 1.3 * one), noise=0.3 * one, jitter=0)
    assert_exact(moments(GPRegression(1.3, 0.3).fit(Z, Y_STANDARD), Z), peer(Z, full_cov=True))


@pytest.mark.parametrize("make", [GPRegression, BKRR])
@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_sampled_variances_agree_with_numerical_integration(make, kernel):
    model = make(kernel=kernel, n_iterations=16_000).fit(X, Y)
    K = Z @ Z.T / 3 if kernel == "linear" else (-(torch.cdist(Z, Z) / model.lengthscale).square() / 2).exp()
    axis = torch.logspace(-2, 1.7, 70, dtype=torch.float64)
    signal, noise = torch.cartesian_prod(axis if make is BKRR else axis.new_ones(1), axis).T
    totals = signal[:, None, None] * K + noise[:, None, None] * EYE
    log_prior = stats.invgamma(2.5, scale=1).logpdf(torch.stack([signal, noise])).sum(0)
    likelihood = torch.distributions.MultivariateNormal(0 * Y, totals).log_prob(Y_STANDARD)
    weights = (likelihood + torch.tensor(log_prior) + (signal * noise).log()).softmax(0)
    for draws, values in ((model.signal_draws.log(), signal.log()), (model.noise_draws.log(), noise.log())):
        mean = weights @ values
        sd = (weights @ (values - mean).square()).sqrt()
        assert_close((draws.mean(), draws.std()), (mean, sd), atol=0.05 * sd.item() + 1e-12, rtol=0)

    gains = torch.linalg.solve(totals, signal[:, None, None] * K)
    means = gains.mT @ Y_STANDARD
    mean = weights @ means
    covariance = torch.tensordot(weights * noise, gains, 1) + ((means - mean).T * weights) @ (means - mean)
    for rows in (X, X + 1e-12):  # the training rows have a route of their own
        found_mean, found_covariance = moments(model, rows)
        assert_close((found_mean - Y.mean()) / SD, mean, atol=0.01, rtol=0)
        assert (found_covariance / SD**2 - covariance).norm() < 0.015 * covariance.norm()
    table = model.diagnostics()
    assert list(table["variance"]) == (["signal", "noise"] if make is BKRR else ["noise"])
    assert (table["r_hat"] < 1.01).all()
    assert (table["ess"] > 2000).all()


def test_covariates_are_fixed_effects_with_a_flat_prior():
    table = pd.DataFrame({"sex": ["f", "m", "m"] * 20, "age": normal(60, seed=5) * 10 + 50})
    H = torch.tensor(np.c_[np.ones(60), table["sex"] == "m", table["age"] - 50])
    y = Y + 30 * H[:, 1] + H[:, 2]
    model = GPRegression(1.3, 0.3).fit(X, y, table)
    sd = (y - H @ torch.linalg.lstsq(H, y).solution).std(correction=0)
    K, cross, prior = (torch.tensor(kernels.RBF(1.3)(a, b)) for a, b in ((Z, Z), (Z, Z_NEW), (Z_NEW, Z_NEW)))
    inverse = (K + 0.3 * EYE).inverse()  # Rasmussen and Williams (2006), equation 2.42
    fixed_covariance = (H.T @ inverse @ H).inverse()
    beta, R = fixed_covariance @ H.T @ inverse @ y, H[:7].T - H.T @ inverse @ cross
    variance = (prior - cross.T @ inverse @ cross + R.T @ fixed_covariance @ R).diagonal() + 0.3
    mean, _, upper = model.predict_interval(NEW, table[:7][["age", "sex"]])
    assert_exact(mean, cross.T @ inverse @ y + R.T @ beta)
    assert_exact(upper - mean, stats.norm.ppf(0.975) * sd * variance.sqrt())
    assert_exact(moments(model, NEW)[0] - y.mean(), cross.T @ inverse @ (y - H @ beta))
    assert_exact(rt.explain(GPRegression(1.3, 0.3).fit(X, Y, table), X).kld, rt.explain(model, X).kld)


def test_traits_share_a_fit_and_keep_their_own_posteriors():
    traits = torch.stack([Y, Z[:, 2] + 0.2 * normal(60, seed=3)], 1)
    model = BKRR().fit(X, traits)
    assert model.noise_draws.shape == (2, 8, 1250)
    for c in range(2):
        assert_close(
            model.predict(NEW)[:, c], BKRR().fit(X, traits[:, c]).predict(NEW), atol=0.02 * traits[:, c].std(), rtol=0
        )
    assert rt.explain(model, X).per_output.argmax(1).tolist() == [0, 2]
    assert (model.draw(n_draws=5).shape, model.effect_size.shape) == ((5, 60, 2), (2, 3))


def test_the_effect_size_analog_predicts_linearly():
    model = GPRegression(n_iterations=400).fit(X, Y)
    slopes = torch.linalg.lstsq(X - X.mean(0), model.predict(X)).solution
    assert_exact(model.effect_size, slopes)
    assert_exact(model.predict_linear(NEW), Y.mean() + (NEW - X.mean(0)) @ slopes)


@pytest.mark.parametrize("make", [GPRegression, BKRR])
def test_units_and_constant_columns_do_not_matter_and_a_seed_repeats(make):
    model = make(n_iterations=400).fit(X, Y)
    padded = torch.cat([3 * X - 1, torch.ones(60, 1)], 1)
    moved = make(n_iterations=400).fit(padded, 1e6 * Y + 9)
    assert_close(moved.predict(padded), 1e6 * model.predict(X) + 9, rtol=1e-6, atol=0)
    assert_close(rt.explain(moved, padded).rate[:3], rt.explain(model, X).rate, atol=1e-6, rtol=0)
    assert make(n_iterations=400).fit(X, Y).noise_draws.equal(model.noise_draws)
    assert not make(n_iterations=400, seed=1).fit(X, Y).noise_draws.equal(model.noise_draws)


def test_duplicated_rows_are_repeated_measurements():
    twice = GPRegression(noise=0.6).fit(X.repeat(2, 1), Y.repeat(2))
    assert_exact(moments(twice, NEW), moments(GPRegression(noise=0.3).fit(X, Y), NEW))
    mostly_alike = torch.cat([X[:1].expand(200, -1), X])
    model = BKRR(n_iterations=400).fit(mostly_alike, torch.cat([Y[0] + normal(200), Y]))
    assert rt.explain(model, mostly_alike).top(1) == ["x0"]


@pytest.mark.parametrize(
    ("options", "data", "cause"),
    [
        ({}, (X, 0 * Y + 0.1), "y is constant"),
        ({}, (X, ["tall"] * 60), "y must be.*numbers"),
        ({}, (X, pd.Series(["a", "b"] * 30)), "y must be.*numbers"),
        ({}, (X, Y[:50]), "60 rows"),
        ({}, (X, Z[:, 0].log()), "y must be finite"),
        ({}, (Z.log(), Y), "X must be finite"),
        ({}, (X, Y, Y), "covariates explain all"),
        ({}, (X, Y, [f"id{i}" for i in range(60)]), "none of them is an id"),
        ({}, (X, Y, Z.log()), "missing values"),
        ({"kernel": lambda a, b: torch.cdist(a, b)}, (X, Y), "not positive semi-definite"),
        ({"kernel": lambda a, b: a @ b.flip(1).T + a[:, :1]}, (X, Y), "not symmetric"),
        ({"kernel": lambda a, b: a @ b[:2].T}, (X, Y), "must return a matrix"),
        ({"kernel": "rbf"}, (X, Y), "one of.*gaussian"),
        ({"kernel": "linear", "lengthscale": 1}, (X, Y), "have a lengthscale"),
        ({"noise": 0}, (X, Y), "positive"),
        ({}, (normal(10**6, 1), normal(10**6)), "GB of memory.*sparse GP.*BayesianMLP"),
    ],
)
def test_bad_input_names_its_cause(options, data, cause):
    with pytest.raises((ValueError, MemoryError), match=cause):
        GPRegression(**options).fit(*data)


def test_misuse_after_fitting_names_its_cause():
    with pytest.raises(UntrainedError, match="Call fit"):
        rt.explain(BKRR(), X)
    table = pd.DataFrame(X, columns=list("abc"))
    model = GPRegression(noise=0.3).fit(table, Y, ["f", "m"] * 30)
    with pytest.raises(ValueError, match="another order"):
        rt.explain(model, table[["b", "a", "c"]])
    with pytest.raises(ValueError, match="fitted to 3 features"):
        rt.explain(model, X[:, :2])
    with pytest.raises(ValueError, match="Pass covariates="):
        model.predict(table)
    with pytest.raises(ValueError, match="level 'x', which is new"):
        model.predict(table[:1], ["x"])
