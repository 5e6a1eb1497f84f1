"""A finished run of the sampler, and what can be computed from its draws."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rate_torch.models.ndag.engine import Trace
from rate_torch.models.ndag.priors import Prior
from rate_torch.models.ndag.splines import SplineBasis


@dataclass(frozen=True)
class Fitted:
    """The draws for predictors X (n, J) and responses y (n, R). The sampler saw (y − shift) / scale.

    Attributes:
        column_means: The average of each predictor's columns over the training rows, shape (J, M).
        jitter: Standard normal deviates for the intercept of each response in each draw.
    """

    X: Tensor
    y: Tensor
    shift: Tensor
    scale: Tensor
    prior: Prior
    basis: SplineBasis
    column_means: Tensor
    trace: Trace
    jitter: Tensor

    @property
    def n_draws(self) -> int:
        return self.jitter.shape[1]

    @cached_property
    def _bounds(self) -> list[int]:
        return [0, *self.trace.edges[0].bincount(minlength=self.y.shape[1]).cumsum(0).tolist()]

    def _entries(self, response: int) -> tuple[Tensor, Tensor, Tensor]:
        entries = slice(self._bounds[response], self._bounds[response + 1])
        return self.trace.edges[1, entries], self.trace.edges[2, entries], self.trace.beta[entries]

    def f_draws(self, response: int, X: Tensor, draws: Tensor | slice = slice(None)) -> Tensor:
        """Return the chosen draws of the response's regression function at the rows X, shape (draws, n)."""
        columns, coefficients, intercept = self._model(response, X)
        return (coefficients[draws] @ columns + intercept[draws, None]) * self.scale[response] + self.shift[response]

    def f_mean(self, response: int, X: Tensor) -> Tensor:
        columns, coefficients, intercept = self._model(response, X)
        return (coefficients.mean(0) @ columns + intercept.mean()) * self.scale[response] + self.shift[response]

    def _model(self, response: int, X: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the columns at X of every parent ever drawn, their coefficients in each draw, and the intercepts."""
        predictor, draw, beta = self._entries(response)
        parents, place = predictor.unique(return_inverse=True)
        coefficients = beta.new_zeros(self.n_draws, len(parents), beta.shape[1]).index_put_((draw, place), beta)
        n = len(self.y)
        coefficients = coefficients.flatten(1)
        left = (self.y[:, response].mean() - self.shift[response]) / self.scale[response]
        left = left - coefficients @ self.column_means[parents].flatten()
        spread = (self.trace.precision[response].flatten() * (n + self.prior.kappa)).rsqrt()
        columns = self.basis(X[:, parents], parents).mT.flatten(0, 1)
        return columns, coefficients, left * n / (n + self.prior.kappa) + spread * self.jitter[response]

    def noise_sd(self, response: int) -> Tensor:
        return self.trace.precision[response].flatten().rsqrt() * self.scale[response]

    def curve_draws(self, predictor: int, response: int, x: Tensor) -> Tensor:
        """Return draws of one edge's curve at x, centred over the training rows. It is 0 where the edge is off."""
        predictors, draw, beta = self._entries(response)
        chosen = predictors == predictor
        columns = self.basis(x[:, None], slice(predictor, predictor + 1))[0] - self.column_means[predictor]
        return (
            x.new_zeros(self.n_draws, len(x)).index_put_((draw[chosen],), beta[chosen] @ columns.T)
            * self.scale[response]
        )

    def waic(self, response: int) -> float:
        """Return −2 (log pointwise predictive density − effective number of parameters)."""
        total = 0.0
        for X, y in zip(self.X.split(4096), self.y[:, response].split(4096), strict=True):
            density = torch.distributions.Normal(self.f_draws(response, X), self.noise_sd(response)[:, None]).log_prob(
                y
            )
            total -= 2 * float((density.logsumexp(0) - y.new_tensor(self.n_draws).log() - density.var(0)).sum())
        return total

    def most_visited(self, response: int) -> list[int]:
        """Return the set of parents that the response had in the most draws."""
        models: list[list[int]] = [[] for _ in range(self.n_draws)]
        predictor, draw, _ = self._entries(response)
        for parent, number in zip(predictor.tolist(), draw.tolist(), strict=True):
            models[number].append(parent)
        return list(Counter(map(frozenset, models)).most_common(1)[0][0])
