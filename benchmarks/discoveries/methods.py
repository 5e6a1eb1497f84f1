"""Ways from a study to discoveries, training included. Each returns the sets of columns found at each level."""

import contextlib
import io
import tempfile
import warnings
from pathlib import Path

import pandas as pd
import torch
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPRegressor
from torch import nn

import rate_torch as rt
from rate_torch.cli.workflow.findings import discoveries_by_fold
from rate_torch.cli.workflow.models import Networks
from rate_torch.cli.workflow.problem import Problem
from rate_torch.io.loading import load_study
from rate_torch.io.study import StudyRequest
from rate_torch.posteriors import MCDropout

LEVELS = (0.1, 0.05)


def small_network(X, y):
    """A dropout network with a group lasso on its inputs."""
    layers = nn.Linear(X.shape[1], 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Dropout(0.2), nn.Linear(64, 1)
    network = nn.Sequential(*layers, nn.Flatten(0))
    optimizer = torch.optim.AdamW(network.parameters(), 0.01, weight_decay=0.1, fused=True)
    batches = torch.randint(len(X), (min(len(X) // 5, 400), 128))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        penalty = 0.45 / len(X) ** 0.5 * network[0].weight.norm(dim=0).sum()
        ((network(X[batch]) - y[batch]).square().mean() + penalty).backward()
        optimizer.step()
        schedule.step()
    return MCDropout(network)


def function(study):
    X, y, n = study.X, study.y, study.n_train
    return _by_level(rt.discover(small_network(X[:n], y[:n]), X[n:], y[n:], background=X[:n]))


def command(study):
    """The steps of ``rate-torch fit`` from the file to its discoveries, on the first 1,000 rows."""
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "data.parquet")
        pd.DataFrame(study.X.numpy()).add_prefix("x").assign(y=study.y).head(1000).to_parquet(path)
        problem = Problem.of(load_study(StudyRequest(path, "y", to_predict=True)), None, seed=0)
    return _by_level(discoveries_by_fold(Networks(problem), max(LEVELS), lambda _: None))


def _by_level(found):
    return [[{int(name[1:]) for name in names} for names in found.at(level).sets] for level in LEVELS]


def cficv(study):
    """hidimstat's conditional feature importance over five folds, with a small network."""
    from hidimstat import CFICV

    network = MLPRegressor(hidden_layer_sizes=(64, 64), early_stopping=True, learning_rate_init=0.003, alpha=0.1)
    method = CFICV(
        network.set_params(n_iter_no_change=5, random_state=0), KFold(5), feature_types="continuous", random_state=0
    )
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
        method.fit_importance(study.X.double().numpy(), study.y.double().numpy())
    return [[{j} for j in method.fdr_selection(level).nonzero()[0]] for level in LEVELS]


def knockoffs(study):
    """knockpy's Gaussian knockoffs with the lasso statistic."""
    from knockpy import KnockoffFilter

    method = KnockoffFilter(ksampler="gaussian", fstat="lasso")
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        method.forward(study.X.double().numpy(), study.y.double().numpy())
    return [[{j} for j in method.make_selections(method.W, level).nonzero()[0]] for level in LEVELS]
