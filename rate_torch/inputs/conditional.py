"""Regressing a known function of the rows on all features outside a set, by forward selection and ridge."""

import itertools
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from rate_torch.core.sample import evenly
from rate_torch.inputs.coded import CodedColumns
from rate_torch.linalg.association import Bins, line_scores, noise_level, product_scores
from rate_torch.linalg.design import standardised
from rate_torch.linalg.splines import hats
from rate_torch.linalg.tolerances import DEPENDENCE, TINY

_ROUNDS = 4

#: The most terms of each kind that a round adds.
_LINES, _CURVES, _PRODUCTS = 32, 6, 16

#: Products are looked for among so many columns.
_FACTORS = 128

#: A Gaussian kernel with so many centres, on so many leading columns, takes what the terms have left.
_CENTRES, _KERNEL_COLUMNS = 64, 5

#: The ridge penalties to choose from, per row.
_PENALTIES = torch.logspace(-5, 1, 13, dtype=torch.float64)

#: Of several targets, terms are chosen for the leading principal components.
_COMPONENTS = 2


@dataclass(frozen=True)
class _Ridge:
    """Ridge regression on standardised terms, with the penalty of the least generalised cross-validation error.

    A design has a row for each term.
    """

    centred: Tensor
    mean: Tensor
    weights: Tensor
    whitening: Tensor
    degrees_of_freedom: float
    error: float

    @classmethod
    def of(cls, design: Tensor, targets: Tensor) -> "_Ridge":
        n = len(targets)
        mean = design.mean(1, keepdim=True)
        centred = design - mean
        gram = (centred @ centred.T).double()
        variances = gram.diagonal() / n
        scale = torch.where(variances > DEPENDENCE, variances.rsqrt(), 0)[:, None]
        squares, axes = torch.linalg.eigh(scale * gram * scale.T)
        squares = squares.clamp(min=0)
        axes = scale * axes
        loadings = axes.T @ (centred @ targets).double()
        inverses = 1 / (squares + n * _PENALTIES.to(squares)[:, None])
        explained = (inverses * (2 - squares * inverses)) @ loadings.square().sum(1)
        df = 1 + inverses @ squares
        errors = (targets.square().sum() - explained).clamp(min=0) / (1 - df / n).clamp(min=1 / n).square()
        best = errors.argmin()
        weights = (axes @ (inverses[best, :, None] * loadings)).float()
        return cls(centred, mean, weights, (axes * inverses[best].sqrt()).float(), float(df[best]), float(errors[best]))

    def fitted(self) -> Tensor:
        return self.centred.T @ self.weights

    def left_out(self, targets: Tensor) -> Tensor:
        """Return each row's prediction by a fit to the other rows."""
        leverage = (self.whitening.T @ self.centred).square_().sum(0) + 1 / len(targets)
        return targets - (targets - self.fitted()) / (1 - leverage[:, None]).clamp(min=0.01)

    def predict(self, design: Tensor) -> Tensor:
        return (design - self.mean).T @ self.weights


@dataclass
class _Terms:
    """Columns by their numbers: straight lines, piecewise linear curves, products, and those of the kernel."""

    lines: list[int] = field(default_factory=list)
    curves: list[int] = field(default_factory=list)
    products: list[tuple[int, int]] = field(default_factory=list)
    kernel: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines) + len(self.curves) + len(self.products)


@dataclass(frozen=True)
class _Search:
    """The columns that may not be used, and the factor by which a z may be inflated."""

    excluded: Tensor
    inflation: float


