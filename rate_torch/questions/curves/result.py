"""The result of tracing one feature's effect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rate_torch.questions.result import SHOWN, Result, place_of
from rate_torch.views.text import printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Result):
    """The accumulated local effect of a feature, in the units of f, centred over the rows.

    Attributes:
        feature: Its name.
        x: Its values, shape (points,). For a category they number the ``levels``.
        mean: The posterior mean of the effect there. With ``by`` it has a first axis for the parts, and is NaN where a
            part has no rows. With several outputs it has a last axis for them.
        lower: The lower end of its pointwise 95% band.
        upper: The upper end.
        rug: Up to 200 evenly spaced quantiles of the feature.
        outputs: The model's own number of each output that was explained.
        levels: The labels of a category.
        by: The feature that splits the rows into parts.
        by_levels: The label of each part.
    """

    feature: str
    x: Tensor
    mean: Tensor
    lower: Tensor
    upper: Tensor
    rug: Tensor
    outputs: tuple[int, ...]
    levels: tuple[str, ...] = ()
    by: str | None = None
    by_levels: tuple[str, ...] = ()

    def to_frame(self) -> "pd.DataFrame":
        """Return ``x``, ``mean``, ``lower`` and ``upper``, with columns ``by`` and ``output`` where those apply."""
        import pandas as pd

        keys: dict[str, Any] = {"by": self.by_levels} if self.by_levels else {}
        keys["x"] = self.levels or self.x.numpy()
        keys |= {"output": self.outputs} if len(self.outputs) > 1 else {}
        index = pd.MultiIndex.from_product(list(keys.values()), names=list(keys))
        columns = {name: getattr(self, name).flatten().numpy() for name in ("mean", "lower", "upper")}
        return pd.DataFrame(columns, index).dropna().reset_index()

    def plot(self, output: int | None = None, *, output_names: Sequence[str] = (), ax: "Axes | None" = None) -> "Axes":
        """Draw the curves with their bands and the rug, and return the axes.

        Without ``by`` or ``output``, each output gets a curve, under its name if ``output_names`` has them.
        """
        from rate_torch.views.curves import plot_curves

        bands = torch.stack([self.mean, self.lower, self.upper]).reshape(3, -1, len(self.x), len(self.outputs))
        names = list(output_names) or [f"output {c}" for c in self.outputs]
        if self.by is None and output is None and len(self.outputs) > 1:
            curves = dict(zip(names, bands[:, 0].permute(2, 0, 1).numpy(), strict=True))
            effect = "Effect on f"
        else:
            place = place_of(output, self.outputs)
            curves = dict(zip(self.by_levels or [""], bands[..., place].transpose(0, 1).numpy(), strict=True))
            effect = f"Effect on {names[place]}" if len(self.outputs) > 1 else "Effect on f"
        return plot_curves(self.x.numpy(), curves, self.rug.numpy(), self.levels, (self.feature, effect, self.by), ax)

    def _heading(self) -> list[str]:
        by = "" if self.by is None else f" by {printable(self.by)}"
        return [f"Curve: the accumulated local effect of {printable(self.feature)}{by}, with its 95% band"]

    def _summary(self) -> "pd.DataFrame":
        table = self.to_frame()
        return table.iloc[torch.linspace(0, len(table) - 1, min(len(table), SHOWN)).round().long().numpy()]
