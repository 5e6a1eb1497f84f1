"""Reading the noise-free f from the distribution at a likelihood site."""

import math
from typing import Any

import pyro.distributions
import torch
from torch import Tensor, distributions

_WRAPPERS = (
    distributions.Independent,
    pyro.distributions.MaskedDistribution,
    pyro.distributions.torch_distribution.ExpandedDistribution,
)
_CLASSES = (distributions.Categorical, distributions.OneHotCategorical, distributions.Multinomial)
_BINARY = (distributions.Bernoulli, distributions.Binomial)


def bare(distribution: Any) -> Any:
    while isinstance(distribution, _WRAPPERS):
        distribution = distribution.base_dist
    return distribution


def has_classes(distribution: Any) -> bool:
    return isinstance(bare(distribution), _CLASSES)


def noise_free(distribution: Any) -> Tensor:
    """Return the location, the logits or the log rate: the output before the link function and the noise."""
    distribution = bare(distribution)
    if isinstance(distribution, _CLASSES):
        given = vars(getattr(distribution, "_categorical", distribution))
        if "logits" in given:
            return given["logits"]
        # Not .logits, which clips probabilities at about 1e-7.
        return given["probs"].clamp(min=torch.finfo(given["probs"].dtype).tiny).log()
    if isinstance(distribution, _BINARY):
        return distribution.logits
    if isinstance(distribution, distributions.Poisson):
        return distribution.rate.log()
    return distribution.loc if hasattr(distribution, "loc") else distribution.mean


def given_as_probability(distribution: Any) -> bool:
    distribution = bare(distribution)
    return isinstance(distribution, _BINARY) and "logits" not in vars(distribution)


def require_unsaturated(logits: Tensor) -> None:
    """Refuse logits of which many were clipped on their way back from probabilities."""
    clipped = float((logits.abs() > -math.log(2 * torch.finfo(logits.dtype).eps)).float().mean())
    if clipped > 0.1 and logits.numel() > 1000:
        raise ValueError(
            f"{clipped:.0%} of the likelihood's probabilities round to 0 or 1, so their logits are lost. "
            "Write the likelihood as Bernoulli(logits=f) rather than Bernoulli(probs=sigmoid(f))."
        )
