"""Restricted maximum likelihood for the variances, by average information (Gilmour, Thompson and Cullis 1995).

With P = V⁻¹ − V⁻¹C (CᵀV⁻¹C)⁻¹ CᵀV⁻¹, the slope in the variance of a component A is (yᵀPAPy − tr PA) / 2, and the
average information is yᵀP A P B Py / 2.
"""

import torch
from scipy.optimize import nnls
from torch import Tensor

from rate_torch.models.genetics.relatedness import Relatedness

#: As shares of the trait's variance: a component this small is absent, and this much noise keeps V invertible.
_ABSENT, _LEAST_NOISE = 1e-6, 1e-3

#: The search ends with a step whose square, in standard errors, is below this. The next would be far smaller.
_TOLERANCE, _MAX_STEPS = 1e-2, 50

#: The share by which the information is raised, in case two components cannot be told apart.
_DAMPING = 1e-4

#: A step leaves at least this share of each variance.
_LEAST_LEFT = 0.05


def reml(relatedness: Relatedness, fixed: Tensor, y: Tensor, start: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the variances and their covariance, on the CPU. y has variance 1 beside the fixed effects."""
    count = relatedness.n_components
    variances = torch.tensor([0.4 / (count - 1)] * (count - 1) + [0.6], dtype=torch.float64)
    variances = variances if start is None else start
    floor = variances.new_tensor([_ABSENT] * (count - 1) + [_LEAST_NOISE])
    last = torch.zeros_like(variances)
    rate = 1.0
    for _ in range(_MAX_STEPS):
        slope, information = _derivatives(relatedness, variances, fixed, y)
        step = _bounded_step(slope, information, (_LEAST_LEFT * variances).maximum(floor) - variances)
        size = step @ information @ step
        if step @ information @ last < -0.5 * last @ information @ last:  # the last step went much too far
            rate /= 2
        last = rate * step
        variances = variances + last
        if size < _TOLERANCE:
            break
    return variances, information.inverse()


def _derivatives(relatedness: Relatedness, variances: Tensor, fixed: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    factor = relatedness.factor(variances.tolist())
    solved = factor.solve(fixed)
    weights = torch.linalg.inv((fixed.T @ solved).double()).to(y)

    def projected(columns: Tensor) -> Tensor:
        return factor.solve(columns) - solved @ (weights @ (solved.T @ columns))

    Py = projected(y[:, None])
    APy = relatedness.times(Py)[..., 0]
    information = (APy @ projected(APy.T)).double().cpu() / 2
    information = (information + information.T) / 2 + _DAMPING * information.diagonal().clamp(min=1).diag()
    of_fixed = (relatedness.times(solved) * (solved @ weights)).sum((1, 2)).cpu()
    traces = factor.traces().cpu()
    n_rows = int((relatedness.roots > 0).sum())
    of_noise = (n_rows - variances[:-1] @ traces) / variances[-1]  # because tr V⁻¹V = n
    return ((APy @ Py[:, 0]).cpu() - torch.cat([traces, of_noise[None]]) + of_fixed) / 2, information


def _bounded_step(slope: Tensor, information: Tensor, least: Tensor) -> Tensor:
    """Return Newton's step among those that are at least ``least``."""
    lower = torch.linalg.cholesky(information)
    target = torch.linalg.solve_triangular(lower, (slope - information @ least)[:, None], upper=False)
    return least + torch.tensor(nnls(lower.T.numpy(), target[:, 0].numpy())[0])
