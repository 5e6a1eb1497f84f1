"""From the arguments of a public function to what an explainer is opened on."""

from collections.abc import Callable
from typing import Any

from rate_torch import posteriors
from rate_torch.inputs.rows import Rows, Selector
from rate_torch.inputs.sources import Data, rows_of
from rate_torch.posteriors.base import Model, Posterior


def finder(
    model: Model, X: Data, inputs: Selector | None, *, may_be_fixed: bool = False, **options: Any
) -> Callable[[], tuple[Posterior, Rows]]:
    """With ``may_be_fixed``, a plain network is a posterior with one draw."""

    def find() -> tuple[Posterior, Rows]:
        if isinstance(model, Posterior) and all(value is None for value in options.values()):
            return model, rows_of(X, inputs)  # without importing Pyro
        posterior = posteriors.as_posterior(model, **options)
        if may_be_fixed and posterior is not model and isinstance(posterior, posteriors.RandomWeights):
            posterior.may_be_fixed = True
        return posterior, rows_of(X, inputs)

    return find
