"""The kinds of model that ``fit`` offers, each fitted without any one fold."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor

from rate_torch._base.isolation import seeded
from rate_torch._base.progress import Progress
from rate_torch.api.importance import draw, explain, rate
from rate_torch.cli.workflow.networks import train_networks
from rate_torch.cli.workflow.problem import COVARIATES, N_FOLDS, Problem
from rate_torch.engine.explainer import Explainer, Sampling, explaining
from rate_torch.engine.processes import Processes
from rate_torch.inputs.features import Naming
from rate_torch.inputs.rows import TensorRows
from rate_torch.linalg.design import Scaling
from rate_torch.models.bnn.network import MeanFieldNetwork
from rate_torch.models.bnn.posterior import NetworkWeights
from rate_torch.models.gp.regression import BKRR, GPRegression
from rate_torch.posteriors.base import Posterior, Sampler
from rate_torch.questions.importance.result import RateResult

_PREDICTIVE_DRAWS = 32

#: Iterations of a kernel model that only predicts.
SHORT_CHAINS = 800

#: The rows on which the model of a fold ranks the features.
_RANKED_ROWS = 2000


class Fits(ABC):
    """One kind of model on one problem.

    Attributes:
        takes_covariates: Whether its posterior takes the covariates as inputs. Otherwise f leaves them out.
    """

    name: str
    title: str
    takes_covariates = True

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.without = functools.cache(self._fit)

    def train(self, progress: Progress) -> None:  # noqa: B027
        """Do now any long work that the folds share."""

    @abstractmethod
    def _fit(self, fold: int) -> Posterior:
        """Return the model that is trained on the rows outside a fold."""

    @abstractmethod
    def predict(self, fold: int, rows: Tensor) -> Tensor:
        """Return that model's predictions of y. For two classes that is the probability of the second."""

    @property
    def X(self) -> Tensor:
        return self.problem.inputs if self.takes_covariates else self.problem.study.X[:, :]

    @property
    def naming(self) -> Naming:
        return self.problem.naming(with_covariates=self.takes_covariates)

    def importance(self, fold: int = N_FOLDS, **options: Any) -> RateResult:
        """Rank the features on the training rows."""
        naming = self.naming
        X = self.X if fold == N_FOLDS else self.X[self.problem.training(fold, _RANKED_ROWS)]
        nullify = [COVARIATES] * (COVARIATES in (naming.groups or ()))
        options |= {"names": naming.names, "groups": naming.groups, "nullify": nullify}
        return explain(self.without(fold), X, seed=self.problem.seed, **options)

    def explaining(
        self, fold: int, X: Tensor, n_draws: int, naming: Naming | None = None
    ) -> AbstractContextManager[Explainer]:
        sampling = Sampling(n_draws, self.problem.seed)
        return explaining(lambda: (self.without(fold), TensorRows(X)), naming or self.naming, sampling, Processes())


class Networks(Fits):
    name = "bnn"
    title = "a Bayesian neural network"

    networks: Sequence[MeanFieldNetwork] = ()

    def train(self, progress: Progress) -> None:
        if not self.networks:
            with seeded(self.problem.seed):
                self.networks = train_networks(self.problem, progress)

    def _fit(self, fold: int) -> Posterior:
        return NetworkWeights(self.networks[fold])

    def predict(self, fold: int, rows: Tensor) -> Tensor:
        f = draw(self.without(fold), self.X[rows], n_draws=_PREDICTIVE_DRAWS, seed=self.problem.seed)
        return self.networks[fold].expected(f).mean(0)


class KernelRidge(Fits):
    """``most_rows`` limits the training rows of the folds' models."""

    name = "bkrr"
    title = "Bayesian kernel ridge regression"
    takes_covariates = False
    kind: Callable[..., BKRR] = BKRR

    def __init__(self, problem: Problem, most_rows: int = sys.maxsize) -> None:
        super().__init__(problem)
        _require_few_classes(problem)
        self.most_rows = most_rows

    def _fit(self, fold: int) -> BKRR:
        problem = self.problem
        is_whole = fold == N_FOLDS
        rows = problem.training(fold) if is_whole else problem.training(fold, self.most_rows)
        model = type(self).kind(seed=problem.seed, **({} if is_whole else {"n_iterations": SHORT_CHAINS}))
        return model.fit(problem.kernel_design(rows), problem.y[rows], problem.covariates_at(rows))

    def predict(self, fold: int, rows: Tensor) -> Tensor:
        # It is not kept, because it holds n × n matrices.
        return self._fit(fold).predict(self.problem.kernel_rows(rows), self.problem.covariates_at(rows))

    def importance(self, fold: int = N_FOLDS, **options: Any) -> RateResult:
        study = self.problem.study
        if isinstance(study.X, Tensor):
            return super().importance(fold, **options)
        # Each altered row would read the file again.
        return rate(self._fit(fold).training_moments(), study.X, names=study.names, groups=study.groups, **options)


class GaussianProcess(KernelRidge):
    name = "gp"
    title = "Gaussian process regression"
    kind = GPRegression


class Splines(Fits):
    name = "ndag"
    title = "additive splines with Bayesian selection (nDAG)"
    progress: bool | Progress = False

    def train(self, progress: Progress) -> None:
        self.progress = progress

    def _fit(self, fold: int) -> Posterior:
        from rate_torch.models.ndag import NDAGRegression

        problem = self.problem
        _require_few_classes(problem)
        rows = problem.training(fold)
        varies = Scaling.of(self.X[rows], standardise=False).varies  # it refuses constant columns
        model = NDAGRegression(seed=problem.seed, progress=self.progress).fit(self.X[rows][:, varies], problem.y[rows])
        return _OfColumns(model, varies)

    def predict(self, fold: int, rows: Tensor) -> Tensor:
        return draw(self.without(fold), self.X[rows], seed=self.problem.seed).mean(0)


class _OfColumns(Posterior):
    def __init__(self, inner: Posterior, columns: Tensor) -> None:
        self.inner = inner
        self.columns = columns

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        sampler = self.inner.sampler(n_draws, example[:, self.columns])
        return lambda rows: sampler(rows[:, self.columns])


KINDS: dict[str, type[Fits]] = {"bnn": Networks, "bkrr": KernelRidge, "gp": GaussianProcess, "ndag": Splines}


def _require_few_classes(problem: Problem) -> None:
    if problem.n_classes > 2:
        raise ValueError(f"The target has {problem.n_classes} classes, which only --model bnn can fit.")
