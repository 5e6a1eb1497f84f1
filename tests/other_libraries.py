"""Small fitted models of the libraries that are taken with no glue. A test skips where its library is missing."""

import functools

import pytest
import torch
from sklearn import ensemble, gaussian_process
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from tests.networks import trained
from tests.pyro_models import X, Y
from tests.training import loader


def single_task_gp(x=X, y=Y[:, None], **options):
    botorch = pytest.importorskip("botorch")
    gp = botorch.models.SingleTaskGP(x.double(), y.double(), **options)
    gp.likelihood.noise = 0.03
    return gp


def normalised_gp():
    transforms = pytest.importorskip("botorch.models.transforms")
    return single_task_gp(input_transform=transforms.Normalize(4))


def saas_gp():
    """The samples are given, because fitting them is slow."""
    fully_bayesian = pytest.importorskip("botorch.models.fully_bayesian")
    gp = fully_bayesian.SaasFullyBayesianSingleTaskGP(X.double(), Y[:, None].double())
    sizes = 1 + torch.rand(4, dtype=torch.float64)
    lengthscales = sizes[:, None, None] * torch.tensor([4.0, 4, 40, 40])
    gp.load_mcmc_samples({"lengthscale": lengthscales, "outputscale": sizes, "mean": 0 * sizes, "noise": sizes / 50})
    return gp


def laplace_fit(subset="all", structure="kron"):
    laplace = pytest.importorskip("laplace")
    network = trained(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)))
    fitted = laplace.Laplace(network, "regression", subset, structure, sigma_noise=0.3, prior_precision=5.0)
    fitted.fit(loader(X, Y[:, None]))
    return fitted


def random_network(layer):
    return trained(nn.Sequential(layer(4, 8), nn.Tanh(), layer(8, 1)))


def torchbnn_network():
    return random_network(functools.partial(pytest.importorskip("torchbnn").BayesLinear, 0, 0.1))


def blitz_network():
    return random_network(functools.partial(pytest.importorskip("blitz.modules").BayesianLinear, posterior_rho_init=-3))


def bayesian_torch_network(layer):
    kind = getattr(pytest.importorskip("bayesian_torch.layers"), layer)

    def make(n_in, n_out):
        made = kind(n_in, n_out)
        made.dnn_to_bnn_flag = True
        return made

    return random_network(make)


def scikit_gp(y=Y):
    kernel = 9 * gaussian_process.kernels.RBF(4.0) + gaussian_process.kernels.WhiteKernel(0.1)
    gp = gaussian_process.GaussianProcessRegressor(kernel, optimizer=None)
    return make_pipeline(StandardScaler(), gp).fit(X.double().numpy(), y.numpy())


KINDS = {
    "BoTorch GP": normalised_gp,
    "BoTorch SAAS GP": saas_gp,
    "laplace-torch": laplace_fit,
    "laplace-torch, last layer": lambda: laplace_fit("last_layer", "full"),
    "torchbnn": torchbnn_network,
    "blitz": blitz_network,
    "bayesian-torch": lambda: bayesian_torch_network("LinearReparameterization"),
    "flipout": lambda: bayesian_torch_network("LinearFlipout"),
    "scikit-learn GP": scikit_gp,
    "forest": lambda: ensemble.RandomForestRegressor(20, random_state=0).fit(X, Y),
}
