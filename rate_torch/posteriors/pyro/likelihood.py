"""Reading the noise-free f from the distribution at a likelihood site."""

import math
from collections.abc import Callable
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, distributions

_WRAPPERS = (distributions.Independent, dist.MaskedDistribution, dist.torch_distribution.ExpandedDistribution)
_CLASSES = (
    distributions.Categorical,
    distributions.OneHotCategorical,
    distributions.Multinomial,
    distributions.RelaxedOneHotCategorical,
)
_PROPORTIONS = (distributions.Dirichlet, dist.DirichletMultinomial)
_BINARY = (
    distributions.Bernoulli,
    distributions.Binomial,
    distributions.ContinuousBernoulli,
    distributions.RelaxedBernoulli,
)

#: Transforms with no parameter, which therefore cannot hold a part of f.
_LINKS = (
    distributions.ExpTransform,
    distributions.SigmoidTransform,
    distributions.SoftplusTransform,
    distributions.TanhTransform,
    distributions.AbsTransform,
)


def bare(distribution: Any) -> Any:
    while isinstance(distribution, _WRAPPERS):
        distribution = distribution.base_dist
    return distribution


def has_classes(distribution: Any) -> bool:
    distribution = bare(distribution)
    return isinstance(distribution, _CLASSES + _PROPORTIONS) and not isinstance(distribution, dist.OrderedLogistic)


def noise_free(distribution: Any) -> Tensor:
    """Return the predictor: the output before the usual link function and the noise."""
    distribution = bare(distribution)
    for kinds, predictor in _PREDICTORS:
        if isinstance(distribution, kinds):
            return predictor(distribution)
    if "loc" in distribution.arg_constraints:
        return distribution.loc
    is_transformed = isinstance(distribution, distributions.TransformedDistribution)
    if is_transformed and all(isinstance(transform, _LINKS) for transform in distribution.transforms):
        return noise_free(distribution.base_dist)
    raise ValueError(
        f"A {type(distribution).__name__} likelihood does not show which of its parameters is f. Record f in the model "
        'with pyro.deterministic("f", f) and pass site="f", or return it and pass site="_RETURN".'
    )


def _class_logits(distribution: Any) -> Tensor:
    given = vars(getattr(getattr(distribution, "base_dist", distribution), "_categorical", distribution))
    if "logits" in given:
        return given["logits"]
    # Not .logits, which clips probabilities at about 1e-7.
    return given["probs"].clamp(min=torch.finfo(given["probs"].dtype).tiny).log()


#: The first that fits applies. A positive outcome has the log of its mean or scale, and a share has log odds.
_PREDICTORS: tuple[tuple[Any, Callable[[Any], Tensor]], ...] = (
    (dist.OrderedLogistic, lambda d: d.predictor),
    (_CLASSES, _class_logits),
    (_PROPORTIONS, lambda d: d.concentration.log()),
    ((*_BINARY, distributions.Geometric), lambda d: d.logits),
    ((distributions.Beta, dist.BetaBinomial, dist.AffineBeta), lambda d: (d.concentration1 / d.concentration0).log()),
    (distributions.Poisson, lambda d: d.rate.log()),
    ((distributions.NegativeBinomial, dist.LogNormalNegativeBinomial), lambda d: d.logits + d.total_count.log()),
    ((distributions.Gamma, dist.GammaPoisson), lambda d: (d.concentration / d.rate).log()),
    ((distributions.InverseGamma, dist.InverseGamma), lambda d: (d.rate / d.concentration).log()),
    (distributions.Exponential, lambda d: -d.rate.log()),
    ((distributions.Weibull, distributions.HalfNormal, distributions.HalfCauchy), lambda d: d.scale.log()),
    (dist.ZeroInflatedDistribution, lambda d: noise_free(d.base_dist)),
    (dist.Delta, lambda d: d.v),
)


def given_as_probability(distribution: Any) -> bool:
    distribution = bare(distribution)
    return isinstance(distribution, _BINARY) and "logits" not in vars(getattr(distribution, "base_dist", distribution))


def require_unsaturated(logits: Tensor) -> None:
    """Refuse logits of which many were clipped on their way back from probabilities."""
    clipped = float((logits.abs() > -math.log(2 * torch.finfo(logits.dtype).eps)).float().mean())
    if clipped > 0.1 and logits.numel() > 1000:
        raise ValueError(
            f"{clipped:.0%} of the likelihood's probabilities round to 0 or 1, so their logits are lost. "
            "Write the likelihood as Bernoulli(logits=f) rather than Bernoulli(probs=sigmoid(f))."
        )
