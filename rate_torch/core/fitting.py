"""The one path from rows to effects: choose the terms on a sample, gather the sums, and finish them."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from rate_torch.core.coding import Coding
from rate_torch.core.effects import Output
from rate_torch.core.forms import TallForm, WideForm
from rate_torch.core.method import Fit, Method
from rate_torch.core.sample import Sample, evenly
from rate_torch.core.sums import RowSums
from rate_torch.core.terms import Term
from rate_torch.linalg.basis import Factorisation
from rate_torch.linalg.design import Design, Scaling, require_variation

#: Terms are chosen on so many rows, or so many for each column. Those show a term that holds 0.5% of the residual.
_SEARCHED_ROWS, _ROWS_PER_COLUMN = 5000, 20

#: The least relative error of a value of f. Even float64 values have been through sums.
_LEAST_ROUNDING = 4e-15


def fit_outputs(
    method: Method, sample: Sample, coding: Coding | None = None, searched: Tensor | None = None
) -> Iterator[Fit]:
    """Return the posterior of each output's effects. The rows are read now, and each fit is made on request.

    ``searched`` marks the columns of X among which terms are looked for. By default that is all.
    """
    moments, columns = sample.moments, sample.columns
    require_variation(columns.varies)
    coding = coding or Coding.of(sample.X, torch.ones_like(columns.varies), ())
    X = coding(sample.X)
    size = max(_SEARCHED_ROWS, _ROWS_PER_COLUMN * X.shape[1])
    if len(X) > size:
        rows = evenly(len(X), size)
        X = X[:, :][rows]
        moments = moments.at(rows)
    if len(X) < sample.n_rows or X is not sample.X:
        columns = Scaling.of(X, standardise=True)
    scaling = Scaling.from_summary(columns.mean, columns.sd, columns.varies, standardise=method.centres)
    linear = Factorisation(Design(X, scaling), method.rank)
    terms = method.choose_terms(
        linear, moments, scaling.varies if searched is None else scaling.varies & searched[coding.source]
    )
    form: TallForm | WideForm
    if linear.wide:
        form = WideForm(linear, terms, moments)
    else:
        sums = RowSums(coding, scaling, terms, moments)
        sums = sums.add(sample.X[:, :], sample.moments) if len(sample.X) == sample.n_rows else sample.add_all(sums)
        form = TallForm(sums, linear, method)
    return _finished(method, form, terms, moments.n_draws, moments.precision)


def _finished(
    method: Method, form: TallForm | WideForm, terms: Sequence[Sequence[Term]], n_draws: int | None, precision: float
) -> Iterator[Fit]:
    n = form.n_rows
    for c, own_terms in enumerate(terms):
        averages, variances = form.levels(c)
        rounding = max(precision, _LEAST_ROUNDING) ** 2 * float((variances + averages.square()).sum())
        _require_posterior("f" if len(terms) == 1 else f"output {c} of f", averages, variances, rounding, method)
        removed = averages if method.centres else torch.zeros_like(averages)
        basis, mean, covariance, ones = form.in_basis(c, removed)
        spread = n * float(variances[0])
        total = n * float(averages[0] - removed[0])
        effects = method.project(basis, Output(mean, covariance, ones, spread, total, rounding, n, n_draws))
        del covariance
        yield Fit(form.scaling, basis, own_terms, n, n_draws, spread, effects)


def _require_posterior(name: str, averages: Tensor, variances: Tensor, rounding: float, method: Method) -> None:
    """Refuse an output that cannot be ranked. ``rounding`` is the variance that rounding alone gives its values."""
    between_rows = variances[1:].sum()
    if between_rows + averages[1:].square().sum() <= rounding:
        raise ValueError(
            f"The draws of {name} are identical, or differ only by rounding: this is a point estimate, and RATE "
            "needs a posterior. Use a guide with a variance (not AutoDelta), MCMC samples or an ensemble."
        )
    if variances[0] <= rounding / 16:  # averaging the draws has reduced the rounding
        raise ValueError(
            f"The posterior mean of {name} is constant over the rows, so no feature matters. "
            "Check that the model was trained and that it uses X."
        )
    if method.centres and between_rows <= rounding:
        raise ValueError(
            f"The draws of {name} are identical up to a constant shift, so the effects are a point estimate. "
            "RATE needs a posterior over the weights, not over the intercept alone."
        )
