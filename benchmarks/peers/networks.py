"""One fitted network for each problem, in the three forms that the methods take."""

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


def fit(problem):
    if problem.X.ndim > 2:
        return with_dropout(train_plain(convolutional(problem), problem.X, problem.y, problem.loss_of, epochs=40))
    task = {"task": "classification", "n_classes": problem.n_classes} if problem.n_classes else {}
    steps_per_epoch = -(-len(problem.X) // 128)
    return bayesian(
        train(BayesianMLP(problem.X.shape[1], **task), problem.X, problem.y, epochs=1200 // steps_per_epoch)
    )


def bayesian(model):
    model.requires_grad_(False)
    weights = model.loc + model.log_scale.exp() * torch.randn(PEER_DRAWS, len(model.loc))

    def posterior_mean(x):
        return torch.vmap(lambda w: torch.func.functional_call(model, {"loc": w}, x))(weights).mean(0)

    return Fitted(model, {"posterior mean": as_outputs(posterior_mean), "mean weights": as_outputs(model)})


def with_dropout(network):
    """Only a linear layer follows the dropout, so the mean weights give the posterior mean exactly."""
    f = as_outputs(network.requires_grad_(False))
    return Fitted(MCDropout(network, logits=True), {"posterior mean": f, "mean weights": f})


def as_outputs(function):
    def f(x):
        values = function(x)
        return values - values.mean(1, keepdim=True) if values.shape[1:].numel() > 1 else values.reshape(-1, 1)

    return f


def convolutional(problem):
    stride = 1 + problem.X.shape[-1] // 16
    body = nn.Sequential(nn.Conv2d(1, 8, 3, stride, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU(), nn.Flatten())
    width, n_outputs = body(problem.X[:1]).shape[1], problem.n_classes if problem.n_classes > 2 else 1
    return nn.Sequential(*body, nn.Linear(width, 32), nn.ReLU(), nn.Dropout(0.25), nn.Linear(32, n_outputs))
