"""Pyro models as people write them."""

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, PyroSample
from torch import nn

from tests.problems import normal

X = normal(80, 4).float()
F = 2 * X[:, 0] - X[:, 1]
Y = F + 0.3 * normal(80, seed=1).float()


class Net(PyroModule):
    def __init__(self, likelihood=lambda f: dist.Normal(f.squeeze(-1), 0.3), outputs=1):
        super().__init__()
        self.likelihood, self.norm = likelihood, nn.BatchNorm1d(4, affine=False)
        self.linear = PyroModule[nn.Linear](4, outputs)
        self.linear.weight = PyroSample(dist.Normal(0.0, 2.0).expand([outputs, 4]).to_event(2))
        self.linear.bias = PyroSample(dist.Normal(0.0, 2.0).expand([outputs]).to_event(1))

    def forward(self, x, y=None):
        f = self.linear(self.norm(x))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", self.likelihood(f), obs=y)
        return f


def weights():
    return pyro.sample("w", dist.Normal(0.0, 2.0).expand([4]).to_event(1))


def linear_model(x, y=None):
    f = x @ weights()
    with pyro.plate("rows", len(x)):
        pyro.sample("y", dist.Normal(f, 0.3), obs=y)


def linear_guide(x, y=None):
    scale = pyro.param("scale", torch.full((4,), 0.1), constraint=dist.constraints.positive)
    pyro.sample("w", dist.Normal(pyro.param("loc", torch.zeros(4)), scale).to_event(1))


def fitted(model, guide, y=Y, steps=60):
    svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), pyro.infer.Trace_ELBO())
    for _ in range(steps):
        svi.step(X, y)
    return guide
