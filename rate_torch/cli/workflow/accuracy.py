"""How well a model predicts held-out rows, beside a linear model, gradient boosting and a constant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from sklearn import ensemble, metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from rate_torch.cli.workflow.models import SHORT_CHAINS
from rate_torch.cli.workflow.problem import Problem
from rate_torch.inputs.categories import group_sums
from rate_torch.models.gp.regression import BKRR

#: The baselines are fitted in every fold that the model was, up to so many rows × columns × classes. Otherwise in one.
_SMALL = 200_000

#: Boosting reads all columns up to this number, and beyond it those that a screen keeps.
BOOSTED_COLUMNS = 256

#: The most rows of ridge regression, and the most values of another linear model.
_RIDGE_ROWS, _LINEAR_CELLS = 1600, 2**23

#: Maps row numbers to predictions of y. For two classes that is the probability of the second.
Predictor = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Accuracy:
    """R², or the share of classes right, on ``n_rows`` held-out rows.

    Attributes:
        scores: That of the model, then that of each baseline by its name. The last ignores the features.
        aucs: The same for the area under the ROC curve, with two classes.
        is_informative: Whether the model's squared error is below the last baseline's, at the one-sided 5% level.
    """

    scores: dict[str, float]
    aucs: dict[str, float]
    is_informative: bool
    n_rows: int


def held_out_accuracy(problem: Problem, predictions: list[Tensor]) -> Accuracy:
    """``predictions`` are the model's, in each of the first folds."""
    folds = problem.held_out(len(predictions))
    null = torch.cat([_null_model(problem, problem.training(k))(rows) for k, rows in enumerate(folds)])
    rows = torch.cat(folds)
    errors = [
        (each - problem.outcomes(rows)).square().reshape(len(rows), -1).sum(1)
        for each in (null, torch.cat(predictions))
    ]
    subject = problem.subject[rows].unique(return_inverse=True)[1]
    gains = group_sums(errors[0] - errors[1], subject)
    is_informative = len(gains) > 1 and bool(gains.mean() > 1.645 * gains.std() / len(gains) ** 0.5)

    is_small = problem.study.X.shape.numel() * max(problem.n_classes - 1, 1) <= _SMALL
    folds = folds if is_small or len(rows) < 1000 else folds[:1]
    rows = torch.cat(folds)
    predicted = {"model": torch.cat(predictions)[: len(rows)]}
    predicted["a linear model"] = torch.cat([_linear(problem, k)(own) for k, own in enumerate(folds)])
    if not problem.study.has_genotypes:
        columns = (boosted_columns(problem, k) for k in range(len(folds)))
        parts = [boosting(problem, k, kept)(folds[k]) for k, kept in enumerate(columns)]
        predicted["gradient boosting"] = torch.cat(parts)
    predicted["a constant" if problem.covariates is None else "the covariates alone"] = null[: len(rows)]
    y = problem.y[rows].cpu()
    has_auc = problem.n_classes == 2 and len(y.unique()) == 2
    aucs = {name: metrics.roc_auc_score(y, each.cpu()) for name, each in predicted.items() if has_auc}
    return Accuracy(
        {name: held_out_score(problem, rows, each) for name, each in predicted.items()}, aucs, is_informative, len(rows)
    )


def held_out_score(problem: Problem, rows: Tensor, predicted: Tensor) -> float:
    y = problem.y[rows]
    if problem.n_classes:
        return float(((predicted.argmax(1) if problem.n_classes > 2 else predicted > 0.5) == y).double().mean())
    return float(1 - (predicted - y).square().mean() / y.var(correction=0))


def boosted_columns(problem: Problem, fold: int) -> Tensor:
    if problem.inputs.shape[1] <= BOOSTED_COLUMNS:
        return torch.arange(problem.inputs.shape[1])
    kept = problem.screened(fold).columns.cpu()
    return torch.cat([kept, kept.new_tensor(problem.covariate_columns)]).unique()


def boosting(problem: Problem, fold: int, columns: Tensor) -> Predictor:
    """Return scikit-learn's histogram gradient boosting at its defaults, on some columns of the inputs."""
    kind = ensemble.HistGradientBoostingClassifier if problem.n_classes else ensemble.HistGradientBoostingRegressor
    rows = problem.training(fold)
    model = kind(random_state=problem.seed)
    if problem.n_classes and problem.y[rows].bincount().min() < 2:  # it could not put that class in its own split
        model.set_params(early_stopping=False)
    return _of_scikit_learn(model, problem, problem.inputs[:, columns], rows)


def _null_model(problem: Problem, rows: Tensor) -> Predictor:
    if problem.covariates is not None:
        return _regression(problem, problem.covariates, rows)
    mean = problem.outcomes(rows).mean(0)
    return lambda new: mean.expand(len(new), *mean.shape)


def _linear(problem: Problem, fold: int) -> Predictor:
    """Return ridge regression where features are many, and otherwise least squares or logistic regression."""
    n, p = problem.study.X.shape
    if problem.n_classes > 2 or n >= 5 * p or problem.is_narrowed:
        return _regression(problem, problem.inputs, problem.training(fold, max(_LINEAR_CELLS // p, min(5 * p, 5000))))
    rows = problem.training(fold, n if problem.study.has_genotypes else _RIDGE_ROWS)
    ridge = BKRR(kernel="linear", n_iterations=SHORT_CHAINS)
    ridge.fit(problem.kernel_design(rows), problem.y[rows], problem.covariates_at(rows))
    return lambda new: ridge.predict(problem.kernel_rows(new), problem.covariates_at(new))


def _regression(problem: Problem, X: Tensor, rows: Tensor) -> Predictor:
    model = LogisticRegression(max_iter=1000) if problem.n_classes else Ridge(1e-6)
    return _of_scikit_learn(make_pipeline(StandardScaler(), model), problem, X, rows)


def _of_scikit_learn(model: Any, problem: Problem, X: Tensor, rows: Tensor) -> Predictor:
    model.fit(X[rows].cpu().numpy(), problem.y[rows].cpu().numpy())

    def predict(new: Tensor) -> Tensor:
        values = X[new].cpu().numpy()
        if not problem.n_classes:
            return torch.tensor(model.predict(values), dtype=torch.float64, device=X.device)
        chances = torch.zeros(len(new), problem.n_classes, dtype=torch.float64)
        chances[:, model.classes_] = torch.tensor(model.predict_proba(values)).double()
        return (chances if problem.n_classes > 2 else chances[:, 1]).to(X.device)

    return predict
