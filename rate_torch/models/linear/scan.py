"""The single-marker scan: one regression for each feature."""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor

from rate_torch._base.arrays import Array
from rate_torch._base.checks import require_error_rate
from rate_torch.linalg.source import Matrix
from rate_torch.models.linear.method import Adjusted, LinearMethod


class Scan(LinearMethod):
    """Regresses y on each column alone, with an intercept and any covariates. ``scores`` is −log₁₀ p.

    Attributes:
        se: The standard error of each effect.
        p_value: Of the two-sided t test.
        threshold: The Bonferroni threshold on the p-values: ``level`` over the number of columns tested.
        significant: Whether each p-value is below it.

    >>> X = torch.tensor([[0.0, 1.0], [1.0, 0.0], [2.0, 1.0], [3.0, 0.0], [4.0, 1.0]])
    >>> Scan().fit(X, [0.1, 1.9, 4.2, 5.9, 8.0]).significant
    tensor([ True, False])
    """

    def __init__(self, level: float = 0.05) -> None:
        require_error_rate(level)
        self.level = level

    def predict(self, X: Array | Matrix) -> Tensor:
        raise TypeError("A scan fits each feature alone, so it makes no joint prediction. Use LeastSquares or Lasso.")

    def _fit(self, X: Adjusted, y: Tensor) -> tuple[Tensor, Tensor]:
        products, squares = torch.cat([torch.stack([y @ b, b.square_().sum(0)]) for b in X.blocks()], 1)
        tested = squares > 0
        degrees = X.degrees - 1
        inverse = torch.where(tested, 1 / squares, 0)
        unexplained = (1 - products.square() * inverse / (y @ y)).clamp(1e-16, 1)
        scores = log10_p_values(unexplained, degrees).abs()
        self.se = (unexplained * (y @ y) / degrees * inverse).sqrt() * self._unit
        self.p_value = 10**-scores
        self.threshold = self.level / max(int(tested.sum()), 1)
        self.significant = self.p_value < self.threshold
        return scores, products * inverse


def log10_p_values(unexplained: Tensor, degrees: int) -> Tensor:
    """Return log₁₀ of the t test's p-value, I_x(ν/2, ½) for x = 1 − r², also where the value itself underflows."""
    x = unexplained.cpu().numpy()
    a = degrees / 2
    p = special.betainc(a, 0.5, x)
    logs = np.log(np.maximum(p, 1e-300))
    tiny = p < 1e-290
    x = x[tiny]
    # The first term of the continued fraction, which is accurate that far out.
    tail = -np.log1p(-x * (a + 0.5) / (a + 1))
    logs[tiny] = a * np.log(x) + np.log1p(-x) / 2 - math.log(a) - special.betaln(a, 0.5) + tail
    return unexplained.new_tensor(logs / math.log(10))
