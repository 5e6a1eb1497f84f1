"""The features in the forms that regressions on them take."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch._base.memory import require_memory
from rate_torch.core.coding import Coding
from rate_torch.inputs.features import Features
from rate_torch.linalg.association import mid_ranks
from rate_torch.linalg.design import require_variation, standardised
from rate_torch.linalg.sets import Sets

#: A column is cut off at its most extreme half percent on each side, so that no outlier owns a regression.
_TAIL = 0.005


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
    def of(cls, X: Tensor, features: Features) -> "CodedColumns":
        require_memory(
            40 * X.numel(), X.device, f"Testing {len(X):,} rows of {X.shape[1]:,} columns", "Use fewer rows."
        )
        varies = X.amax(0) > X.amin(0)
        require_variation(varies)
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
