"""Many rows: choose the terms on a sample, then add up what the projection needs in one pass over all rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rate_torch.core.basis import Basis, bordered, tall_basis
from rate_torch.core.design import Scaling, require_variation, varying
from rate_torch.core.inputs import precision, require_finite_rows
from rate_torch.core.linalg import Gram, block_length, gram_of
from rate_torch.core.memory import require_memory
from rate_torch.core.moments import Moments
from rate_torch.core.pipeline import Fit, Method, check_output, factorise, fit_outputs, prepare
from rate_torch.core.projection import Output
from rate_torch.core.search import TermSearch
from rate_torch.core.source import Matrix
from rate_torch.core.terms import Term, term_columns


def sample_size(n_columns: int, values_per_row: int) -> int:
    """Return how many rows are held at once. With no more rows than this, nothing is streamed."""
    return max(min(10_000, 2**24 // values_per_row), 2_000, 2 * n_columns)


def sample_index(positions: Tensor, size: int) -> Tensor:
    """Choose ``size`` of the row numbers, spread evenly. Choosing within parts first gives the same choice."""
    keys = positions * 0x61C8864680B583EB  # wraps round: a multiple of the golden ratio, modulo 1
    return keys.topk(size, largest=False).indices.sort().values


def require_room(n_rows: int, n_columns: int, n_outputs: int, n_factors: int, device: torch.device) -> None:
    """Refuse a problem whose matrices cannot fit."""
    held = min(n_rows, sample_size(n_columns, n_outputs * n_factors))
    side = min(n_rows, n_columns)
    require_memory(
        8 * (7 * side**2 + (n_outputs + 2) * n_factors * (held + side)),
        device,
        f"Ranking {n_columns:,} features on {n_rows:,} rows, with {n_outputs:,} output(s) and {n_factors:,} draws,",
        "Use fewer rows, features, draws or outputs.",
    )


def fit_moments(moments: Moments, X: Matrix, method: Method, rank: int | None) -> Iterator[Fit]:
    """Project moments that are all in memory, with the same result as streaming them would give."""
    n_outputs, n_factors, _ = moments.factor.shape
    require_room(len(X), X.shape[1], n_outputs, n_factors, X.device)
    size = sample_size(X.shape[1], n_outputs * n_factors)
    if len(X) <= size or not isinstance(X, Tensor):
        return fit_outputs(moments, X, method, rank)
    require_finite_rows(X)
    sample = sample_index(torch.arange(len(X), device=X.device), size)
    sums = RowSums(Plan.of(moments.at(sample), X[sample], method, rank))
    step = block_length(max(X.shape[1], n_outputs * n_factors))
    for start in range(0, len(X), step):
        sums.add(X[start : start + step], moments.at(slice(start, start + step)))
    return sums.fits()


@dataclass(frozen=True)
class Plan:
    """What a sample of the rows decides: the terms of each output, and offsets that keep the sums accurate."""

    method: Method
    rank: int | None
    scaling: Scaling
    terms: Sequence[Sequence[Term]]
    offsets: Tensor
    n_draws: int | None
    precision: float

    @classmethod
    def of(cls, moments: Moments, X: Tensor, method: Method, rank: int | None) -> "Plan":
        outputs = range(len(moments.mean))
        terms: list[list[Term]] = [[] for _ in outputs]
        scaling = Scaling.of(X, standardise=method == "adaptive")
        if method == "adaptive" and scaling.varies.any():
            search = TermSearch(factorise(X, method, rank))
            terms = [search.run(*prepare(moments, c, method)[:2]) for c in outputs]
        # A column that is constant in the sample may vary elsewhere.
        scaling = replace(scaling, scale=torch.where(scaling.varies, scaling.scale, 1))
        return cls(method, rank, scaling, terms, _stacked(moments).mean(2), moments.n_draws, moments.precision)


def _stacked(moments: Moments) -> Tensor:
    return torch.cat([moments.mean[:, None], moments.factor], 1)


class RowSums:
    """Sums over rows of the products among the columns [1, X, terms] and the values [mean, factor] of f."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        (n_outputs, depth), width = plan.offsets.shape, len(plan.scaling.scale) + 1
        zeros = plan.offsets.new_zeros
        added = [sum(term.width for term in terms) for terms in plan.terms]
        self.gram = Gram(width, plan.offsets.device)
        self.cross, self.squares = zeros(n_outputs * depth, width), zeros(n_outputs, depth)
        self.borders = [zeros(k, width + k) for k in added]
        self.term_cross = [zeros(depth, k) for k in added]
        self.extremes: Tensor | None = None

    def add(self, X: Tensor, moments: Moments) -> None:
        plan = self.plan
        self._widen(torch.stack([X.amin(0), X.amax(0)]))
        columns = torch.nn.functional.pad(plan.scaling.apply(X), (1, 0), value=1)
        values = _stacked(moments).sub_(plan.offsets[:, :, None])
        self.gram.add(columns.T)
        self.cross.addmm_(values.flatten(0, 1), columns)
        self.squares += torch.linalg.vector_norm(values, dim=2).square()
        for c, terms in enumerate(plan.terms):
            if terms:
                added = term_columns(terms, X, plan.scaling)
                self.borders[c] += torch.cat([added.T @ columns, added.T @ added], 1)
                self.term_cross[c].addmm_(values[c], added)

    def merge(self, other: "RowSums") -> None:
        """Add the sums over other rows, made under the same plan."""
        for mine, theirs in zip(self._totals(), other._totals(), strict=True):
            mine += theirs
        if other.extremes is not None:
            self._widen(other.extremes)

    def _totals(self) -> list[Tensor]:
        return [self.gram.lower, self.cross, self.squares, *self.borders, *self.term_cross]

    def _widen(self, extremes: Tensor) -> None:
        both = extremes if self.extremes is None else torch.cat([self.extremes, extremes])
        self.extremes = torch.stack([both.amin(0), both.amax(0)])

    def fits(self) -> Iterator[Fit]:
        """Finish the centring and scaling that the sample could only estimate, and project each output."""
        assert self.extremes is not None
        plan, varies = self.plan, varying(*self.extremes)
        require_variation(varies)
        shared, linear = self.gram.matrix(), None
        n, p = int(shared[0, 0]), len(varies)
        means = shared[0, 1:] / n
        sd = (shared.diagonal()[1:] / n - means.square()).clamp(min=0).sqrt() / plan.scaling.scale
        mean = plan.scaling.shift + means / plan.scaling.scale
        scaling = Scaling.from_summary(mean, sd, varies, standardise=plan.method == "adaptive")
        for c, cross in enumerate(self.cross.split(plan.offsets.shape[1])):
            gram, cross = bordered(shared, self.borders[c]), torch.cat([cross, self.term_cross[c]], 1)
            totals, gram, averages = gram[0, 1:], gram[1:, 1:], cross[:, 0] / n
            cross = cross[:, 1:] - averages[:, None] * totals
            centred = (self.squares[c] / n - averages.square()).clamp(min=0)
            averages = averages + plan.offsets[c]
            squares = centred + averages.square()
            rounding = check_output(
                (c, len(plan.terms)),
                squares=(float(squares[0]), float(squares[1:].sum())),
                centred=(float(centred[0]), float(centred[1:].sum())),
                precision=plan.precision,
                method=plan.method,
            )
            if plan.method == "paper":
                cross = cross + averages[:, None] * totals
            else:
                gram = gram - totals[:, None] * totals / n
                scale = torch.ones_like(totals)
                scale[:p] = scaling.scale / plan.scaling.scale
                gram, cross, totals, averages = (gram * scale * scale[:, None], cross * scale, 0 * totals, 0 * averages)
            if plan.terms[c]:
                basis = self._basis(gram, p)
            else:
                basis = linear = linear or self._basis(gram, p)
            values = cross @ basis.left
            output = Output(
                mean=values[0],
                covariance=gram_of(values[1:].T),
                ones=totals @ basis.left,
                spread=n * float(centred[0]),
                total=n * float(averages[0]),
                rounding=rounding,
                n_rows=n,
                n_draws=plan.n_draws,
            )
            yield Fit.of(plan.method, scaling, basis, plan.terms[c], output)

    def _basis(self, gram: Tensor, p: int) -> Basis:
        assert self.extremes is not None
        rank = self.plan.rank
        return tall_basis(gram, precision(self.extremes)).truncated(rank and rank + len(gram) - p)
