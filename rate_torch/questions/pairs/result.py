"""The result of measuring pairs of features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rate_torch.questions.result import Result

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


_SLIGHT = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Pairs(Result):
    """The strongest pairs of features, strongest first.

    Attributes:
        names: The name of each feature.
        members: The positions in ``names`` of each pair, shape (pairs, 2).
        strength: The share of the variance of f that needs both features at once, alone or with others.
        lower: The lower end of its 95% interval.
        upper: The upper end.
    """

    names: tuple[str, ...]
    members: Tensor
    strength: Tensor
    lower: Tensor
    upper: Tensor

    def to_frame(self) -> "pd.DataFrame":
        """Return the columns ``first``, ``second``, ``strength``, ``lower`` and ``upper``."""
        import pandas as pd

        first, second = (pd.Series([self.names[j] for j in side], dtype=str) for side in self.members.T.tolist())
        figures = {name: getattr(self, name).numpy() for name in ("strength", "lower", "upper")}
        return pd.DataFrame({"first": first, "second": second} | figures)

    def clear(self) -> "Pairs":
        """Return the pairs whose interval lies above a thousandth of the variance."""
        kept = self.lower > _SLIGHT
        return Pairs(self.names, self.members[kept], self.strength[kept], self.lower[kept], self.upper[kept])

    def plot(self, k: int = 8, *, ax: "Axes | None" = None) -> "Axes":
        """Draw a heat map among the k features of the strongest pairs, and return the axes."""
        from rate_torch.views.pairs import plot_pairs

        shown = list(dict.fromkeys(self.members.flatten().tolist()))[: max(k, 2)]
        matrix = torch.full((len(shown), len(shown)), torch.nan)
        for pair, strength in zip(self.members.tolist(), self.strength, strict=True):
            if set(pair) <= set(shown):
                left, right = sorted(map(shown.index, pair))
                matrix[right, left] = strength
        return plot_pairs([self.names[j] for j in shown], matrix.numpy(), ax)

    def _heading(self) -> list[str]:
        return [f"Pairs: shares of the variance of f, strongest first, among {len(self.names):,} features"]
