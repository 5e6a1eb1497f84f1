"""Explaining the module that a trainer is fitting."""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from torch import nn

from rate_torch import posteriors
from rate_torch.engine.explainer import Explainer, Sampling, explaining
from rate_torch.engine.processes import Processes
from rate_torch.inputs.features import Naming
from rate_torch.inputs.rows import Rows, Selector
from rate_torch.inputs.sources import Data
from rate_torch.posteriors.base import Model, Posterior, UntrainedError
from rate_torch.questions.importance.question import Importance


@dataclass(frozen=True)
class Evaluator:
    """What the user asked the callback to explain, and how."""

    data: Data | None
    inputs: Selector | None
    posterior: Model | None
    site: str | None
    naming: Naming
    sampling: Sampling
    importance: Importance

    def posterior_of(self, module: nn.Module) -> Posterior:
        model = module if self.posterior is None else self.posterior
        if callable(model) and not hasattr(model, "parameters") and not hasattr(model, "fit"):
            model = model(module)
        return posteriors.as_posterior(model, site=self.site)

    def explaining(self, trainer: Any, rows: Rows) -> AbstractContextManager[Explainer]:
        def find() -> tuple[Posterior, Rows]:
            posterior = self.posterior_of(trainer.lightning_module)
            if self.data is None:
                posterior.require_fitted_to(rows.count or 0)
            return posterior, rows

        return explaining(find, self.naming, self.sampling, Processes.current())

    def rehearse(self, trainer: Any, rows: Rows) -> None:
        """Raise now any error that the model or its size would cause later.

        Call it before and after the first batch: a lazy guide has no parameters before, and only afterwards does
        it show that a GP is given one batch at a time.
        """
        with suppress(UntrainedError), self.explaining(trainer, rows) as explainer:
            self.importance.rehearse(explainer)
