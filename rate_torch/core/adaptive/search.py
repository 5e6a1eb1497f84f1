"""Choosing the terms that f needs, by forward selection and backward elimination.

The ridge fit says that the mean m of f has covariance s² (I + XXᵀ/κ). Everything is whitened by that matrix, so that
fitting terms Z is least squares. A term is tested by a contrast c of the rows, with the Wald statistic

    χ² = (cᵀm)ᵀ [ cᵀ (wΩ + diag(v)) c ]⁻¹ (cᵀm),

which counts the posterior's variance Ω and the residual's v. Terms enter by a score test, with v = s², and stay by a
test of their coefficients, with the sandwich v_i = max(s², (r_i / (1 − h_i))²) of MacKinnon and White (1985, HC3).

A term is fitted if it passes with a small w, for left in the residual it would leak into the effects of null features.
It is named only if it passes with w = 1.
"""

import functools
import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import special
from torch import Tensor

from rate_torch.core.adaptive.ridge import best_ridge
from rate_torch.core.adaptive.screening import MAX_COLUMNS, SHORTLIST, Factors, Screen, shortlist
from rate_torch.core.terms import Term
from rate_torch.linalg.basis import Factorisation
from rate_torch.linalg.blocks import gram_of
from rate_torch.linalg.tolerances import DEPENDENCE, TIE, TINY

#: A term passes when its p-value, times the number of possible terms of its kind (Bonferroni), is below this.
_LEVEL = 0.01

#: The w at which a term is fitted: it must stand out from the error in an average of 32 draws.
_FITTED = 1 / 32

#: The share of the failing terms that go at a time. The others may pass once those are gone.
_DROPPED = 0.3

#: Past the first number of rounds, the search goes on only while it finds terms to name.
_ROUNDS, _MAX_ROUNDS = 3, 8


@dataclass(frozen=True)
class _Candidate:
    """A term. Each row of ``values`` is a whitened column at the n rows, then its products with Ω's factor."""

    term: Term
    values: Tensor


