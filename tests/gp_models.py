"""Small fitted Gaussian processes from Pyro and GPyTorch."""

import gpytorch
import torch
from pyro.contrib import gp

from tests.pyro_models import X, Y

BOTH = torch.stack([Y, X[:, 3]])


def pyro_gp(kind="exact", y=Y, dtype=torch.float64, kernel=None):
    x, y, like = X.to(dtype), y.to(dtype), torch.ones((), dtype=dtype)
    kernel = kernel or gp.kernels.RBF(4, variance=9 * like, lengthscale=4 * like)
    if kind == "exact":
        return gp.models.GPRegression(x, y, kernel, noise=0.1 * like)
    if kind == "sparse":
        return gp.models.SparseGPRegression(x, y, kernel, x[:20].clone(), noise=0.1 * like, jitter=1e-4)
    likelihood = gp.likelihoods.Gaussian(0.1 * like)
    if kind == "variational":
        model = gp.models.VariationalGP(x, y, kernel, likelihood, whiten=True, jitter=1e-3)
    else:
        model = gp.models.VariationalSparseGP(x, y, kernel, x[:20].clone(), likelihood, whiten=True, jitter=1e-3)
    gp.util.train(model, torch.optim.Adam(model.parameters(), 0.05), num_steps=80)
    return model


def prior(model, x):
    return gpytorch.distributions.MultivariateNormal(x.new_zeros(x.shape[:-1]), model.kernel(x))


def smooth_kernel():
    kernel = gpytorch.kernels.RBFKernel()
    kernel.lengthscale = 3.0
    return kernel


class Exact(gpytorch.models.ExactGP):
    forward = prior

    def __init__(self, x=X, y=Y):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.kernel, self.likelihood.noise = smooth_kernel(), 0.05


class Multitask(gpytorch.models.ExactGP):
    def __init__(self):
        super().__init__(X, BOTH.T, gpytorch.likelihoods.MultitaskGaussianLikelihood(2))
        self.kernel = gpytorch.kernels.MultitaskKernel(smooth_kernel(), 2)

    def forward(self, x):
        return gpytorch.distributions.MultitaskMultivariateNormal(x.new_zeros(len(x), 2), self.kernel(x))


class Variational(gpytorch.models.ApproximateGP):
    forward = prior

    def __init__(self):
        distribution = gpytorch.variational.CholeskyVariationalDistribution(20)
        super().__init__(gpytorch.variational.VariationalStrategy(self, X[:20].clone(), distribution))
        self.kernel = smooth_kernel()

    def trained(self):
        elbo = gpytorch.mlls.VariationalELBO(gpytorch.likelihoods.GaussianLikelihood(), self, len(X))
        optimizer = torch.optim.Adam(elbo.parameters(), 0.1)
        for _ in range(40):
            optimizer.zero_grad()
            (-elbo(self(X), Y)).backward()
            optimizer.step()
        return self
