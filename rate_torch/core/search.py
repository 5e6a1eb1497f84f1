"""Choosing the terms that f needs, by forward selection and pruning on top of the linear ridge fit.

The ridge fit says that the mean m of f has covariance s² (I + XXᵀ/κ). Everything here is whitened by that
matrix, so that adding a term is ordinary least squares and X is not factorised again.

The first stage takes the terms that the posterior is sure of. The second adds faint ones, which the mean of f shows
clearly although the posterior doubts them. Left in the residual, they would leak into the effects of null features.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from rate_torch.core.basis import Factorisation
from rate_torch.core.candidates import SEARCHED, Candidate, Candidates, leading_features
from rate_torch.core.evidence import one_degree
from rate_torch.core.linalg import gram_of, top_with_ties
from rate_torch.core.projection import redundancy, ridge
from rate_torch.core.terms import MAX_WIDTH, Term

#: A term passes when its p-value, times the number of possible terms of its kind, is below this.
_LEVEL = 0.01
#: The most independent columns that terms may add, and the most with the copies that duplicated features bring.
_MAX_RANK, _MAX_COLUMNS = 256, 2048


@dataclass(frozen=True)
class _Stage:
    """``doubt`` is the share of the posterior's variance that the test counts, beside the residual's."""

    sure: bool
    doubt: float
    max_rounds: int


_STAGES = (_Stage(sure=True, doubt=1.0, max_rounds=8), _Stage(sure=False, doubt=0.03, max_rounds=2))

#: Among more features, a few faint products stand in for many others and take their credit, so none is added.
_FAINT_FEATURES = 256


@dataclass(frozen=True)
class _Entry:
    """A term with its whitened columns (width, n), and their products with the factor of Ω (width, K)."""

    candidate: Candidate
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
        whitening = _Whitening(self.linear, mean, factor)
        target = whitening(mean[None])[0]
        residual = whitening(target[None])[0]
        if len(self.features) > SEARCHED:
            candidates = Candidates(self.design, leading_features(self.design, residual))
        else:
            candidates = self._all_candidates

        accepted: list[_Entry] = []
        seen: set[Candidate] = set()  # all that were ever accepted
        sure: set[Candidate] = set()
        proposed = None
        for stage in _STAGES if len(self.features) <= _FAINT_FEATURES else _STAGES[:1]:
            for _ in range(stage.max_rounds):
                if proposed is None:
                    proposed = whitening.entries(candidates.propose(residual, seen | whitening.empty))
                if not proposed:
                    break
                selection = _Selection(accepted + proposed, target, len(self.features), stage)
                accepted, left = selection.select(len(accepted), sure)
                if not (new := {entry.candidate for entry in accepted} - seen):
                    break
                seen |= new
                residual, proposed = whitening(left[None])[0], None
            sure |= {entry.candidate for entry in accepted if stage.sure}
        # Near copies of a column share its effect, but a term has no copies. At full size it would outshine them.
        size = redundancy(self.linear.basis.d, len(mean)) ** -0.5
        return [replace(e.term, weights=size * e.term.weights, sure=e.candidate in sure) for e in accepted]


class _Whitening:
    """Whitens values at the rows for one output, and keeps the terms that it has whitened."""

    def __init__(self, linear: Factorisation, mean: Tensor, factor: Tensor) -> None:
        self.linear, self.factor, d = linear, factor, linear.basis.d
        kappa, _ = ridge(d, linear.coordinates(mean[None])[0], float(mean @ mean), len(mean))
        self.removed = 1 - (kappa / (d.square() + kappa)).sqrt()
        self.tried: dict[Candidate, _Entry] = {}

    def __call__(self, values: Tensor) -> Tensor:
        return values - self.linear.values(self.linear.coordinates(values) * self.removed)

    @property
    def empty(self) -> set[Candidate]:
        """The candidates that turned out to have no columns."""
        return {candidate for candidate, entry in self.tried.items() if entry.term.width == 0}

    def entries(self, candidates: list[Candidate]) -> list[_Entry]:
        """Return those of the candidates that have columns."""
        if new := [candidate for candidate in candidates if candidate not in self.tried]:
            terms, columns = zip(*map(self._fit, new), strict=True)
            whitened, widths = self(torch.cat(columns)), [term.width for term in terms]
            noise = self(whitened) @ self.factor.T
            self.tried |= zip(new, map(_Entry, new, terms, whitened.split(widths), noise.split(widths)), strict=True)
        return [self.tried[candidate] for candidate in candidates if self.tried[candidate].term.width]

    def _fit(self, candidate: Candidate) -> tuple[Term, Tensor]:
        x = self.linear.design.columns(torch.tensor(candidate.factors, device=self.factor.device))
        term = Term.fit(candidate.factors, x, tamed=candidate.tamed)
        return term, term(x).T


class _Selection:
    """Tests each term of a pool, given the accepted ones."""

    def __init__(self, pool: list[_Entry], target: Tensor, n_features: int, stage: _Stage) -> None:
        self.pool, self.target, self.stage = pool, target, stage
        self.columns = torch.cat([entry.columns for entry in pool])
        noise = torch.cat([entry.noise for entry in pool])
        self.gram, self.posterior = gram_of(self.columns), stage.doubt * gram_of(noise)
        self.products = self.columns @ target
        self.widths = torch.tensor([entry.term.width for entry in pool], device=target.device)
        offsets = torch.arange(MAX_WIDTH, device=target.device)
        self.used = offsets < self.widths[:, None]
        self.index = ((self.widths.cumsum(0) - self.widths)[:, None] + offsets) * self.used
        orders = [len(entry.term.factors) for entry in pool]
        self.rivals = target.new_tensor([n_features**order / math.factorial(order) for order in orders])

    def select(self, n_accepted: int, fixed: set[Candidate]) -> tuple[list[_Entry], Tensor]:
        """Start from the first terms of the pool. Return the terms that remain, and the whitened residual."""
        accepted = torch.arange(len(self.pool), device=self.target.device) < n_accepted
        closed, loose = accepted.clone(), accepted.new_tensor([entry.candidate not in fixed for entry in self.pool])
        budget = min(_MAX_RANK, len(self.target) // 3)
        while True:
            strength, passes, residual, rank = self._test(accepted)
            if (failing := accepted & loose & ~passes).any():
                accepted[top_with_ties(failing / (1 + strength), 1)] = False
                continue
            # Each test costs more than the last, so the steps grow. A term that others make needless is dropped again.
            step = 1 + int(accepted.sum()) // 3 if self.stage.sure else len(self.pool)
            step = max(min(step, (budget - rank) // MAX_WIDTH), 1)
            best = top_with_ties((~closed & passes & (self.widths <= budget - rank)) * (1 + strength), step)
            if len(best) == 0 or self.widths[accepted].sum() + self.widths[best].sum() > _MAX_COLUMNS:
                return [self.pool[i] for i in accepted.nonzero()[:, 0].tolist()], residual
            accepted[best] = closed[best] = True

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
        blocks = (contrast @ total)[self.index] @ contrast[self.index].mT  # each term's own covariance
        blocks.diagonal(dim1=1, dim2=2).add_(1e-9 * (contrast.square() @ total.diagonal())[self.index])
        statistic, single = contrast @ self.products, self.widths == 1
        blocks[single, 0, 0] += self._uneven_noise(contrast[self.index[single, 0]], residual, variance)

        blocks = torch.where(self.used[:, :, None] & self.used[:, None, :], blocks, torch.diag_embed(~self.used))
        values = statistic[self.index] * self.used
        chi_square = (values * torch.linalg.solve_ex(blocks, values).result).sum(1).nan_to_num(0).clamp(min=0)
        degrees = self.widths.double()
        passes = torch.special.gammaincc(degrees / 2, chi_square / 2) * self.rivals < _LEVEL
        strength = (one_degree(chi_square, degrees) - 2 * self.rivals.log()).clamp(min=0) + 1e-3 * chi_square
        return strength, passes, residual, rank

    def _uneven_noise(self, contrast: Tensor, residual: Tensor, variance: Tensor) -> Tensor:
        """Return the variance that a product gains because the residual is large where the product is.

        Without it, a feature whose effect is not fully captured seems to interact with null features. A product that
        rests on a few rows fits them whatever they hold, so their noise is taken to be the worst seen elsewhere.
        """
        columns = contrast @ self.columns
        norms = torch.linalg.vector_norm(columns, dim=1).square().clamp(min=1e-300)
        left = torch.addcmul(residual, columns, (columns @ residual / norms)[:, None], value=-1).square_()
        squares = columns.square_()
        outlying = (left.amax(1) - 2 * math.log(len(residual)) * left.mean(1)).clamp(min=0)
        seen = (left.mul_(squares).sum(1) - variance * norms).clamp(min=0)
        return seen + outlying * squares.square_().sum(1) / norms
