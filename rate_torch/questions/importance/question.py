"""The question of importance, put to an explainer or to draws."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, cast

import torch
from torch import Tensor

from rate_torch._base.checks import require_count
from rate_torch.core.adaptive.method import AdaptiveMethod
from rate_torch.core.coding import Coding
from rate_torch.core.fitting import fit_outputs
from rate_torch.core.method import Fit, Method
from rate_torch.core.moments import Draws, as_moments
from rate_torch.core.paper import PaperMethod
from rate_torch.core.sample import Sample
from rate_torch.engine.explainer import Explainer
from rate_torch.engine.replacing import AlteredRowsError
from rate_torch.inputs.features import Columns, Features, Naming
from rate_torch.inputs.layout import Layout, packed
from rate_torch.inputs.sources import Inputs
from rate_torch.linalg.source import ColumnSource, Matrix, as_matrix
from rate_torch.posteriors.inference_data import InferenceData, is_labelled, labelled_draws
from rate_torch.questions.importance.reliance import FAINT, IGNORED, Reliance, measure_reliance
from rate_torch.questions.importance.result import RateResult
from rate_torch.questions.importance.scoring import Scorer

#: A faint feature whose r² with the mean of f is above this could only stand in for another.
_STAND_IN = 0.05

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
        sample = explainer.sample()
        reliance, notes = None, []
        if self.method.asks_model and sample.columns.varies.any():
            try:
                reliance = measure_reliance(explainer, sample.X[:, :], sample.columns)
            except AlteredRowsError as error:
                notes = [f"The model could not be asked, because {error}. This ranking rests on f at the given rows."]
        kept, searched = _columns_to_project(explainer.features, sample, reliance)
        coding = Coding.of(
            sample.X, kept, sorted({*explainer.features.categorical, *(reliance.codes if reliance else ())})
        )
        fits = fit_outputs(self.method, sample, coding, searched)
        with explainer.processes.together():
            return scorer.score(fits, sample, coding, reliance, notes)

    def rehearse(self, explainer: Explainer) -> None:
        """Raise now any error that the options, the model or its size would cause in :meth:`of_model`."""
        n_columns = len(self._scorer(explainer).features.columns)
        trial = explainer.trial(explainer.rows.count)
        rank = n_columns if trial is None else trial.factor.shape[1] - (trial.n_draws is not None)
        self.method.require_rank(min(rank, explainer.rows.count or rank), n_columns)

    def of_draws(
        self, draws: Draws | InferenceData, X: Inputs | Matrix, variable: str | None, naming: Naming, n_orders: int = 1
    ) -> list[RateResult]:
        """Return RATE of each order. An order nullifies the winners of those before it."""
        require_count("n_orders", n_orders)
        rows, layout = (X, Layout()) if isinstance(X, ColumnSource) else packed(X)
        if is_labelled(draws):
            draws = labelled_draws(draws, variable, len(rows))
        elif variable is not None:
            raise ValueError(
                f"variable= names a part of ArviZ data, but draws is a {type(draws).__name__}. Leave it out."
            )
        moments = as_moments(cast(Draws, draws), len(rows)).to(rows.device)
        features = naming.features(rows.shape[1:], layout)
        scorer = Scorer(self.method, features, self.nullify, patch=naming.patch, group_axis=naming.group_axis)
        sample = Sample.of(as_matrix(rows), moments)
        coding = Coding.of(sample.X, torch.ones_like(sample.columns.varies), features.categorical)
        fits: Iterable[Fit] = fit_outputs(self.method, sample, coding)
        if n_orders > 1:
            fits = list(fits)
        results = [scorer.score(fits, sample, coding)]
        if n_orders > (available := int(results[0].scored.sum())):
            raise ValueError(f"There are {available} features to rank, so n_orders cannot be {n_orders}.")
        while len(results) < n_orders:
            scorer.nullified[results[-1].kld.argmax()] = True
            results.append(scorer.score(fits, sample, coding))
        return results

    def _scorer(self, explainer: Explainer) -> Scorer:
        sampling, naming = explainer.sampling, explainer.naming
        settings = {
            "seed": sampling.seed,
            "outputs": sampling.outputs,
            "patch": naming.patch,
            "group_axis": naming.group_axis,
        }
        return Scorer(self.method, explainer.features, self.nullify, **settings)


def _columns_to_project(features: Features, sample: Sample, reliance: Reliance | None) -> tuple[Tensor, Tensor]:
    """Mark the columns to project on, and those among which to look for terms."""
    everything = torch.ones_like(sample.columns.varies)
    if reliance is None:
        return everything, everything
    sets = features.sets.to(everything.device)
    faint = reliance.below(FAINT)
    ignored = reliance.below(IGNORED) | (faint & (reliance.explains > _STAND_IN))
    kept, searched = (
        torch.zeros_like(everything).index_fill_(0, sets.columns_of(~out), True) for out in (ignored, faint)
    )
    return kept, searched
