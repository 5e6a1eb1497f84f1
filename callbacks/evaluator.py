"""Explaining the module that a trainer is fitting."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rate_torch.core.centrality import require_full_rank
from rate_torch.explaining import Evaluation, Sampling, draw_rows, fit_posterior, shared_example
from rate_torch.isolation import seeded
from rate_torch.posteriors import Posterior, UntrainedError, as_posterior
from rate_torch.processes import Processes
from rate_torch.result import RateResult
from rate_torch.rows import Selector
from rate_torch.scoring import Options, Scorer
from rate_torch.training import training_rows


@dataclass(frozen=True)
class Request:
    """What the user asked the callback to explain, and how."""

    data: Any
    inputs: Selector | None
    posterior: Posterior | Callable[[Any], Any] | None
    site: str | None
    sampling: Sampling
    options: Options

    def posterior_of(self, module: Any) -> Posterior:
        given = self.posterior
        if given is None:
            return as_posterior(module, site=self.site)
        makes_one = callable(given) and not hasattr(given, "parameters")
        return as_posterior(given(module) if makes_one else given, site=self.site)  # type: ignore[operator]


class Evaluator:
    """Holds what stays the same through one run. Making it checks the data and the options."""

    def __init__(self, request: Request, trainer: Any) -> None:
        self.request, self.trainer, self.processes = request, trainer, Processes.current()
        with self.processes.together():
            self.rows = training_rows(trainer, request.data, request.inputs)
        self.example = shared_example(self.rows, self.processes)
        settings = {"seed": request.sampling.seed, "outputs": request.sampling.outputs}
        self.scorer = Scorer(request.options, self.example.shape[1:], self.rows.labels, **settings)
        self._rehearsed: Posterior | None = None

    def rehearse(self) -> None:
        """Raise now any error that the model or its size would cause later.

        Call it before and after the first batch: a lazy guide has no parameters before, and only afterwards does
        it show that a GP is given one batch at a time.
        """
        sampling = self.request.sampling
        if self._rehearsed is not None:
            self._require_whole_data(self._rehearsed)
            return
        posterior = self._posterior()
        with suppress(UntrainedError), sampling.using(posterior):
            evaluation = Evaluation(posterior, self.example, self.rows.count, sampling)
            if self.request.options.exact:
                n_columns = self.example[0].numel()
                require_full_rank(min(self.rows.count or n_columns, evaluation.max_rank or n_columns), n_columns)
            self._rehearsed = posterior

    def evaluate(self) -> RateResult:
        request = self.request
        with self.processes.together():
            posterior = self._posterior()
        fitted = fit_posterior(posterior, self.rows, request.sampling, request.options, self.processes, self.example)
        with self.processes.together():
            return self.scorer.score(fitted)

    def draws(self) -> Tensor:
        return draw_rows(self._posterior(), self.rows, self.request.sampling, noise=False).cpu()

    def _posterior(self) -> Posterior:
        with seeded(self.request.sampling.seed):
            posterior = self.request.posterior_of(self.trainer.lightning_module)
        self._require_whole_data(posterior)
        return posterior

    def _require_whole_data(self, posterior: Posterior) -> None:
        if self.request.data is None:
            posterior.require_fitted_to(self.rows.count or 0)
