"""Pyro's and GPyTorch's Gaussian processes, against the dense formulas."""

import gpytorch
import pyro.distributions as dist
import pytest
import torch
from pyro.contrib import gp
from pyro.nn import PyroSample
from torch import nn
from torch.testing import assert_close

import rate_torch as rt
from rate_torch.posteriors import UntrainedError
from tests.gp_models import BOTH, Exact, Multitask, Variational, pyro_gp
from tests.problems import normal
from tests.pyro_models import X, Y

X64 = X.double()


def dense(y=Y, lengthscale=4.0, variance=9.0, noise=0.1, x=X64):
    K = variance * (-torch.cdist(x, x).square() / (2 * lengthscale**2)).exp()
    gain = torch.linalg.solve(K + noise * torch.eye(len(x)), K)
    return gain.T @ y.double(), K - K @ gain


def assert_effects(result, mean, covariance, x=X64, output=..., rtol=1e-4):
    inverse = torch.linalg.pinv(x)
    assert_close(result.effect_size[output], inverse @ mean, rtol=rtol, atol=rtol)
    assert_close(result.effect_sd[output], (inverse @ covariance @ inverse.T).diagonal().sqrt(), rtol=rtol, atol=0)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float64, 1e-4), (torch.float32, 1e-2)])
def test_pyro_moments_are_of_the_noise_free_function(dtype, rtol):
    assert_effects(rt.explain(pyro_gp(dtype=dtype), X, method="paper"), *dense(), rtol=rtol)


def test_pyro_outputs_move_to_the_last_axis():
    model = pyro_gp(y=BOTH)
    assert_effects(rt.explain(model, X, method="paper"), *dense(BOTH[1]), output=1)
    assert_close(rt.draw(model, X, n_draws=2000).mean(0)[:, 1], dense(BOTH[1])[0], atol=0.03, rtol=0)


def test_a_second_gp_does_not_lend_its_parameters():
    other = pyro_gp(kernel=gp.kernels.RBF(4, lengthscale=torch.tensor(0.3).double()))
    other(X64)
    assert_effects(rt.explain(pyro_gp(), X, method="paper"), *dense())


def test_white_noise_in_the_kernel_is_not_part_of_f():
    one = torch.ones((), dtype=torch.float64)
    kernel = gp.kernels.Sum(gp.kernels.RBF(4, 9 * one, 4 * one), gp.kernels.WhiteNoise(4, one / 2))
    assert_effects(rt.explain(pyro_gp(kernel=kernel), X, method="paper"), *dense(noise=0.6))


def test_hyper_parameter_samples_give_the_mixture():
    model = pyro_gp()
    model.kernel.lengthscale = PyroSample(dist.LogNormal(torch.tensor(1.0).double(), 1.0))
    (first, inner), (second, outer) = dense(lengthscale=1.0), dense(lengthscale=5.0)
    result = rt.explain(model, X, samples={"kernel.lengthscale": X64.new_tensor([1, 5])}, method="paper")
    assert_effects(result, (first + second) / 2, (inner + outer) / 2 + torch.outer(first - second, first - second) / 4)
    with pytest.raises(ValueError, match=r"no values for the hyper-parameters \['kernel.lengthscale'\]"):
        rt.explain(model, X, samples={"lengthscale": X64.new_tensor([1, 5])})


def test_a_hyper_parameter_is_drawn_only_if_its_guide_is_uncertain():
    model = pyro_gp()
    model.kernel.lengthscale = PyroSample(dist.LogNormal(torch.tensor(1.0).double(), 0.1))
    point = rt.explain(model, X, method="paper")
    assert_effects(point, *dense(lengthscale=model.kernel.lengthscale_map.item()))
    model.kernel.autoguide("lengthscale", dist.Normal)
    first, second = (rt.explain(model, X, method="paper", seed=seed) for seed in (0, 1))
    assert not first.effect_sd.allclose(second.effect_sd)
    assert first.effect_sd[0] > point.effect_sd[0]