class TermSearch:
    """Finds the terms of each output among some columns. The outputs share the linear factorisation."""

    def __init__(self, linear: Factorisation, columns: Tensor) -> None:
        self.linear = linear
        self.design = linear.design
        self.columns = columns
        self.n = linear.design.n_rows

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self.design, self.columns)

    def run(self, mean: Tensor, factor: Tensor) -> list[Term]:
        """Return the terms for one output, whose mean (n,) and factor (K, n) are centred over the rows."""
        if len(self.columns) == 0 or not mean.any():
            return []
        U, d = self.linear.U, self.linear.basis.d
        kappa, _ = best_ridge(d, mean @ U, float(mean @ mean), self.n)
        shrinkage = 1 - (kappa / (d.square() + kappa)).sqrt()

        def whitened(values: Tensor) -> Tensor:
            return values - (values @ U * shrinkage) @ U.T

        target = residual = whitened(mean)
        many = len(self.columns) > 3 * SHORTLIST
        screen = Screen(self.design, shortlist(self.design, self.columns, whitened(target))) if many else self._screen
        accepted: list[_Candidate] = []
        skipped: set[Factors] = set()
        for round_ in range(1, _MAX_ROUNDS + 1):
            proposed = list(screen.propose(whitened(residual), skipped))
            fitted = list(itertools.compress(proposed, self._are_new(proposed)))
            skipped |= {term.factors for term, _ in proposed} - {term.factors for term, _ in fitted}
            if not fitted:
                break
            columns = whitened(torch.cat([columns for _, columns in fitted]))
            values = torch.cat([columns, whitened(columns) @ factor.T], 1).split([term.width for term, _ in fitted])
            candidates = [_Candidate(term, own) for (term, _), own in zip(fitted, values, strict=True)]
            entering = self._forward(accepted, candidates, residual)
            if not entering:
                break
            accepted, residual = self._backward(accepted + entering, target)
            if round_ >= _ROUNDS and all(c.term.factors in skipped for c in accepted if c.term.sure):
                break
            skipped |= {candidate.term.factors for candidate in entering}
        return [candidate.term for candidate in accepted]

    def _are_new(self, proposed: list[tuple[Term, Tensor]]) -> list[bool]:
        """Say which terms the design does not already hold, as a factorial one holds its products."""
        U = self.linear.U
        if U.shape[1] < self.n - 1:
            held = [(columns @ U).square().sum() for _, columns in proposed]
        else:  # such a design spans everything, so only a copy of one of its columns counts
            x = self.design.columns(self.columns[: 2 * self.n])
            held = [(columns @ x).square().amax(1).sum() / self.n for _, columns in proposed]
        return [bool(own < (1 - TIE) * self.n * term.width) for (term, _), own in zip(proposed, held, strict=True)]

    def _forward(self, accepted: list[_Candidate], candidates: list[_Candidate], residual: Tensor) -> list[_Candidate]:
        """Return the candidates that pass the score test given the accepted terms, best first, while there is room."""
        contrasts = torch.cat([candidate.values for candidate in candidates])
        rank = 0.0
        if accepted:
            values, coefficients, leverage = self._least_squares(accepted)
            contrasts = contrasts - contrasts[:, : self.n] @ values[:, : self.n].T @ coefficients
            rank = float(leverage.sum())
        variance = residual @ residual / max(self.n - 1 - rank, 1)
        margins = self._margins(candidates, contrasts, residual, variance, _FITTED)
        widths = margins.new_tensor([candidate.term.width for candidate in candidates])
        at_least_as_good = margins >= margins[:, None] * (1 - TIE)
        n_tied = (at_least_as_good & at_least_as_good.T).sum(1).clamp(min=1)  # copies add columns, but no rank
        enters = (margins > 0) & (at_least_as_good.double() @ (widths / n_tied) <= self.n / 3 - rank)
        enters &= at_least_as_good.double() @ widths <= MAX_COLUMNS - sum(
            candidate.term.width for candidate in accepted
        )
        return list(itertools.compress(candidates, enters.tolist()))

    def _backward(self, terms: list[_Candidate], target: Tensor) -> tuple[list[_Candidate], Tensor]:
        """Drop the weakest terms until all pass. Return those, and their residual. Tied terms go together."""
        while terms:
            values, coefficients, leverage = self._least_squares(terms)
            residual = target - coefficients[:, : self.n] @ target @ values[:, : self.n]
            variance = residual @ residual / max(self.n - 1 - float(leverage.sum()), 1)
            left_out = residual / (1 - leverage).clamp(min=TIE)
            test = functools.partial(self._margins, terms, coefficients, target, left_out.square().clamp(min=variance))
            margins = test(_FITTED)
            if margins.min() > 0:
                are_sure = (test(1.0) > 0).tolist()
                return [
                    replace(c, term=replace(c.term, sure=sure)) for c, sure in zip(terms, are_sure, strict=True)
                ], residual
            weakest = margins[margins <= 0].quantile(_DROPPED, interpolation="lower")
            terms = list(itertools.compress(terms, (margins > weakest * (1 - TIE)).tolist()))
        return [], target

    def _least_squares(self, terms: list[_Candidate]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the terms' values Z, the contrasts (ZᵀZ)† Zᵀ that give their coefficients, and the leverages."""
        values = torch.cat([term.values for term in terms])
        coefficients = torch.linalg.pinv(gram_of(values[:, : self.n]), hermitian=True, rtol=DEPENDENCE) @ values
        return values, coefficients, (values[:, : self.n] * coefficients[:, : self.n]).sum(0)

    def _margins(
        self, terms: list[_Candidate], contrasts: Tensor, target: Tensor, variances: Tensor, w: float
    ) -> Tensor:
        """Return by how much each term's χ² exceeds its critical value, as a share of that."""
        at_rows, posterior = contrasts.tensor_split([self.n], 1)
        widths = torch.tensor([term.term.width for term in terms], device=target.device)
        owner = torch.repeat_interleave(widths)
        covariance = (w * gram_of(posterior) + gram_of(at_rows * variances.sqrt())) * (owner[:, None] == owner)
        covariance.diagonal().mul_(1 + DEPENDENCE).add_(TINY)
        statistic = at_rows @ target
        solved = torch.linalg.solve_ex(covariance, statistic).result
        chi_square = statistic.new_zeros(len(terms)).index_add_(0, owner, statistic * solved).nan_to_num(0)
        orders = np.array([len(term.term.factors) for term in terms])
        n_possible = float(self.design.scaling.varies.sum()) ** orders / special.factorial(orders)
        return chi_square / chi_square.new_tensor(special.chdtri(widths.tolist(), _LEVEL / n_possible)) - 1
