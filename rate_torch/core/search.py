"""Choosing the terms that f needs, by forward selection and pruning on top of the linear ridge fit.

The ridge fit says that the mean m of f has covariance s² (I + XXᵀ/κ). Everything here is whitened by that
matrix, so that adding a term is ordinary least squares and X is not factorised again.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from rate_torch.core.basis import Factorisation
from rate_torch.core.candidates import SEARCHED, Candidates, Factors, leading_features
from rate_torch.core.evidence import one_degree
from rate_torch.core.linalg import top_with_ties
from rate_torch.core.projection import redundancy, ridge
from rate_torch.core.terms import MAX_WIDTH, Term

#: A term passes when its p-value, times the number of possible terms of its kind, is below this.
_LEVEL = 0.01
#: The most independent columns that terms may add, and the most with the copies that duplicated features bring.
_MAX_RANK, _MAX_COLUMNS = 256, 2048
_MAX_ROUNDS = 8


@dataclass(frozen=True)
class _Entry:
    """A term with its whitened columns (width, n), and their products with the factor of Ω (width, K)."""

    term: Term
    columns: Tensor
    noise: Tensor


class TermSearch:
    """Finds the terms of each output. The outputs share the linear factorisation and the screens' set-up."""

    def __init__(self, linear: Factorisation) -> None:
        self.linear, self.design = linear, linear.design
        self.features = self.design.scaling.varies.nonzero()[:, 0]

    @cached_property
    def _all_candidates(self) -> Candidates:
        return Candidates(self.design, self.features)

    def run(self, mean: Tensor, factor: Tensor) -> list[Term]:
        """Return the terms for one output, whose mean (n,) and factor (K, n) are centred over the rows."""
        d, n = self.linear.basis.d, len(mean)
        kappa, _ = ridge(d, self.linear.coordinates(mean[None])[0], float(mean @ mean), n)
        removed = 1 - (kappa / (d.square() + kappa)).sqrt()

        def whiten(values: Tensor) -> Tensor:
            return values - self.linear.values(self.linear.coordinates(values) * removed)

        target = whiten(mean[None])[0]
        residual = whiten(target[None])[0]
        if len(self.features) > SEARCHED:
            candidates = Candidates(self.design, leading_features(self.design, residual))
        else:
            candidates = self._all_candidates

        accepted: list[_Entry] = []
        tried: dict[Factors, _Entry] = {}
        spent: set[Factors] = set()  # terms with no columns, and those that were once accepted
        for _ in range(_MAX_ROUNDS):
            proposed = candidates.propose(residual, spent)
            terms = [self._fit(factors) for factors in proposed if factors not in tried]
            spent |= {term.factors for term, _ in terms if term.width == 0}
            if terms:
                whitened = whiten(torch.cat([columns for _, columns in terms]))
                widths = [term.width for term, _ in terms]
                parts = zip(terms, whitened.split(widths), (whiten(whitened) @ factor.T).split(widths), strict=True)
                tried |= {term.factors: _Entry(term, columns, noise) for (term, _), columns, noise in parts}
            pool = accepted + [tried[factors] for factors in proposed if factors not in spent]
            if len(pool) == len(accepted):
                break
            accepted, left = _Selection(pool, target, len(self.features)).select(len(accepted))
            new = {entry.term.factors for entry in accepted} - spent
            if not new:
                break
            spent |= new
            residual = whiten(left[None])[0]
        # Near copies of a column share its effect, but a term has no copies. At full size it would outshine them.
        size = redundancy(d, n) ** -0.5
        return [replace(entry.term, weights=size * entry.term.weights) for entry in accepted]

    def _fit(self, factors: Factors) -> tuple[Term, Tensor]:
        x = self.design.columns(self.features.new_tensor(factors))
        term = Term.fit(factors, x)
        return term, term(x).T


