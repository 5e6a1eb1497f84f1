"""The question of importance, put to an explainer or to draws."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from rate_torch._base.arrays import Array, as_rows, column_names
from rate_torch._base.checks import require_count
from rate_torch.core.adaptive.method import AdaptiveMethod
from rate_torch.core.fitting import fit_outputs
from rate_torch.core.method import Fit, Method
from rate_torch.core.moments import Draws, as_moments
from rate_torch.core.paper import PaperMethod
from rate_torch.core.sample import Sample
from rate_torch.engine.explainer import Explainer
from rate_torch.inputs.features import Columns, Naming
from rate_torch.linalg.source import ColumnSource, Matrix, as_matrix
from rate_torch.questions.importance.result import RateResult
from rate_torch.questions.importance.scoring import Scorer

MethodName = Literal["adaptive", "paper"]


def method_named(name: MethodName, rank: int | None, exact: bool) -> Method:
    if name == "paper":
        return PaperMethod(rank, exact)
    if name != "adaptive":
        raise ValueError(f"method must be 'adaptive' or 'paper', but is {name!r}.")
    if exact:
        raise ValueError("exact=True belongs to the paper's method. Pass method='paper' with it.")
    return AdaptiveMethod(rank)


@dataclass(frozen=True)
class Importance:
    """How to rank."""

    method: Method
    nullify: Columns = ()

    def of_model(self, explainer: Explainer) -> RateResult:
        scorer = self._scorer(explainer)
        fits = fit_outputs(self.method, explainer.sample())
        with explainer.processes.together():
            return scorer.score(fits)

    def rehearse(self, explainer: Explainer) -> None:
        """Raise now any error that the options, the model or its size would cause in :meth:`of_model`."""
        n_columns = len(self._scorer(explainer).features.columns)
        trial = explainer.trial(explainer.rows.count)
        rank = n_columns if trial is None else trial.factor.shape[1] - (trial.n_draws is not None)
        self.method.require_rank(min(rank, explainer.rows.count or rank), n_columns)

    def of_draws(self, draws: Draws, X: Array | Matrix, naming: Naming, n_orders: int = 1) -> list[RateResult]:
        """Return RATE of each order. An order nullifies the winners of those before it."""
        require_count("n_orders", n_orders)
        rows = X if isinstance(X, ColumnSource) else as_rows(X)
        moments = as_moments(draws, len(rows)).to(rows.device)
        features = naming.features(rows.shape[1:], column_names(X))
        scorer = Scorer(self.method, features, self.nullify, patch=naming.patch)
        fits: Iterable[Fit] = fit_outputs(self.method, Sample.of(as_matrix(rows), moments))
        del moments
        if n_orders > 1:
            fits = list(fits)
        results = [scorer.score(fits)]
        if n_orders > (available := int(results[0].scored.sum())):
            raise ValueError(f"There are {available} features to rank, so n_orders cannot be {n_orders}.")
        nullified = scorer.nullified.clone()
        while len(results) < n_orders:
            nullified[results[-1].kld.argmax()] = True
            results.append(scorer.score(fits, nullified))
        return results

    def _scorer(self, explainer: Explainer) -> Scorer:
        settings = {"seed": explainer.sampling.seed, "outputs": explainer.sampling.outputs}
        return Scorer(self.method, explainer.features, self.nullify, **settings, patch=explainer.naming.patch)
