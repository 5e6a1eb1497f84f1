"""Choosing the terms that f needs, by forward selection and pruning on top of the linear ridge fit.

The ridge fit says that the mean m of f has covariance s² (I + XXᵀ/κ). Everything here is whitened by that
matrix, so that adding a term is ordinary least squares and X is not factorised again.

The first stage takes the terms that the posterior is sure of. The second adds faint ones, which the mean of f shows
clearly although the posterior doubts them. Left in the residual, they would leak into the effects of null features.
"""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from rate_torch.core.adaptive.candidates import SEARCHED, Candidate, Candidates, leading_features
from rate_torch.core.adaptive.ridge import best_ridge, redundancy
from rate_torch.core.adaptive.selection import Entry, Stage, Stepwise
from rate_torch.core.terms import Term
from rate_torch.linalg.basis import Factorisation

_STAGES = (Stage(sure=True, doubt=1.0, max_rounds=8), Stage(sure=False, doubt=0.03, max_rounds=2))

#: Among more features, a few faint products stand in for many others and take their credit, so none is added.
_FAINT_FEATURES = 256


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
        if len(self.features) == 0 or not mean.any():
            return []
        whitening = _Whitening(self.linear, mean, factor)
        target = whitening(mean[None])[0]
        residual = whitening(target[None])[0]
        if len(self.features) > SEARCHED:
            candidates = Candidates(self.design, leading_features(self.design, residual))
        else:
            candidates = self._all_candidates

        accepted: list[Entry] = []
        seen: set[Candidate] = set()  # all that were ever accepted
        sure: set[Candidate] = set()
        proposed = None
        for stage in _STAGES if len(self.features) <= _FAINT_FEATURES else _STAGES[:1]:
            for _ in range(stage.max_rounds):
                if proposed is None:
                    proposed = whitening.entries(candidates.propose(residual, seen | whitening.empty))
                if not proposed:
                    break
                selection = Stepwise(accepted + proposed, target, len(self.features), stage)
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
        kappa, _ = best_ridge(d, linear.coordinates(mean[None])[0], float(mean @ mean), len(mean))
        self.removed = 1 - (kappa / (d.square() + kappa)).sqrt()
        self.tried: dict[Candidate, Entry] = {}

    def __call__(self, values: Tensor) -> Tensor:
        return values - self.linear.values(self.linear.coordinates(values) * self.removed)

    @property
    def empty(self) -> set[Candidate]:
        """The candidates that turned out to have no columns."""
        return {candidate for candidate, entry in self.tried.items() if entry.term.width == 0}

    def entries(self, candidates: list[Candidate]) -> list[Entry]:
        """Return those of the candidates that have columns."""
        if new := [candidate for candidate in candidates if candidate not in self.tried]:
            terms, columns = zip(*map(self._fit, new), strict=True)
            whitened, widths = self(torch.cat(columns)), [term.width for term in terms]
            noise = self(whitened) @ self.factor.T
            self.tried |= zip(new, map(Entry, new, terms, whitened.split(widths), noise.split(widths)), strict=True)
        return [self.tried[candidate] for candidate in candidates if self.tried[candidate].term.width]

    def _fit(self, candidate: Candidate) -> tuple[Term, Tensor]:
        x = self.linear.design.columns(torch.tensor(candidate.factors, device=self.factor.device))
        term = Term.fit(candidate.factors, x, tamed=candidate.tamed)
        return term, term(x).T