class _Selection:
    """Tests each term of a pool, given the accepted ones."""

    def __init__(self, pool: list[_Entry], target: Tensor, n_features: int) -> None:
        self.pool, self.target = pool, target
        self.columns = torch.cat([entry.columns for entry in pool])
        noise = torch.cat([entry.noise for entry in pool])
        self.gram, self.posterior = self.columns @ self.columns.T, noise @ noise.T
        self.products = self.columns @ target
        self.widths = torch.tensor([entry.term.width for entry in pool], device=target.device)
        offsets = torch.arange(MAX_WIDTH, device=target.device)
        self.used = offsets < self.widths[:, None]
        self.index = ((self.widths.cumsum(0) - self.widths)[:, None] + offsets) * self.used
        orders = [len(entry.term.factors) for entry in pool]
        self.rivals = target.new_tensor([n_features**order / math.factorial(order) for order in orders])

    def select(self, n_accepted: int) -> tuple[list[_Entry], Tensor]:
        """Start from the first terms of the pool. Return the terms that remain, and the whitened residual."""
        accepted = torch.arange(len(self.pool), device=self.target.device) < n_accepted
        closed = accepted.clone()
        budget = min(_MAX_RANK, len(self.target) // 3)
        while True:
            strength, passes, residual, rank = self._test(accepted)
            failing, passing = accepted & ~passes, ~closed & passes
            if failing.any():
                accepted[top_with_ties(failing / (1 + strength), 1)] = False
            elif passing.any():
                best = top_with_ties(passing * (1 + strength), 1)
                closed[best] = True
                columns = self.widths[accepted].sum() + self.widths[best].sum()
                accepted[best] = bool(rank + self.widths[best].max() <= budget and columns <= _MAX_COLUMNS)
            else:
                return [self.pool[i] for i in accepted.nonzero()[:, 0].tolist()], residual

    def _test(self, accepted: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
        """Return each term's strength and whether it passes, and the residual and rank of the accepted terms' fit."""
        inside = accepted.repeat_interleave(self.widths).nonzero()[:, 0]
        inverse = torch.linalg.pinv(self.gram[inside][:, inside], hermitian=True, rtol=1e-10)
        residual = self.target - inverse @ self.products[inside] @ self.columns[inside]
        rank = round(float((inverse * self.gram[inside][:, inside]).sum()))
        variance = residual @ residual / max(len(residual) - 1 - rank, 1)

        # Each row makes a column's statistic from the products: a score if it is out, a coefficient if it is in.
        contrast = torch.eye(len(self.gram), dtype=residual.dtype, device=residual.device)
        contrast[:, inside] -= self.gram[:, inside] @ inverse
        contrast[inside[:, None], inside] = inverse
        total = self.posterior + variance * self.gram
        covariance = contrast @ total @ contrast.T
        covariance.diagonal().add_(1e-9 * (contrast.square() @ total.diagonal()))
        statistic = contrast @ self.products
        single = self.index[self.widths == 1, 0]
        covariance[single, single] += self._uneven_noise(contrast[single], residual, variance)

        blocks = covariance[self.index[:, :, None], self.index[:, None, :]]
        blocks = torch.where(self.used[:, :, None] & self.used[:, None, :], blocks, torch.diag_embed(~self.used))
        values = statistic[self.index] * self.used
        chi_square = (values * torch.linalg.solve_ex(blocks, values).result).sum(1).nan_to_num(0).clamp(min=0)
        degrees = self.widths.double()
        passes = torch.special.gammaincc(degrees / 2, chi_square / 2) * self.rivals < _LEVEL
        strength = (one_degree(chi_square, degrees) - 2 * self.rivals.log()).clamp(min=0) + 1e-3 * chi_square
        return strength, passes, residual, rank

    def _uneven_noise(self, contrast: Tensor, residual: Tensor, variance: Tensor) -> Tensor:
        """Return the variance that a product gains because the residual is large where the product is.

        Without it, a feature whose effect is not fully captured seems to interact with null features.
        """
        columns = contrast @ self.columns
        norms = columns.square().sum(1)
        left = residual - columns * (columns @ residual / norms.clamp(min=1e-300))[:, None]
        return (left.mul_(columns).square_().sum(1) - variance * norms).clamp(min=0)
