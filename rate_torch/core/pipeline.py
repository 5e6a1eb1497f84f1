"""From the moments of f and the rows of X to fitted effect sizes, and from those to divergences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from rate_torch.core.basis import Basis, Factorisation
from rate_torch.core.centrality import centrality
from rate_torch.core.design import Scaling, design_of
from rate_torch.core.evidence import evidence
from rate_torch.core.inputs import require_count
from rate_torch.core.moments import Moments
from rate_torch.core.projection import Effects, Output, bayesian, least_squares
from rate_torch.core.search import TermSearch
from rate_torch.core.sets import Sets
from rate_torch.core.source import Matrix
from rate_torch.core.terms import Term, term_columns

Method = Literal["adaptive", "paper"]


@dataclass(frozen=True)
class Fit:
    """The posterior of one output's effect sizes: first the columns of X, then those of the terms."""

    method: Method
    scaling: Scaling
    basis: Basis
    terms: Sequence[Term]
    n_rows: int
    n_draws: int | None
    spread: float
    effects: Effects

    @classmethod
    def of(cls, method: Method, scaling: Scaling, basis: Basis, terms: Sequence[Term], output: Output) -> "Fit":
        project = least_squares if method == "paper" else bayesian
        return cls(method, scaling, basis, terms, output.n_rows, output.n_draws, output.spread, project(basis, output))

    def kld(self, sets: Sets, nullified: Tensor, *, exact: bool) -> Tensor:
        """Return the divergence of each set of columns of X. Constant and nullified sets get 0."""
        sets = sets.where(self.scaling.varies[sets.column])
        scored = sets.where(~nullified[sets.owner])
        if self.method == "paper":
            return centrality(self.effects, scored, sets.columns_of(nullified), exact=exact)
        start = len(self.scaling.scale)
        for term in self.terms:
            scored = scored.with_term(term.factors, torch.arange(start, start + term.width, device=nullified.device))
            start += term.width
        return evidence(self.effects, self.basis, scored, len(self.scaling.scale))

    def per_column(self) -> Tensor:
        """Return α and the mean and sd of the linear effects, per unit of the user's X. Shape (3, p)."""
        scale, p = self.scaling.scale, len(self.scaling.scale)
        effects = self.effects
        alpha = torch.where(self.scaling.varies, effects.alpha[:p] / scale.square(), 0)
        return torch.stack([alpha, effects.mean[:p] * scale, effects.diagonals[1][:p].sqrt() * scale])


def fit_outputs(moments: Moments, X: Matrix, method: Method, rank: int | None) -> Iterator[Fit]:
    """Project each output on X, shape (n, p). The outputs share one factorisation of X."""
    linear = factorise(X, method, rank)
    search = TermSearch(linear)
    for c in range(len(moments.mean)):
        mean, factor, rounding = prepare(moments, c, method)
        terms = search.run(mean, factor) if method == "adaptive" else []
        full = linear.extended(term_columns(terms, X, linear.design.scaling)) if terms else linear
        a, ones = full.coordinates(torch.stack([mean, torch.ones_like(mean)]))
        output = Output(
            mean=a,
            covariance=full.covariance(factor),
            ones=ones,
            spread=float((mean - mean.mean()).square().sum()),
            total=float(mean.sum()),
            rounding=rounding,
            n_rows=len(X),
            n_draws=moments.n_draws,
        )
        del factor
        yield Fit.of(method, linear.design.scaling, full.basis, terms, output)


def factorise(X: Matrix, method: Method, rank: int | None) -> Factorisation:
    require_count("rank", rank)
    return Factorisation(design_of(X, standardise=method == "adaptive"), rank)


def prepare(moments: Moments, c: int, method: Method) -> tuple[Tensor, Tensor, float]:
    """Return output c's mean and factor, centred over the rows for the adaptive method, and its rounding."""
    mean, factor = moments.mean[c], moments.factor[c]
    squares, centred_mean = (_mean_square(mean), _mean_square(factor)), mean - mean.mean()
    if method == "adaptive":
        mean, factor = centred_mean, factor - factor.mean(1, keepdim=True)
    centred = _mean_square(centred_mean), _mean_square(factor)
    which, precision = (c, len(moments.mean)), moments.precision
    return mean, factor, check_output(which, squares=squares, centred=centred, precision=precision, method=method)


def _mean_square(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values)) ** 2 / values.shape[-1]


def check_output(
    which: tuple[int, int],
    *,
    squares: tuple[float, float],
    centred: tuple[float, float],
    precision: float,
    method: Method,
) -> float:
    """Refuse an output that cannot be ranked. Return the variance that rounding alone gives its values.

    ``which`` is its number and the number of outputs. ``squares`` and ``centred`` hold the mean square over the
    rows of the mean and of the factor, before and after centring over the rows.
    """
    name = "f" if which[1] == 1 else f"output {which[0]} of f"
    rounding = max(precision, 4e-15) ** 2 * sum(squares)
    if squares[1] <= rounding:
        raise ValueError(
            f"The draws of {name} are identical, or differ only by rounding: this is a point estimate, and RATE "
            "needs a posterior. Use a guide with a variance (not AutoDelta), MCMC samples or an ensemble."
        )
    if centred[0] <= rounding / 16:
        raise ValueError(
            f"The posterior mean of {name} is constant over the rows, so no feature matters. "
            "Check that the model was trained and that it uses X."
        )
    if method == "adaptive" and centred[1] <= rounding:
        raise ValueError(
            f"The draws of {name} are identical up to a constant shift, so the effects are a point estimate. "
            "RATE needs a posterior over the weights, not over the intercept alone."
        )
    return rounding
