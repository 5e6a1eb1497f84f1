"""The priors. Each gives an edge a finite set of states, and a state is a prior variance for each basis column."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import torch
from scipy import stats
from torch import Tensor

PriorName = Literal["default", "nmixdag", "ndag", "ssvs"]

#: The shape and scale of two priors on the smoothing parameter τ: inverted Pareto if linear, Gamma if nonlinear.
TauPrior = tuple[tuple[float, float], tuple[float, float]]
PAPER_TAU: TauPrior = ((1.5, 400.0), (3.0, 2.0))

PAPER_COLUMNS, DEFAULT_COLUMNS = 13, 11
_TAU_QUANTILES = 16

#: Signal-to-noise ratios are 4 to these powers. The last three serve data with almost no noise.
_POWERS = (-3, -2, -1, 0, 1, 2, 3, 5, 8, 12)


@dataclass(frozen=True)
class Prior:
    """An active edge in state s has coefficients β_m ~ N(0, variances[s, m] / λ), where λ is the noise precision.

    Attributes:
        variances: Shape (states, columns).
        curved: Whether each state is nonlinear.
        weights: Each state's probability among those of its kind, linear or nonlinear.
        edge_shapes: The Beta prior on ρ, the probability of an edge.
        curve_shapes: The Beta prior on ω, the probability that an edge is nonlinear.
        kappa: The intercept's prior precision, relative to λ. With 0 it is flat.
        a: The shape of λ's Gamma prior.
        b: Its rate.
    """

    name: PriorName
    variances: Tensor
    curved: Tensor
    weights: Tensor
    edge_shapes: tuple[float, float] = (1.0, 1.0)
    curve_shapes: tuple[float, float] = (1.0, 1.0)
    kappa: float = 0.0
    a: float = 0.0
    b: float = 0.0

    @property
    def from_paper(self) -> bool:
        return self.name in ("nmixdag", "ndag")

    @classmethod
    def named(
        cls, name: PriorName, edge_shapes: tuple[float, float] | None = None, tau_prior: TauPrior | None = None
    ) -> "Prior":
        if name not in get_args(PriorName):
            raise ValueError(f"prior must be one of {list(get_args(PriorName))}, but is {name!r}.")
        if edge_shapes is not None and (len(edge_shapes) != 2 or not min(edge_shapes) > 0):
            raise ValueError(f"edge_prior must hold the two positive shapes of a Beta prior, but is {edge_shapes}.")
        prior = _scale_free(name) if name in ("default", "ssvs") else _paper(name, tau_prior or PAPER_TAU)
        if tau_prior is not None and not prior.from_paper:
            raise ValueError(f"The prior {name!r} has no τ. Pass tau_prior only with 'nmixdag' or 'ndag'.")
        return prior if edge_shapes is None else replace(prior, edge_shapes=edge_shapes)


def _paper(name: PriorName, tau_prior: TauPrior) -> Prior:
    values = np.array(tau_prior, dtype=object)
    if values.shape != (2, 2) or not ((values > 0) & (values < np.inf)).all():
        raise ValueError(f"tau_prior must hold two pairs of positive numbers, such as {PAPER_TAU}, but is {tau_prior}.")
    (a, b), (k, theta) = tau_prior
    levels = (torch.arange(_TAU_QUANTILES, dtype=torch.float64) + 0.5) / _TAU_QUANTILES
    components = [stats.powerlaw(a, scale=b), *([stats.gamma(k, scale=theta)] if name == "nmixdag" else [])]
    tau = torch.cat([torch.tensor(component.ppf(levels.numpy())) for component in components])
    curved = torch.arange(len(tau)) >= _TAU_QUANTILES
    weights = torch.full_like(tau, 1 / _TAU_QUANTILES)
    variances = (1 / tau)[:, None].expand(-1, PAPER_COLUMNS)
    return Prior(name, variances, curved, weights, (2.0, 2.0), (2.0, 2.0), kappa=0.25, a=2.0, b=0.01)


def _scale_free(name: PriorName) -> Prior:
    """An edge's signal-to-noise ratio h has h / (1 + h) uniform, and is spread over ever rougher columns."""
    ratios = 4 ** torch.tensor(_POWERS, dtype=torch.float64)
    bounds = torch.cat([ratios[:1] / 2, (ratios[1:] * ratios[:-1]).sqrt()])
    masses = (bounds / (1 + bounds)).diff(append=bounds.new_ones(1))
    masses /= masses.sum()
    if name == "ssvs":
        return Prior(name, ratios[:, None], torch.zeros_like(ratios, dtype=torch.bool), masses)
    orders = torch.arange(1, DEFAULT_COLUMNS + 1, dtype=torch.float64)
    rough = 1 / (1 + (orders / orders.new_tensor([[1.5], [3], [6]])) ** 4)
    shapes = torch.cat([(orders == 1).double()[None], rough / rough.sum(1, keepdim=True)])
    variances = (shapes[:, None] * ratios[:, None]).flatten(0, 1)
    curved = torch.arange(len(variances)) >= len(ratios)
    return Prior(name, variances, curved, torch.cat([masses, (masses / len(rough)).repeat(len(rough))]))
