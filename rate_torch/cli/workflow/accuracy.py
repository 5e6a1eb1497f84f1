"""How well a model predicts held-out rows, beside a linear model and a constant."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.cli.workflow.choice import KERNEL_MODELS, Fitter, Predictor, joined
from rate_torch.linalg.source import Matrix
from rate_torch.models.gp.regression import BKRR
from rate_torch.models.inputs import MAX_DENSE_ROWS
from rate_torch.models.linear.regressions import LeastSquares

_FOLDS = 5


@dataclass(frozen=True)
class Accuracy:
    """R², or the share of classes right, on ``n_rows`` held-out rows. The baseline ignores the features.

    ``informative`` says that the model's squared error is lower than the baseline's, at the one-sided 5% level.
    """

    model: float
    linear: float
    baseline: float
    informative: bool
    n_rows: int


def held_out_accuracy(
    fitter: Fitter, rows: Callable[[Tensor], Matrix], y: Tensor, covariates: Tensor | None
) -> Accuracy:
    """Hold out a fifth of the rows, or each fifth in turn where there are few."""
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(fitter.seed))
    order = order[y.cpu()[order].argsort(stable=True)] if fitter.n_classes else order  # each class in every fold
    fold = torch.arange(len(y)) % _FOLDS
    n_folds = _FOLDS if len(y) < (1000 if fitter.kind in KERNEL_MODELS else 250) else 1
    predictions = []
    for k in range(n_folds):
        train = order[fold != k]
        test = order[fold == k]
        X = rows(train)
        fixed, new = (None, None) if covariates is None else (covariates[train], covariates[test])
        predictors = (fitter.predictor(X, y[train], fixed), _linear(X, y[train], fixed, fitter.n_classes))
        baseline = _baseline(y[train], fixed, fitter.n_classes)
        predictions.append(
            torch.stack([predict(rows(test), new).to(y.device).double() for predict in (*predictors, baseline)])
        )
    truth = torch.cat([y[order[fold == k]] for k in range(n_folds)])
    predicted = torch.cat(predictions, 1)
    errors = (predicted - _outcomes(truth, fitter.n_classes)).square().reshape(3, len(truth), -1).sum(2)
    gain = errors[2] - errors[0]
    if fitter.n_classes:
        scores = ((predicted.argmax(2) if fitter.n_classes > 2 else predicted > 0.5) == truth).double().mean(1)
    else:
        scores = 1 - errors.mean(1) / truth.var(correction=0)
    model, linear, constant = scores.tolist()
    return Accuracy(model, linear, constant, bool(gain.mean() > 1.645 * gain.std() / len(gain) ** 0.5), len(truth))


def _outcomes(y: Tensor, n_classes: int) -> Tensor:
    return (torch.nn.functional.one_hot(y, n_classes) if n_classes > 2 else y).double()


def _baseline(y: Tensor, covariates: Tensor | None, n_classes: int) -> Predictor:
    if covariates is None:
        mean = _outcomes(y, n_classes).mean(0)
        return lambda rows, _: mean.expand(len(rows), *mean.shape)
    predict = _linear(covariates, y, None, n_classes)
    return lambda rows, new: predict(rows if new is None else new, None)


def _linear(X: Matrix, y: Tensor, covariates: Tensor | None, n_classes: int) -> Predictor:
    """Return ridge regression where features are many, and otherwise least squares or logistic regression."""
    if n_classes <= 2 and len(X) < min(5 * X.shape[1], MAX_DENSE_ROWS):
        return BKRR(kernel="linear", n_iterations=2000).fit(X, y, covariates).predict
    if not n_classes:
        fitted = LeastSquares().fit(joined(X, covariates), y)
        return lambda rows, new: fitted.predict(joined(rows, new))
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    model.fit(joined(X, covariates).cpu().numpy(), y.cpu().numpy())

    def predict(rows: Matrix, new: Tensor | None) -> Tensor:
        chances = torch.zeros(len(rows), n_classes, dtype=torch.float64)
        chances[:, model.classes_] = torch.tensor(model.predict_proba(joined(rows, new).cpu().numpy())).double()
        return chances if n_classes > 2 else chances[:, 1]

    return predict
