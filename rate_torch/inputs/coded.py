"""The features in the forms that regressions on them take."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch._base.memory import require_memory
from rate_torch.core.coding import Coding
from rate_torch.core.sample import evenly
from rate_torch.inputs.features import Features
from rate_torch.linalg.association import mid_ranks
from rate_torch.linalg.blocks import block_length
from rate_torch.linalg.design import require_variation, standardised
from rate_torch.linalg.sets import Sets

#: A column is cut off at its most extreme half percent on each side, so that no outlier owns a regression.
_TAIL = 0.005

#: Beyond so many columns, half as many are kept beside those of the leaders. They are chosen on so many rows.
_MOST_COLUMNS, _ROWS = 1024, 2048


@dataclass(frozen=True)
class CodedColumns:
    """The columns that vary, with a category as one indicator for each level.

    Attributes:
        values: Winsorised and standardised, shape (rows, columns).
        ranks: From 0 to 1.
        sets: The columns of each feature.
    """

    values: Tensor
    ranks: Tensor
    sets: Sets

    @classmethod
    def of(cls, X: Tensor, features: Features, leaders: Tensor | None = None) -> "CodedColumns":
        """Of very many columns, keep those of the leading features and those that go with them most."""
        varies = X.amax(0) > X.amin(0)
        require_variation(varies)
        if leaders is not None and len(leaders) and X.shape[1] > _MOST_COLUMNS:
            own = features.sets.masks([leaders], X.shape[1])[0].to(X.device)
            varies &= own | _related(X, own)
        size = len(X) * int(varies.sum())
        require_memory(40 * size, X.device, f"Testing {len(X):,} rows of {X.shape[1]:,} columns", "Use fewer rows.")
        coding = Coding.of(X, varies, features.categorical)
        coded = coding(X)[:, :]
        coded = (coded - coded[0].double()).float()  # float32 cannot hold the differences in a column far from 0
        ranks = mid_ranks(coded)
        low = coded.masked_fill(ranks < _TAIL, torch.inf).amin(0)
        high = coded.masked_fill(ranks > 1 - _TAIL, -torch.inf).amax(0)
        values = torch.where(low < high, coded.clamp(low, high), coded)
        return cls(standardised(values), ranks, coding.sets(features.sets.to(X.device)))

    def mask(self, features: Sequence[int]) -> Tensor:
        return self.sets.masks([features], self.values.shape[1])[0]


def _related(X: Tensor, own: Tensor) -> Tensor:
    rows = evenly(len(X), _ROWS)[:, None]
    anchors = own.nonzero()[:, 0]
    anchors = rank_forms(mid_ranks(X[rows, anchors[evenly(len(anchors), _MOST_COLUMNS // 4)]]))
    closeness = []
    for block in torch.arange(X.shape[1], device=X.device).split(block_length(2 * len(rows))):
        correlations = (anchors.T @ rank_forms(mid_ranks(X[rows, block]))).abs()
        closeness.append(correlations.reshape(-1, len(block)).amax(0))
    return torch.zeros_like(own).index_fill_(0, torch.cat(closeness).topk(_MOST_COLUMNS // 2).indices, True)


def rank_forms(ranks: Tensor) -> Tensor:
    """Standardise the ranks, then their distances from the middle, which show a square or a product."""
    return standardised(torch.cat([ranks, (ranks - 0.5).abs()], 1))
