"""Explaining the module that a trainer is fitting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rate_torch.explaining import Evaluation, Sampling, draw_rows, fit_posterior, shared_example
from rate_torch.posteriors import Posterior, UntrainedError, as_posterior
from rate_torch.posteriors.isolation import seeded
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
        self.scorer = Scorer(request.options, self.example.shape[1:], self.rows.labels)

    def rehearse(self) -> bool:
        """Raise any error that the model or its size will cause later. Return False if it has no posterior yet."""
        posterior, sampling = self._posterior(), self.request.sampling
        try:
            with sampling.using(posterior):
                Evaluation(posterior, self.example, self.rows.count, sampling)
        except UntrainedError:
            return False
        return True

    def evaluate(self) -> RateResult:
        request = self.request
        with self.processes.together():
            posterior = self._posterior()
        fitted = fit_posterior(posterior, self.rows, request.sampling, request.options, self.processes, self.example)
        with self.processes.together():
            return self.scorer.score(*fitted)

    def draws(self) -> Tensor:
        return draw_rows(self._posterior(), self.rows, self.request.sampling, noise=False).cpu()

    def _posterior(self) -> Posterior:
        with seeded(self.request.sampling.seed):
            posterior = self.request.posterior_of(self.trainer.lightning_module)
        if self.request.data is None:
            posterior.require_fitted_to(self.rows.count or 0)
        return posterior