class ConditionalMean:
    """Fits on the rows ``fitted``, and predicts each row without its own value."""

    def __init__(self, columns: CodedColumns, fitted: Tensor) -> None:
        self.columns = columns
        self.fitted = fitted
        # Each column is contiguous, because terms are gathered by column.
        self.values = columns.values[fitted].T.contiguous().T
        self.ranks = columns.ranks[fitted].T.contiguous().T
        self.n_bins = min(max(int(len(fitted) ** 0.5) // 4, 4), 16)
        self.bins = Bins(self.ranks, self.n_bins)

    def __call__(self, targets: Tensor, excluded: Tensor, n_rows: int, design_effect: float) -> tuple[Tensor, float]:
        """Return the predictions at the first rows, and the degrees of freedom per fitted row.

        ``targets`` has shape (fitted rows, targets), and ``excluded`` marks the columns that may not be used.
        Repeated measurements make ``design_effect`` rows worth one.
        """
        mean = targets.mean(0)
        scale = (targets - mean).square().mean().sqrt().clamp(min=TINY)
        centred = ((targets - mean) / scale).float()
        terms, ridge = self._select(centred, _Search(excluded, design_effect**0.5))
        if ridge is None:
            return mean.expand(n_rows, -1), 0.0
        values, ranks = self.columns.values, self.columns.ranks
        predictions = centred.new_empty(len(values), centred.shape[1])
        predictions[self.fitted] = ridge.left_out(centred)
        first = torch.arange(n_rows, device=targets.device)
        others = first[~torch.isin(first, self.fitted)]
        for rows in others.split(len(self.fitted)) if len(others) else ():
            predictions[rows] = ridge.predict(self._design(terms, values[rows], ranks[rows]))
        predictions = predictions[:n_rows].clamp(centred.amin(0), centred.amax(0))
        return predictions * scale + mean, ridge.degrees_of_freedom / len(self.fitted)

    def strong_effects(self, targets: Tensor, inflation: float) -> tuple[list[int], list[tuple[int, int]], Tensor]:
        """Fit standardised targets on all columns. Return those that are used, the products, and the residuals."""
        terms, ridge = self._select(targets, _Search(torch.zeros_like(self.values[0], dtype=torch.bool), inflation))
        used = {*terms.lines, *terms.curves, *itertools.chain(*terms.products)}
        return sorted(used), terms.products, targets if ridge is None else targets - ridge.fitted()

    def _select(self, targets: Tensor, search: _Search) -> tuple[_Terms, _Ridge | None]:
        terms = _Terms()
        ridge = None
        relevance = targets.new_zeros(len(search.excluded))
        for step in range(_ROUNDS):
            size = len(terms)
            for residual in leading_components(targets if ridge is None else targets - ridge.fitted()):
                relevance = relevance.maximum(self._add_lines(terms, residual, search))
                if step or not terms:  # lines get a round to themselves, or each would bring a needless curve
                    relevance = relevance.maximum(self._add_curves(terms, residual, search))
                    relevance = relevance.maximum(self._add_products(terms, residual, search, relevance))
            if len(terms) == size:
                break
            ridge = _Ridge.of(self._design(terms, self.values, self.ranks), targets)
        leading = _best(relevance, _KERNEL_COLUMNS, noise_level(len(relevance)))
        if ridge is not None and (terms.products or len(terms.curves) > 1):
            with_kernel = replace(terms, kernel=leading)
            flexible = _Ridge.of(self._design(with_kernel, self.values, self.ranks), targets)
            if flexible.error < ridge.error:
                return with_kernel, flexible
        return terms, ridge

    # Each of the next three adds the terms that stand out from noise, and returns a score for each column.

    def _add_lines(self, terms: _Terms, residual: Tensor, search: _Search) -> Tensor:
        scores = line_scores(self.values, residual).masked_fill_(search.excluded, 0) / search.inflation
        terms.lines = sorted({*terms.lines, *_best(scores, _LINES, noise_level(len(scores)))})
        return scores

    def _add_curves(self, terms: _Terms, residual: Tensor, search: _Search) -> Tensor:
        scores = self.bins.scores(residual / search.inflation).masked_fill_(search.excluded, 0)
        terms.curves = sorted({*terms.curves, *_best(scores, _CURVES, noise_level(len(scores)))})
        return scores

    def _add_products(self, terms: _Terms, residual: Tensor, search: _Search, relevance: Tensor) -> Tensor:
        factors = (~search.excluded).nonzero()[:, 0]
        if len(factors) > _FACTORS:  # the factors of a product show in the size of the residuals
            spreads = self.bins.scores(standardised(residual.abs()))
            factors = factors[relevance.maximum(spreads)[factors].topk(_FACTORS).indices]
        values = self.values[:, factors]
        products = product_scores(values, values, residual).triu_(1).flatten() / search.inflation
        scores = torch.zeros_like(relevance)
        for k in reversed(_best(products, _PRODUCTS, noise_level(len(products) // 2))):
            first, second = sorted(factors[list(divmod(k, len(factors)))].tolist())
            terms.products = sorted({*terms.products, (first, second)})
            scores[[first, second]] = products[k]
        return scores

    def _design(self, terms: _Terms, values: Tensor, ranks: Tensor) -> Tensor:
        first, second = (values.T[[pair[side] for pair in terms.products]] for side in (0, 1))
        parts = [
            values.T[sorted({*terms.lines, *terms.curves})],
            values.T[terms.curves].square(),
            hats(ranks.T[terms.curves], self.n_bins).mT.flatten(0, 1),
            first * second,
        ]
        if terms.kernel:
            centres = self.ranks[evenly(len(self.ranks), min(_CENTRES, len(self.ranks) // 8 + 1))]
            squares = torch.cdist(centres[:, terms.kernel], ranks[:, terms.kernel]).square_()
            parts.append(squares.mul_(-12 / len(terms.kernel)).exp_())  # 1/12 is the variance of a rank
        return torch.cat(parts)


def _best(scores: Tensor, count: int, level: float) -> list[int]:
    top = scores.topk(min(count, len(scores)))
    return top.indices[top.values > level].tolist()


def leading_components(residuals: Tensor) -> Tensor:
    """Return standardised principal components, one in each row."""
    _, axes = torch.linalg.eigh(residuals.T @ residuals)
    return standardised(residuals @ axes[:, -_COMPONENTS:]).T
