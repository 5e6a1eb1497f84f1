"""Tests of departures from additivity, which are dominance and interactions.

Their usual test is fooled by a skewed scale, on which additive effects multiply, and by noise that varies with the
genotype. So each term is tested on the trait and on its normal scores, each with the model's standard error and with
White's, and the largest of the four p-values counts.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rate_torch.linalg.association import mid_ranks
from rate_torch.linalg.blocks import block_length
from rate_torch.models.genetics.association import Association
from rate_torch.models.genetics.null import SPANNED, Tests, Whitened, normal_scores

#: Maps candidates, one in each row, to columns of shape (k, candidates, n). The last of the k is the term to test, and
#: the others are the effects that it contains.
Terms = Callable[[Tensor], Tensor]

#: A candidate gets the exact test if its screen reaches this share of the z that it needs, and is among so many best.
_PROMISING, _EXACT_TESTS = 0.7, 1024

#: The most departures of one kind to report.
MOST_FOUND = 100


@dataclass(frozen=True)
class Departures:
    """The trait's model on its own scale and on that of ranks, given the loci.

    ``residual`` is what the second leaves of each sample: Py, whose products with a term are its score.
    """

    own: Whitened
    ranked: Whitened
    residual: Tensor

    @classmethod
    def of(cls, association: Association, leads: Tensor) -> "Departures":
        null = association.given(leads)
        scores = association.y.clone()
        scores[null.known] = torch.special.ndtri(mid_ranks(scores[null.known, None])[:, 0].double())
        ranked = association.given(leads, scores).whitened()
        solved = ranked.factor.solve(torch.cat([ranked.null.fixed, ranked.null.y[:, None]], 1))
        normal = (ranked.null.fixed.T @ solved).double()
        coefficients = torch.linalg.solve(normal[:, :-1], normal[:, -1]).to(solved)
        residual = solved[:, -1] - solved[:, :-1] @ coefficients
        return cls(null.whitened(), ranked, residual / residual.std())

    def given(self, columns: Tensor) -> "Departures":
        return Departures(self.own.given(columns), self.ranked.given(columns), self.residual)

    def test(self, terms: Tensor, enough: float = 0.0) -> Tests:
        """Return the tests with the effects on the trait's own scale. A score below ``enough`` may be too high."""
        tests = _robust_test(self.own, terms)
        further = tests.scores >= enough
        if further.any():
            tests.scores[further] = tests.scores[further].minimum(_robust_test(self.ranked, terms[:, further]).scores)
        return tests

    def independent(
        self, candidates: Tensor, z: Tensor, needed: Tensor, terms: Terms, is_valid: Callable[[Tensor], bool]
    ) -> Iterator[tuple[Tensor, Tests]]:
        """Yield the candidate that passes best, then the best given that one, and so on.

        ``z`` is each candidate's screen, and ``needed`` the −log₁₀ p that it must pass.
        """
        promise = z / -torch.special.ndtri(10**-needed / 2)
        order = promise.argsort(descending=True, stable=True)[:_EXACT_TESTS]
        left = order[promise[order] > _PROMISING]
        model = self
        for _ in range(MOST_FOUND):
            if not len(left):
                return
            batches = left.split(block_length(len(self.residual)) // 4)
            enough = float(needed.min())
            tests = torch.cat([torch.stack(model.test(terms(candidates[b]), enough)) for b in batches], 1).cpu()
            margins, order = (tests[0] - needed[left]).sort(descending=True, stable=True)
            passing = order[margins > 0].tolist()
            place = next((i for i, j in enumerate(passing) if is_valid(candidates[left[j]])), None)
            if place is None:
                return
            best = candidates[left[passing[place]]]
            yield best, Tests(*tests[:, passing[place]])
            model = model.given(terms(best[None])[:, 0].T)
            left = left[passing[place + 1 :]]


def _robust_test(model: Whitened, terms: Tensor) -> Tests:
    columns = model.columns(terms.flatten(0, 1).T).T.unflatten(0, terms.shape[:2]).contiguous()
    norms = torch.linalg.vector_norm(columns, dim=2)
    y = model.y.repeat(terms.shape[1], 1)
    for k, column in enumerate(columns):  # Gram and Schmidt, for all candidates at once
        norm = torch.linalg.vector_norm(column, dim=1)
        column *= (norm > SPANNED * norms[k])[:, None]
        if k + 1 < len(columns):
            axis = functional.normalize(column)
            for later in (*columns[k + 1 :], y):
                later.addcmul_(axis, torch.linalg.vecdot(axis, later)[:, None], value=-1)
    x = columns[-1]
    squares, total = (torch.linalg.vector_norm(values, dim=1).double().square() for values in (x, y))
    parts = x * y
    products = parts.sum(1).double()
    tests = model.from_sums(products, squares, total, model.degrees - len(columns) + 1)
    robust = normal_scores((products / torch.linalg.vector_norm(parts, dim=1)).nan_to_num(0))
    return tests._replace(scores=tests.scores.minimum(robust).nan_to_num(0))
