"""Choosing a model for some data, and fitting it to predict or to rank."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import data

from rate_torch._base.isolation import seeded
from rate_torch.api.importance import draw, explain, rate
from rate_torch.linalg.design import Scaling
from rate_torch.linalg.source import Matrix
from rate_torch.models.gp.regression import BKRR, GPRegression
from rate_torch.models.inputs import MAX_DENSE_ROWS, require_dense
from rate_torch.posteriors.base import Model
from rate_torch.questions.importance.result import RateResult

TITLES = {
    "bnn": "a Bayesian neural network",
    "gp": "Gaussian process regression",
    "bkrr": "Bayesian kernel ridge regression",
    "ndag": "additive splines with Bayesian selection (nDAG)",
}
KERNEL_MODELS = ("gp", "bkrr")

#: The group of inputs that holds the covariates, in a model that cannot adjust for them otherwise.
COVARIATES = "(covariates)"

#: Maps rows and their covariates to predictions of y. For two classes that is the probability of the second.
Predictor = Callable[[Matrix, Tensor | None], Tensor]


def choose_model(n_rows: int, n_columns: int, n_classes: int) -> tuple[str, str]:
    """Return a model's name, and the reason for it."""
    if n_classes > 2:
        return "bnn", "the target has several classes"
    if n_rows > MAX_DENSE_ROWS:
        return "bnn", "there are too many rows for a kernel model"
    if n_rows < 5 * n_columns:
        return "bkrr", "there are few rows for this many features"
    if n_classes:
        return "bnn", "the target has two classes"
    return ("bkrr", "there are few rows") if n_rows < 300 else ("bnn", "there are many rows for each feature")


def _draws_without_constants(model: Model, kept: Tensor, seed: int, x: Tensor, n_draws: int) -> Tensor:
    return draw(model, x[:, kept], n_draws=n_draws, seed=seed)


def joined(X: Matrix, covariates: Tensor | None) -> Tensor:
    return X[:, :] if covariates is None else torch.cat([X[:, :], covariates], 1)


@dataclass(frozen=True)
class Fitter:
    """Fits one kind of model. ``on_progress`` hears what share of a network's training or of sampling is done."""

    kind: str
    n_classes: int
    seed: int
    on_progress: Callable[[float], None]

    def check(self, X: Matrix) -> None:
        if self.kind != "bnn" and self.n_classes > 2:
            raise ValueError(f"The target has {self.n_classes} classes, which only --model bnn can fit.")
        if self.kind in KERNEL_MODELS:
            require_dense(len(X), X.device, f"--model {self.kind}")

    def predictor(self, X: Matrix, y: Tensor, covariates: Tensor | None) -> Predictor:
        if self.kind in KERNEL_MODELS:
            return self._kernel_model().fit(X, y, covariates).predict
        model, kept = self._model_of_inputs(joined(X, covariates), y)
        return lambda X, covariates: model.predict(joined(X, covariates)[:, kept])

    def importance(self, X: Matrix, y: Tensor, covariates: Tensor | None, **options: Any) -> RateResult:
        """Fit, and rank the columns of X. Other than a kernel model, it takes covariates as nullified inputs."""
        if self.kind in KERNEL_MODELS:
            kernel_model = self._kernel_model().fit(X, y, covariates)
            if isinstance(X, Tensor):
                return explain(kernel_model, X, seed=self.seed, **options)
            return rate(kernel_model.training_moments(), X, **options)  # each altered row would read the file again
        inputs = joined(X, covariates)
        model, kept = self._model_of_inputs(inputs, y)
        if covariates is not None:
            added = [f"(covariate {j + 1})" for j in range(covariates.shape[1])]
            groups = options["groups"] | {COVARIATES: added}
            options |= {"names": [*options["names"], *added], "groups": groups, "nullify": [COVARIATES]}
        if not isinstance(kept, slice):
            model = functools.partial(_draws_without_constants, model, kept, self.seed)
        return explain(model, inputs, seed=self.seed, **options)

    def _kernel_model(self) -> BKRR:
        return (GPRegression if self.kind == "gp" else BKRR)(seed=self.seed)

    def _model_of_inputs(self, X: Tensor, y: Tensor) -> tuple[Any, Tensor | slice]:
        """Return the model, and the columns that it takes. The spline model refuses constant ones."""
        if self.kind == "bnn":
            return self._network(X.cpu(), y.cpu(), X.device), slice(None)
        from rate_torch.models.ndag import NDAGRegression

        kept = Scaling.of(X, standardise=False).varies
        return NDAGRegression(seed=self.seed, progress=self.on_progress).fit(X[:, kept], y), kept

    def _network(self, X: Tensor, y: Tensor, device: torch.device) -> Any:
        from rate_torch.cli.workflow.training import train_quietly
        from rate_torch.models.bnn.module import BayesianMLP

        size = min(max(len(X) // 40, 64), 1024)
        steps = min(max(1500, 20 * len(X) // size), 20_000)
        dataset = data.TensorDataset(X, y)
        # Float32 cannot hold the small differences in a column far from zero, such as a time stamp.
        summaries = (Scaling.of(values, standardise=False) for values in (X, y[:, None]))
        far = any((s.varies & (s.mean.abs() > 1e3 * s.sd)).any() for s in summaries)
        with seeded(self.seed):
            task: Any = "classification" if self.n_classes else "regression"
            model = BayesianMLP(X.shape[1], task, n_classes=self.n_classes or 2).to(
                torch.float64 if far else torch.float32
            )
            batches = data.BatchSampler(data.RandomSampler(dataset), size, drop_last=False)
            train_quietly(model, data.DataLoader(dataset, None, sampler=batches), steps, device, self.on_progress)
        return model.to(device)
