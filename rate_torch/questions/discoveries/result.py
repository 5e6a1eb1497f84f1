"""The result of testing features."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rate_torch.questions.discoveries.selection import focused_bh
from rate_torch.questions.result import Result
from rate_torch.views.text import at_least_one

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Discoveries(Result):
    """The features that y depends on, given the others.

    Attributes:
        names: The name of each feature.
        tested: The names in each set that was tested, with those that the model relies on most first.
        tested_p_value: The p-value of each of them.
        n_tests: The number of tests that the error rate allows for.
        fdr: The expected share of the discoveries that hold no real feature is at most this.
        n_rows: The number of held-out rows.
    """

    names: tuple[str, ...]
    tested: tuple[tuple[str, ...], ...]
    tested_p_value: Tensor
    n_tests: int
    fdr: float
    n_rows: int

    @property
    def sets(self) -> list[tuple[str, ...]]:
        """A tuple of names for each discovery, best first. Several names mean "at least one of these"."""
        return focused_bh(self._p_values(), self.fdr, self.n_tests)

    @property
    def set_p_value(self) -> Tensor:
        """The p-value of each discovery."""
        p_values = self._p_values()
        return self.tested_p_value.new_tensor([p_values[names] for names in self.sets])

    @property
    def p_value(self) -> Tensor:
        """That of each feature on its own, not adjusted for their number.

        It is 1 for a feature that was not tested, because the model hardly uses it or the others determine it.
        """
        p_values = self._p_values()
        return self.tested_p_value.new_tensor([p_values.get((name,), 1.0) for name in self.names])

    def at(self, fdr: float) -> "Discoveries":
        """Return the discoveries of the same tests at a lower false discovery rate."""
        if not 0 < fdr <= self.fdr:
            raise ValueError(f"fdr must be above 0 and at most {self.fdr:g}. For a higher one, call discover again.")
        return replace(self, fdr=float(fdr))

    def to_frame(self) -> "pd.DataFrame":
        """Return one row for each discovery, best first, with its features joined by semicolons."""
        import pandas as pd

        features = pd.Series([";".join(names) for names in self.sets], dtype=str)
        sizes = pd.Series([len(names) for names in self.sets], dtype=int)
        return pd.DataFrame({"features": features, "p_value": self.set_p_value.numpy(), "size": sizes})

    def plot(self, k: int = 20, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the evidence for the discoveries, then for the next best features, k in all. Return the axes."""
        from rate_torch.views.discoveries import plot_discoveries

        found = {name for names in self.sets for name in names}
        others = [j for j in self.p_value.argsort(stable=True).tolist() if self.names[j] not in found][:k]
        sets = [*self.sets, *((self.names[j],) for j in others)][:k]
        p_values = torch.cat([self.set_p_value, self.p_value[others]])[:k]
        return plot_discoveries(sets, p_values.numpy(), len(self.sets), self.fdr, ax)

    def _p_values(self) -> dict[tuple[str, ...], float]:
        return dict(zip(self.tested, self.tested_p_value.tolist(), strict=True))

    def _heading(self) -> list[str]:
        found = f"{len(self.sets) or 'none'} among {len(self.names):,} features"
        return [f"Discoveries: {found}, at a false discovery rate of {self.fdr:g}, on {self.n_rows:,} held-out rows"]

    def _summary(self) -> "pd.DataFrame":
        return self.to_frame().assign(features=[at_least_one(names) for names in self.sets])[["features", "p_value"]]