def test_a_variational_gp_adds_its_likelihoods_noise():
    model = pyro_gp("variational sparse")
    noise = rt.draw(model, X, noise=True) - rt.draw(model, X)
    assert_close(noise.var(), model.likelihood.variance.detach(), rtol=0.05, atol=0)


def test_a_deep_kernel_runs_without_its_dropout():
    network = nn.Sequential(nn.Flatten(), nn.Dropout(0.5)).double()
    one = torch.ones((), dtype=torch.float64)
    kernel = gp.kernels.Warping(gp.kernels.RBF(4, 9 * one, 4 * one), iwarping_fn=lambda x: network(x))
    model = gp.models.GPRegression(X64.reshape(-1, 2, 2), Y.double(), kernel, noise=0.1 * one)
    assert_effects(rt.explain(model, X.reshape(-1, 2, 2), method="paper"), *dense())
    assert network.training


def test_a_pyro_classifier_has_centred_logits():
    labels = torch.bucketize(Y, torch.tensor([-1.0, 1.0]))
    likelihood = gp.likelihoods.MultiClass(3)
    model = gp.models.VariationalSparseGP(
        X, labels, gp.kernels.RBF(4), X[:20].clone(), likelihood, latent_shape=(3,), whiten=True
    )
    gp.util.train(model, torch.optim.Adam(model.parameters(), 0.1), num_steps=30)
    result, draws = rt.explain(model, X, method="paper"), rt.draw(model, X, n_draws=3000)
    assert_close(result.effect_size.sum(0), torch.zeros(4).double(), atol=1e-6, rtol=0)
    assert_close(rt.rate(draws, X, method="paper").effect_sd, result.effect_sd, rtol=0.06, atol=0)


def test_a_gp_that_cannot_factorise_itself_points_to_its_jitter():
    kernel = gp.kernels.RBF(4, lengthscale=torch.tensor(500.0))
    with pytest.raises(ValueError, match="jitter"):
        rt.explain(gp.models.VariationalGP(X, Y, kernel, gp.likelihoods.Gaussian(), jitter=1e-12), X)


def test_gpytorch_keeps_its_whole_variance_on_many_rows():
    x = normal(1000, 10)
    model = Exact(x, x[:, 0]).double()
    model.kernel.lengthscale = 1.0
    mean, covariance = dense(x[:, 0], 1.0, 1.0, 0.05, x)
    assert_effects(rt.explain(model, x, method="paper"), mean, covariance, x)
    assert_close(rt.draw(model, x).var(0).mean(), covariance.diagonal().mean(), rtol=0.03, atol=0)


def test_gpytorch_tasks_are_untangled():
    model = Multitask()
    result = rt.explain(model, X, method="paper")
    with torch.no_grad(), gpytorch.settings.fast_computations(False, False, False):
        posterior = model.eval()(X + 0.0001)
    covariance = posterior.covariance_matrix.double()[1::2, 1::2]
    assert_effects(result, posterior.mean[:, 1].double(), covariance, output=1, rtol=1e-2)
    assert_close(rt.draw(model, X, n_draws=3000).var(0).float(), posterior.variance, rtol=0.15, atol=0)


def test_gpytorch_sees_new_parameters_and_still_gives_gradients():
    model = Variational().trained().eval()
    with torch.inference_mode():
        first = rt.explain(model, X)
    x = X.clone().requires_grad_()
    model(x).mean.sum().backward()
    assert x.grad.abs().sum() > 0
    model.kernel.lengthscale = 1.0
    assert not rt.explain(model, X).kld.allclose(first.kld)


def test_an_untrained_variational_gp_is_refused():
    with pytest.raises(UntrainedError):
        rt.explain(Variational(), X)


def test_too_many_rows_for_a_dense_covariance_are_refused_at_once():
    with pytest.raises(MemoryError, match=r"1,000,000 rows needs about.*subset"):
        rt.explain(pyro_gp(), torch.zeros(1_000_000, 4))
