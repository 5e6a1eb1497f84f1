"""Networks fitted to a problem, in the three forms that the methods take."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro import distributions
from torch import nn

from benchmarks.common import train, train_plain
from rate_torch.models import BayesianMLP
from rate_torch.posteriors import Ensemble, MCDropout, PyroModel

#: The draws over which the peers average, as many as RATE asks the model with.
PEER_DRAWS = 16


@dataclass(frozen=True)
class Fitted:
    """``posterior`` is for RATE. The others are the peers' functions from rows to outputs (n, C)."""

    posterior: Any
    posterior_mean: Callable
    mean_weights: Callable


def bayesian_mlp(problem):
    task = {"task": "classification", "n_classes": problem.n_classes} if problem.n_classes else {}
    model, epochs = BayesianMLP(problem.X.shape[1], **task), 1200 // math.ceil(len(problem.X) / 128)
    read = problem.X.index_fill(1, torch.tensor(problem.unread, dtype=torch.long), 0)  # it ignores constant columns
    train(model, read, problem.y, epochs=epochs)
    model.requires_grad_(False)
    weights = model.loc + model.log_scale.exp() * torch.randn(PEER_DRAWS, len(model.loc))

    def posterior_mean(x):
        return torch.vmap(lambda w: torch.func.functional_call(model, {"loc": w}, x))(weights).mean(0)

    return Fitted(model, as_outputs(posterior_mean), as_outputs(model))


def plain_network(problem, dropout):
    n_outputs = problem.n_classes if problem.n_classes > 2 else 1
    head = nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Dropout(dropout), nn.Linear(64, n_outputs)
    network = nn.Sequential(hidden_layers(problem), *head)
    network(problem.X[:1])
    return network


def dropout_network(problem):
    """Only a linear layer follows the dropout, so the mean weights give the posterior mean exactly."""
    network = train_plain(plain_network(problem, 0.25), problem.X, problem.y, problem.loss, epochs=30)
    f = as_outputs(network.requires_grad_(False))
    return Fitted(MCDropout(network, logits=True), f, f)


def ensemble(problem):
    """Five networks. It has no mean weights, so the peers get its mean in both forms."""
    members = [train_plain(plain_network(problem, 0), problem.X, problem.y, problem.loss, epochs=15) for _ in range(5)]
    members = [member.requires_grad_(False) for member in members]
    f = as_outputs(lambda x: torch.stack([member(x) for member in members]).mean(0))
    return Fitted(Ensemble(members, logits=True), f, f)


def mean_field(problem):
    """Bayes by backprop with a N(0, 0.3²) prior on every weight, given to RATE as a Pyro model and guide."""
    network = plain_network(problem, 0).eval()
    loc = dict(network.named_parameters())
    log_scale = {name: torch.full_like(value, -5.0, requires_grad=True) for name, value in loc.items()}
    prior = distributions.Normal(0.0, 0.3)

    def posterior(name):
        return distributions.Normal(loc[name], log_scale[name].exp(), validate_args=False)

    def forward(x, weights):
        return torch.func.functional_call(network, weights, x)

    optimizer = torch.optim.Adam([*loc.values(), *log_scale.values()], 5e-3, fused=True)
    for batch in torch.randint(len(problem.X), (600, 100)):
        optimizer.zero_grad()
        f = forward(problem.X[batch], {name: posterior(name).rsample() for name in loc})
        divergence = sum(torch.distributions.kl_divergence(posterior(name), prior).sum() for name in loc)
        (problem.loss(f, problem.y[batch]) + 0.1 * divergence / len(problem.X)).backward()  # tempered, as is usual
        optimizer.step()
    for value in (*loc.values(), *log_scale.values()):
        value.requires_grad_(False)

    def model(x):
        weights = {name: pyro.sample(name, prior.expand(value.shape).to_event()) for name, value in loc.items()}
        return as_outputs(forward)(x, weights)

    def guide(x):
        return {name: pyro.sample(name, posterior(name).to_event()) for name in loc}

    draws = [guide(None) for _ in range(PEER_DRAWS)]
    posterior_mean = as_outputs(lambda x: torch.stack([forward(x, weights) for weights in draws]).mean(0))
    return Fitted(PyroModel(model, guide), posterior_mean, as_outputs(network))


def as_outputs(function):
    def f(*arguments):
        values = function(*arguments)
        return values - values.mean(1, keepdim=True) if values.shape[1:].numel() > 1 else values.reshape(-1, 1)

    return f


def hidden_layers(problem):
    X = problem.X
    if X.ndim == 4:
        stride = 1 + X.shape[-1] // 16
        return nn.Sequential(nn.Conv2d(1, 8, 3, stride, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU())
    return Recurrent(X.shape[2]) if X.ndim == 3 else nn.Sequential(Columns(problem), nn.LazyLinear(64), nn.ReLU())


class Recurrent(nn.Module):
    def __init__(self, n_channels):
        super().__init__()
        self.gru = nn.GRU(n_channels, 24, batch_first=True)

    def forward(self, x):
        return self.gru(x)[0][:, -1]


class Columns(nn.Module):
    """Embeds the codes, and standardises the other columns that are read."""

    def __init__(self, problem):
        super().__init__()
        self.numbers = torch.tensor([j for j in range(problem.n_codes, problem.X.shape[1]) if j not in problem.unread])
        self.sd, self.mean = torch.std_mean(problem.X[:, self.numbers], 0)
        self.embeddings = nn.ModuleList(nn.Embedding(30, 4) for _ in range(problem.n_codes))

    def forward(self, x):
        numbers = x if len(self.numbers) == x.shape[1] else x[:, self.numbers]
        numbers = (numbers - self.mean) / self.sd.clamp(min=1e-6)
        embedded = [embedding(x[:, j].long()) for j, embedding in enumerate(self.embeddings)]
        return torch.cat([*embedded, numbers], 1) if embedded else numbers
