"""Finding the few columns among thousands that a network should be given."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rate_torch._base.arrays import Array, as_rows
from rate_torch.core.sample import evenly
from rate_torch.inputs.coded import CodedColumns
from rate_torch.inputs.conditional import ConditionalMean, leading_components
from rate_torch.inputs.features import Features
from rate_torch.linalg.association import Bins, chi2_as_z, line_scores, mid_ranks, noise_level, product_scores
from rate_torch.linalg.blocks import concatenated, leading_eigen
from rate_torch.linalg.design import require_variation, standardised
from rate_torch.linalg.source import require_finite_rows
from rate_torch.linalg.tolerances import precision
from rate_torch.models.inputs import targets

_BINS = 8

#: The most columns that are kept for standing out from noise, and the number that are kept beyond those.
_MOST_CLEAR, _RUNNERS_UP = 256, 12

#: The products of all pairs are scored if that takes at most this many multiplications. Otherwise the best columns are
#: paired with all.
_PAIR_WORK = 2**33

#: Triples are scored in a table of at most so many columns, among those with up to three values, as genotypes have.
_TRIPLE_COLUMNS = 40

#: So many columns are fitted for their strong effects, and so many of those are tried with each column as a switch.
_FITTED, _SWITCHED = 128, 8

#: A column is kept if the clear ones explain this share of its variance.
_RELATED = 0.5

#: The ranks to work on at once, which stay in the cache.
_BLOCK = 2**19

#: The most rows to screen on.
_MOST_ROWS = 8192


@dataclass(frozen=True)
class Screened:
    """Column positions, best first. The first ``n_clear`` stand out from noise."""

    columns: Tensor
    n_clear: int


def screen(X: Array, y: Array, *, classes: bool = False) -> list[int]:
    """Return the positions of the columns that y may depend on, best first, for ``BayesianMLP(columns=…)``.

    With hundreds of columns, a network fits the noise before it finds a ring or a product. This looks for straight,
    curved and pairwise effects of all columns, and for triples among a few genotypes. It keeps the columns that stand
    out from noise, up to 256, any that those mostly explain, and the next twelve.
    It uses y, so give it the training rows only.

    Args:
        X: Shape (n, p).
        y: Shape (n,).
        classes: Whether y holds the numbers of more than two classes.

    >>> X = torch.rand(800, 1000, generator=torch.Generator().manual_seed(0))
    >>> sorted(screen(X, (X[:, 7] > 0.5) ^ (X[:, 900] > 0.5))[:2])
    [7, 900]
    """
    rows = as_rows(X).flatten(1)
    require_finite_rows(rows)
    return (
        ColumnScreen(rows, targets(y, len(rows), rows.device, several=False)[:, 0], classes)
        .of_rows(None)
        .columns.tolist()
    )


class ColumnScreen:
    """Ranks the columns once, a byte to a value, and screens on any subset of the rows."""

    def __init__(self, X: Tensor, y: Tensor, classes: bool) -> None:
        self.X = X
        self.held = evenly(len(X), _MOST_ROWS).to(X.device)
        self.blocks = torch.arange(X.shape[1], device=X.device).split(max(_BLOCK // len(self.held), 16))
        ranks = ((mid_ranks(X[self.held[:, None], block]) * 255).round().byte().T for block in self.blocks)
        self.ranks = concatenated(ranks, X.shape[1])
        # The ranks of a numeric y, so that its outliers make no discoveries.
        self.y = functional.one_hot(y[self.held].long()).float() if classes else mid_ranks(y[self.held, None])

    def of_rows(self, is_used: Tensor | None) -> Screened:
        rows = torch.arange(len(self.y)) if is_used is None else is_used[self.held].nonzero()[:, 0]
        ranks = self.ranks.index_select(1, rows.to(self.ranks.device))
        return _Margins(self.X, self.held[rows], ranks, self.blocks).screened(standardised(self.y[rows]))


@dataclass(frozen=True)
class _Margins:
    """A column's margin is how far its best z stands above the level that noise reaches among so many candidates.

    ``ranks`` has a row for each column of X, with its ranks at ``rows``.
    """

    X: Tensor
    rows: Tensor
    ranks: Tensor
    blocks: Sequence[Tensor]

    def screened(self, y: Tensor) -> Screened:
        margins = self._single_margins(y)
        used, products, residuals = self._strong_effects(y, margins)
        margins = margins.maximum(self._single_margins(standardised(residuals)))
        margins[used] = margins[used].clamp(min=0)
        for residual in leading_components(residuals):
            margins = margins.maximum(self._pair_margins(residual, margins))
            margins = margins.maximum(self._switch_margins(residual, margins, products))
            margins = margins.maximum(self._subgroup_margins(residual, margins))
            if len(margins) <= _TRIPLE_COLUMNS:
                margins = margins.maximum(_triple_margins(self._ranks(torch.arange(len(margins))), residual))
        n_clear = min(int((margins >= 0).sum()), _MOST_CLEAR)
        order = margins.argsort(descending=True, stable=True)
        relatives = self._relatives(order[:n_clear])
        rest = order[n_clear:][~torch.isin(order[n_clear:], relatives)]
        return Screened(torch.cat([order[:n_clear], relatives, rest[:_RUNNERS_UP]]), n_clear + len(relatives))

    def _ranks(self, columns: Tensor) -> Tensor:
        return self.ranks[columns].float().div_(256).T

    def _lines(self, columns: Tensor) -> Tensor:
        return standardised(self._ranks(columns))

    def _single_margins(self, targets: Tensor) -> Tensor:
        best = []
        for block in self.blocks:
            ranks = self._ranks(block)
            bins = Bins(ranks, _BINS)
            scores = [bins.scores(target)[None] for target in targets.T]
            lines = standardised(ranks)
            scores += [line_scores(form, targets.T) for form in (lines, standardised(lines.square()))]
            best.append(torch.cat(scores).amax(0))
        return torch.cat(best) - noise_level(len(self.ranks))

    def _strong_effects(self, y: Tensor, margins: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Fit the best columns. Return those that it uses, its pairs, and the residuals, in which weak effects show."""
        best = margins.topk(min(_FITTED, len(margins))).indices
        X = self.X[self.rows[:, None], best]
        varies = X.amax(0) > X.amin(0)
        require_variation(varies)
        best = best[varies]
        coded = CodedColumns.of(X[:, varies], Features(best.shape, None))
        regression = ConditionalMean(coded, torch.arange(len(X), device=X.device))
        used, products, residuals = regression.strong_effects(y, noise_level(len(margins)) / noise_level(len(best)))
        return best[used], best[torch.tensor(products, dtype=torch.long).reshape(-1, 2)], residuals

    def _pair_margins(self, target: Tensor, margins: Tensor) -> Tensor:
        """A product with a clear column is one of fewer, and so a lower level to pass."""
        p = len(margins)
        first = margins.argsort(descending=True)[: max(_PAIR_WORK // (p * len(target)), 16)]
        weighted = self._lines(first) * target[:, None]
        is_clear = margins >= 0
        levels = torch.where(is_clear, noise_level(p * int(is_clear.sum())), noise_level(p * p // 2))
        best = torch.full_like(margins, -torch.inf)
        for block in self.blocks:
            lines = self._lines(block)
            sums = (weighted.T @ lines).abs_().masked_fill_(first[:, None] == block, 0)
            # Only each column's best partner gets a variance from the rows, which correlated and rare columns need.
            sums, partners = (sums / len(target) ** 0.5 - levels[first, None]).max(0)
            terms = weighted[:, partners] * lines
            scores = terms.sum(0).abs() / terms.square().sum(0).clamp(min=1).sqrt() - levels[first[partners]]
            scores = scores.minimum(sums)
            best[block] = best[block].maximum(scores)
            best.scatter_reduce_(0, first[partners], scores, "amax")
        return best

    def _switch_margins(self, target: Tensor, margins: Tensor, products: Tensor) -> Tensor:
        """Score each column for changing the strong effects all at once, as a switch between two regimes does."""
        top = margins.topk(min(_SWITCHED, len(margins)))
        lines = self._lines(top.indices[top.values >= 0])
        pairs = self._lines(products[:_SWITCHED, 0]) * self._lines(products[:_SWITCHED, 1])
        effects = torch.cat([lines, lines.square(), pairs], 1)
        if not effects.shape[1]:
            return margins
        effects = _whitened(effects)
        chi2 = torch.cat([product_scores(effects, self._lines(block), target).square().sum(0) for block in self.blocks])
        return chi2_as_z(chi2, chi2.new_tensor(effects.shape[1])) - noise_level(len(margins))

    def _subgroup_margins(self, target: Tensor, margins: Tensor) -> Tensor:
        """Score each column's line and bend in the upper and in the lower half of each strong column."""
        top = margins.topk(min(2 * _SWITCHED, len(margins)))
        is_upper = self._lines(top.indices[top.values >= 0]) > 0
        halves = torch.cat([is_upper, ~is_upper], 1).float()
        if not halves.shape[1]:
            return margins
        best = []
        for block in self.blocks:
            lines = self._lines(block)
            scores = [product_scores(halves, form, target) for form in (lines, standardised(lines.square()))]
            best.append(torch.cat(scores).amax(0))
        return torch.cat(best) - noise_level(halves.shape[1] * len(margins))

    def _relatives(self, clear: Tensor) -> Tensor:
        """Return the other columns that the clear ones mostly explain. Any of them may be the true cause."""
        if not 0 < len(clear) < len(self.rows) / 8:
            return clear[:0]
        basis = _whitened(self._lines(clear))
        shares = torch.cat([(basis.T @ self._lines(block) / len(basis)).square().sum(0) for block in self.blocks])
        top = shares.index_fill_(0, clear, 0).topk(min(_RUNNERS_UP, len(shares)))
        return top.indices[top.values > _RELATED]


def _whitened(values: Tensor) -> Tensor:
    values = standardised(values)
    variances, axes = leading_eigen(values.T @ values / len(values), relative=precision(torch.float32) ** 0.5)
    return values @ (axes / variances.sqrt())


def _triple_margins(ranks: Tensor, target: Tensor) -> Tensor:
    """Score the analysis of variance over each three columns' table, beyond their own effects and pairs."""
    p = ranks.shape[1]
    best = ranks.new_full((p,), -torch.inf)
    low, high = ranks.aminmax(dim=0)
    inner = (ranks > low) & (ranks < high)
    few = (ranks.where(inner, 1).amin(0) >= ranks.where(inner, 0).amax(0)).nonzero()[:, 0]
    if len(few) < 3:
        return best
    line = standardised(ranks[:, few])
    bend = inner[:, few].float()
    contrasts = torch.stack([line, standardised(bend - line * (line * bend).mean(0))], 2)
    products = (contrasts[:, :, None, :, None] * contrasts[:, None, :, None, :]).flatten(1)
    z = product_scores(products, contrasts.flatten(1), target).reshape(len(few), len(few), 4, len(few), 2)
    triples = torch.combinations(torch.arange(len(few), device=z.device), 3)
    counts = (contrasts != 0).any(0).sum(1)
    scores = chi2_as_z(z.square().sum((2, 4))[*triples.T], counts[triples].prod(1).clamp(min=1))
    margins = (scores - noise_level(len(triples))).repeat_interleave(3)
    return best.scatter_reduce_(0, few[triples].flatten(), margins, "amax")
