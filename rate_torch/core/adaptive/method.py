"""The default method."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.core.adaptive.evidence import evidence
from rate_torch.core.adaptive.ridge import ridge_projection
from rate_torch.core.adaptive.search import TermSearch
from rate_torch.core.effects import Effects, Output
from rate_torch.core.method import Fit, Method
from rate_torch.core.moments import Moments
from rate_torch.core.terms import Term
from rate_torch.linalg.basis import Basis, Factorisation
from rate_torch.linalg.sets import Sets


@dataclass(frozen=True)
class AdaptiveMethod(Method):
    """A ridge projection on standardised X and the terms that f needs, and each feature's own evidence."""

    name = "adaptive"
    centres = True
    asks_model = True
    n_draws = 32
    if_all_zero = "The posterior mean of f does not depend on the remaining features."

    def choose_terms(self, linear: Factorisation, moments: Moments, searched: Tensor) -> list[list[Term]]:
        search = TermSearch(linear, searched.nonzero()[:, 0])
        outputs = zip(moments.mean, moments.factor, strict=True)
        return [search.run(mean - mean.mean(), factor - factor.mean(1, keepdim=True)) for mean, factor in outputs]

    def project(self, basis: Basis, output: Output) -> Effects:
        return ridge_projection(basis, output)

    def divergence(self, fit: Fit, sets: Sets, nullified: Tensor) -> Tensor:
        """A feature's set holds its columns and every term that contains one of them."""
        start = n_columns = len(fit.scaling.scale)
        for term in fit.terms:
            sets = sets.with_term(term.factors, torch.arange(start, start + term.width, device=nullified.device))
            start += term.width
        return evidence(fit.effects, fit.basis, sets, n_columns)
