"""The result of attributing predictions to features."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rate_torch.linalg.intervals import Z95
from rate_torch.questions.result import Result, per_pixel, place_of
from rate_torch.views.text import VISIBLE

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Attributions(Result):
    """Shapley values of f for some rows. With several outputs, the first four tensors have a last axis for them.

    Attributes:
        names: The name of each feature.
        values: The posterior mean of each Shapley value, shape (rows, features), in the units of f.
        sd: Its posterior standard deviation: how unsure the model is.
        error: The standard error of ``values`` that comes from sampling coalitions. It is 0 if all were evaluated.
        base: The average of f over the background. ``values.sum(1) + base`` is the posterior mean of f.
        outputs: The model's own number of each output that was explained.
        rows: The rows that were explained.
        membership: As in :class:`RateResult`.
        levels: For each category its level in each row, and for each other feature an empty tuple.
    """

    names: tuple[str, ...]
    values: Tensor
    sd: Tensor
    error: Tensor
    base: Tensor
    outputs: tuple[int, ...]
    rows: Tensor
    membership: Tensor
    levels: tuple[tuple[str, ...], ...]

    def to_frame(self) -> "pd.DataFrame":
        """Return a line for each row, feature and, if there are several, output."""
        import pandas as pd

        keys = {"row": range(len(self.values)), "feature": self.names, "output": self.outputs}
        index = pd.MultiIndex.from_product(
            list(keys.values())[: self.values.ndim], names=list(keys)[: self.values.ndim]
        )
        columns = {"value": self.values, "sd": self.sd, "error": self.error}
        return pd.DataFrame({name: values.flatten().numpy() for name, values in columns.items()}, index).reset_index()

    def plot(self, k: int = 12, output: int | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw a beeswarm of the k features with the largest values, and return the axes."""
        from rate_torch.views.attributions import plot_beeswarm

        values = self._of(self.values, output)
        top = values.abs().mean(0).argsort(descending=True, stable=True)[:k]
        return plot_beeswarm([self.names[j] for j in top], values[:, top].numpy(), self._numbers()[:, top].numpy(), ax)

    def plot_row(self, row: int = 0, k: int = 10, output: int | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw one row's k largest values with their 95% intervals, and the sum of the others. Return the axes."""
        from rate_torch.views.attributions import plot_row

        values, sd, error = (self._of(part, output)[row] for part in (self.values, self.sd, self.error))
        order = values.abs().argsort(descending=True, stable=True)
        top = order[values[order].abs() > VISIBLE * values.abs().max()][:k]
        shown = self._shown(row)
        labels = [(self.names[j], shown[j]) for j in top.tolist()]
        base = float(self.base.reshape(-1)[place_of(output, self.outputs)])
        reach = Z95 * torch.hypot(sd, error)
        return plot_row(labels, values[top].numpy(), reach[top].numpy(), base, base + float(values.sum()), ax)

    def plot_image(self, row: int = 0, output: int | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw one image's values over it, and return the axes."""
        from rate_torch.views.attributions import plot_signed_image

        values = per_pixel(self._of(self.values, output)[row], self.membership, self.rows.shape[1:])
        return plot_signed_image(values.numpy(), self.rows[row].double().numpy(), ax)

    def to_shap(self) -> Any:
        """Return a ``shap.Explanation``, for SHAP's own plots."""
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap() needs SHAP. Install it with: pip install shap") from error
        numbers = self._numbers().numpy()
        shown = numbers.astype(object)
        for j, labels in enumerate(self.levels):
            shown[:, j] = labels or shown[:, j]
        return shap.Explanation(
            self.values.numpy(),
            self.base.expand(len(self.values), *self.base.shape).clone().numpy(),
            data=numbers,
            display_data=shown,
            feature_names=list(self.names),
            output_names=list(map(str, self.outputs)) if self.values.ndim == 3 else None,
        )

    def _of(self, values: Tensor, output: int | None) -> Tensor:
        return values.reshape(*values.shape[:2], -1)[:, :, place_of(output, self.outputs)]

    def _numbers(self) -> Tensor:
        """Return the features' values, shape (rows, features), with NaN for a group or a category."""
        owner, column = self.membership
        numbers = self.values.new_empty(self.values.shape[:2])
        numbers[:, owner] = self.rows.flatten(1)[:, column].double()
        return numbers.masked_fill_((owner.bincount() > 1) | torch.tensor(list(map(bool, self.levels))), torch.nan)

    def _shown(self, row: int) -> list[str]:
        numbers = ["" if math.isnan(x) else f"{x:.4g}" for x in self._numbers()[row].tolist()]
        return [labels[row] if labels else number for labels, number in zip(self.levels, numbers, strict=True)]

    def _heading(self) -> list[str]:
        return [f"Attributions: {len(self.values):,} rows, {len(self.names):,} features. Averages over the rows:"]

    def _summary(self) -> "pd.DataFrame":
        import pandas as pd

        parts = {"|value|": self.values.abs(), "posterior sd": self.sd, "sampling error": self.error}
        means = {name: values.transpose(0, 1).flatten(1).mean(1).numpy() for name, values in parts.items()}
        return pd.DataFrame({"feature": self.names} | means).sort_values("|value|", ascending=False, kind="stable")
