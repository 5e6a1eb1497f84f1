"""Choosing the terms that f needs, by forward selection and backward elimination.

The ridge fit says that the mean m of f has covariance s² (I + XXᵀ/κ). Everything is whitened by that matrix, so that
fitting terms Z is least squares. A term is tested by a contrast c of the rows, with the Wald statistic

    χ² = (cᵀm)ᵀ [ cᵀ (wΩ + diag(v)) c ]⁻¹ (cᵀm),

which counts the posterior's variance Ω and the residual's v. Terms enter by a score test, with v = s², and stay by a
test of their coefficients, with the sandwich v_i = max(s², (r_i / (1 − h_i))²) of MacKinnon and White (1985, HC3).

A term is fitted if it passes with a small w, for left in the residual it would leak into the effects of null features.
It is named only if it passes with w = 1.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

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


@dataclass(frozen=True)
class _Tests:
    """Some terms' contrasts of m, with the two parts of their covariance. Each term is a block of those.

    ``owner`` is the term of each contrast, and ``critical`` each term's critical χ².
    """

    statistic: Tensor
    of_posterior: Tensor
    of_residual: Tensor
    owner: Tensor
    critical: Tensor

    @classmethod
    def of(cls, terms: list[_Candidate], contrasts: Tensor, target: Tensor, variances: Tensor, n_columns: int) -> Self:
        at_rows, posterior = contrasts.tensor_split([len(target)], 1)
        widths = [term.term.width for term in terms]
        parts = [
            torch.block_diag(*(own @ own.T for own in values.split(widths)))
            for values in (posterior, at_rows * variances.sqrt())
        ]
        orders = np.array([len(term.term.factors) for term in terms])
        critical = special.chdtri(widths, _LEVEL * special.factorial(orders) / float(n_columns) ** orders)
        owner = torch.repeat_interleave(torch.tensor(widths, device=target.device))
        return cls(at_rows @ target, parts[0], parts[1], owner, target.new_tensor(critical))

    def margins(self, w: float) -> Tensor:
        """Return by how much each term's χ² exceeds its critical value, as a share of that."""
        covariance = w * self.of_posterior + self.of_residual
        covariance.diagonal().mul_(1 + DEPENDENCE).add_(TINY)
        solved = torch.linalg.solve_ex(covariance, self.statistic).result
        chi_square = torch.zeros_like(self.critical).index_add_(0, self.owner, self.statistic * solved)
        return chi_square.nan_to_num(0) / self.critical - 1


def _inverse(gram: Tensor) -> Tensor:
    return torch.linalg.pinv(gram, hermitian=True, rtol=DEPENDENCE)


class TermSearch:
    """Finds the terms of each output among some columns. The outputs share the linear factorisation."""

    def __init__(self, linear: Factorisation, columns: Tensor) -> None:
        self.linear = linear
        self.design = linear.design
        self.columns = columns
        self.n = linear.design.n_rows
        self.n_varying = int(linear.design.scaling.varies.sum())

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
            if not proposed:
                break
            columns = torch.cat([own for _, own in proposed])
            in_basis = columns @ U
            are_new = self._are_new([term for term, _ in proposed], columns, in_basis)
            skipped |= {term.factors for (term, _), is_new in zip(proposed, are_new, strict=True) if not is_new}
            if not any(are_new):
                break
            twice = torch.addmm(columns, in_basis * shrinkage * (2 - shrinkage), U.T, alpha=-1)
            values = torch.cat([columns.addmm_(in_basis * shrinkage, U.T, alpha=-1), twice @ factor.T], 1)
            parts = zip(proposed, values.split([term.width for term, _ in proposed]), are_new, strict=True)
            candidates = [_Candidate(term, own) for (term, _), own, is_new in parts if is_new]
            entering = self._forward(accepted, candidates, residual)
            if not entering:
                break
            accepted, residual = self._backward(accepted + entering, target)
            if round_ >= _ROUNDS and all(c.term.factors in skipped for c in accepted if c.term.sure):
                break
            skipped |= {candidate.term.factors for candidate in entering}
        return [candidate.term for candidate in accepted]

    def _are_new(self, terms: list[Term], columns: Tensor, in_basis: Tensor) -> list[bool]:
        """Say which terms the design does not already hold, as a factorial one holds its products."""
        if in_basis.shape[1] < self.n - 1:
            held = in_basis.square().sum(1)
        else:  # such a design spans everything, so only a copy of one of its columns counts
            held = (columns @ self.design.columns(self.columns[: 2 * self.n])).square().amax(1) / self.n
        parts = held.cpu().split([term.width for term in terms])
        return [bool(own.sum() < (1 - TIE) * self.n * len(own)) for own in parts]

    def _forward(self, accepted: list[_Candidate], candidates: list[_Candidate], residual: Tensor) -> list[_Candidate]:
        """Return the candidates that pass the score test given the accepted terms, best first, while there is room."""
        contrasts = torch.cat([candidate.values for candidate in candidates])
        rank = 0.0
        if accepted:
            values = torch.cat([term.values for term in accepted])
            gram = gram_of(values[:, : self.n])
            inverse = _inverse(gram)
            contrasts.addmm_(contrasts[:, : self.n] @ values[:, : self.n].T @ inverse, values, alpha=-1)
            rank = float((inverse * gram).sum())
        variance = residual @ residual / max(self.n - 1 - rank, 1)
        margins = _Tests.of(candidates, contrasts, residual, variance, self.n_varying).margins(_FITTED)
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
        values = torch.cat([term.values for term in terms])
        gram = gram_of(values[:, : self.n])
        while terms:
            coefficients, leverage = self._least_squares(values, gram)
            residual = target - coefficients[:, : self.n] @ target @ values[:, : self.n]
            variance = residual @ residual / max(self.n - 1 - float(leverage.sum()), 1)
            left_out = residual / (1 - leverage).clamp(min=TIE)
            tests = _Tests.of(terms, coefficients, target, left_out.square().clamp(min=variance), self.n_varying)
            margins = tests.margins(_FITTED)
            if margins.min() > 0:
                pairs = zip(terms, (tests.margins(1.0) > 0).tolist(), strict=True)
                return [replace(c, term=replace(c.term, sure=sure)) for c, sure in pairs], residual
            stays = margins > margins[margins <= 0].quantile(_DROPPED, interpolation="lower") * (1 - TIE)
            rows = stays[tests.owner]
            values = values[rows]
            gram = gram[rows][:, rows]
            terms = list(itertools.compress(terms, stays.tolist()))
        return [], target

    def _least_squares(self, values: Tensor, gram: Tensor) -> tuple[Tensor, Tensor]:
        """Return the contrasts (ZᵀZ)† Zᵀ that give the coefficients of the terms' values Z, and the leverages."""
        coefficients = _inverse(gram) @ values
        return coefficients, torch.linalg.vecdot(values[:, : self.n], coefficients[:, : self.n], dim=0)
