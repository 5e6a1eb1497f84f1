"""Networks fitted to a problem, in the three forms that the methods take."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from benchmarks.common import train, train_plain
from rate_torch.models import BayesianMLP
from rate_torch.posteriors import MCDropout

#: The peers average over far fewer draws than RATE takes, which favours their time.
PEER_DRAWS = 16


@dataclass(frozen=True)
class Fitted:
    """``posterior`` is for RATE. ``forms`` holds the peers' functions from rows to outputs (n, C)."""

    posterior: Any
    forms: dict[str, Callable]


def bayesian_mlp(problem):
    task = {"task": "classification", "n_classes": problem.n_classes} if problem.n_classes else {}
    model, epochs = BayesianMLP(problem.X.shape[1], **task), 1200 // math.ceil(len(problem.X) / 128)
    train(model, problem.X, problem.y, epochs=epochs)
    model.requires_grad_(False)
    weights = model.loc + model.log_scale.exp() * torch.randn(PEER_DRAWS, len(model.loc))

    def posterior_mean(x):
        return torch.vmap(lambda w: torch.func.functional_call(model, {"loc": w}, x))(weights).mean(0)

    return Fitted(model, {"posterior mean": as_outputs(posterior_mean), "mean weights": as_outputs(model)})


def dropout_network(problem):
    """Only a linear layer follows the dropout, so the mean weights give the posterior mean exactly."""
    body, n_outputs = hidden_layers(problem.X), problem.n_classes if problem.n_classes > 2 else 1
    network = nn.Sequential(
        body, nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Dropout(0.25), nn.Linear(64, n_outputs)
    )
    network(problem.X[:1])
    train_plain(network, problem.X, problem.y, problem.loss, epochs=30)
    f = as_outputs(network.requires_grad_(False))
    return Fitted(MCDropout(network, logits=True), {"posterior mean": f, "mean weights": f})


def as_outputs(function):
    def f(x):
        values = function(x)
        return values - values.mean(1, keepdim=True) if values.shape[1:].numel() > 1 else values.reshape(-1, 1)

    return f


def hidden_layers(X):
    if X.ndim > 2:
        stride = 1 + X.shape[-1] // 16
        return nn.Sequential(nn.Conv2d(1, 8, 3, stride, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU())
    return nn.Sequential(Standardise(X), nn.Linear(X.shape[1], 64), nn.ReLU())


class Standardise(nn.Module):
    def __init__(self, X):
        super().__init__()
        self.mean, self.sd = X.mean(0), X.std(0).clamp(min=1e-6)

    def forward(self, x):
        return (x - self.mean) / self.sd
