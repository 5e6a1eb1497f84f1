"""The result of a ranking."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rate_torch.core.adaptive.method import AdaptiveMethod
from rate_torch.linalg.intervals import Z95
from rate_torch.questions.attributions.result import Attributions
from rate_torch.questions.curves.result import Curve
from rate_torch.questions.discoveries.result import Discoveries
from rate_torch.questions.pairs.result import Pairs
from rate_torch.questions.result import SHOWN, Result, per_pixel, place_of
from rate_torch.views.narrative import Narrative
from rate_torch.views.text import Line, ranking

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class RateResult(Result):
    """The importance of each feature. Tensors are float64, on the CPU, in the order of the input.

    A feature is a column of X or, with ``groups``, a group of columns.

    Attributes:
        names: The name of each feature.
        output_kld: The KL divergence of each feature for each output, shape (C, features).
        scored: False for features that are constant or nullified.
        columns: The name of each column of X.
        membership: Shape (2, entries). Each entry holds a feature's position and that of one of its columns.
        alpha: α_j for each column of X. Like the next two it has shape (p,), or (C, p) for several outputs.
        effect_size: The posterior mean of the linear effect, in units of f per unit of the column.
        effect_sd: The posterior standard deviation of that effect.
        nonlinear: The features whose effect the adaptive method is sure is curved.
        interactions: The pairs of features that it is sure share a product term.
        fidelity: The share of the variance of the posterior mean of f that the projection reproduces.
        nullified: The features that were nullified.
        method: ``"adaptive"`` or ``"paper"``.
        n_rows: The number of rows explained.
        n_draws: The number of posterior draws, or None when the posterior's moments were exact.
        mean_row: The average row of X, in its own shape: for images, the mean image.
        column_sd: The standard deviation of each column of X.
        settings: Those of ``seed``, ``outputs``, ``rank``, ``exact``, ``patch`` and ``group_axis`` that applied.
        reliance: Half the mean squared change in the posterior mean of f when the feature takes its value from
            another row, as a share of that mean's variance. None if the model was not asked.
        reliance_interval: The ends of its 95% interval, shape (features, 2).
        cluster_names: The features of each of :attr:`clusters`.
        cluster_reliance: The joint reliance of each, and the ends of its interval. Shape (clusters, 3).
        categorical: The columns that hold the codes of a category. Their linear effects are 0.
        notes: What the reader must know before trusting the ranking.
    """

    names: tuple[str, ...]
    output_kld: Tensor
    scored: Tensor
    columns: tuple[str, ...]
    membership: Tensor
    alpha: Tensor
    effect_size: Tensor
    effect_sd: Tensor
    nonlinear: tuple[str, ...]
    interactions: tuple[tuple[str, str], ...]
    fidelity: float
    nullified: tuple[str, ...]
    method: str
    n_rows: int
    n_draws: int | None
    mean_row: Tensor
    column_sd: Tensor
    settings: dict[str, Any]
    reliance: Tensor | None = None
    reliance_interval: Tensor | None = None
    cluster_names: tuple[tuple[str, ...], ...] = ()
    cluster_reliance: Tensor | None = None
    categorical: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row of X before it was flattened."""
        return tuple(self.mean_row.shape)

    @property
    def kld(self) -> Tensor:
        """The KL divergence of each feature, summed over the outputs."""
        return self.output_kld.sum(0)

    @property
    def rate(self) -> Tensor:
        """Each feature's share of the total divergence. It sums to 1."""
        return self.kld / self.kld.sum()

    @property
    def outputs(self) -> list[int]:
        """The model's own number of each output that was explained."""
        return list(self.settings.get("outputs", range(len(self.output_kld))))

    @property
    def per_output(self) -> Tensor:
        """RATE for each class or output on its own, shape (C, features)."""
        totals = self.output_kld.sum(1, keepdim=True)
        return self.output_kld / torch.where(totals > 0, totals, 1)

    @property
    def clusters(self) -> dict[tuple[str, ...], float]:
        """The sets of features that move together in the rows, each with its reliance when replaced as one."""
        joint = [] if self.cluster_reliance is None else self.cluster_reliance[:, 0].tolist()
        return dict(sorted(zip(self.cluster_names, joint, strict=True), key=lambda item: -item[1]))

    @property
    def is_image(self) -> bool:
        """Whether a row of X has a height and a width, along which its features lie."""
        return len(self.shape) in (2, 3) and min(self.shape[-2:]) > 1 and "group_axis" not in self.settings

    @property
    def threshold(self) -> float:
        """1/p, the RATE of every feature if all mattered equally. Only scored features count in p."""
        return 1 / int(self.scored.sum())

    @property
    def drawn_threshold(self) -> float | None:
        """The line that plots draw: 1/p for the paper's method, whose rule it is, and otherwise None."""
        return None if self.method == AdaptiveMethod.name else self.threshold

    @property
    def selected(self) -> Tensor:
        """The paper's rule, RATE > 1/p. It controls no error rate."""
        return self.rate > self.threshold

    @property
    def delta(self) -> float:
        """Δ, the KL divergence of RATE from equal importance. It is 0 when no feature stands out."""
        return max(float(torch.xlogy(self.rate, self.rate).sum()) - math.log(self.threshold), 0.0)

    @property
    def ess(self) -> float:
        """The effective sample size 100 / (1 + Δ), in percent. It is low when a few features dominate."""
        return 100 / (1 + self.delta)

    def top(self, k: int = 10) -> list[str]:
        """Return the names of the k most important features, best first."""
        if k < 0:
            raise ValueError(f"k is the number of features to return and cannot be negative, but is {k}.")
        return [self.names[i] for i in self._order()[:k].tolist()]

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per feature, best first. The index is the feature's position in ``names``.

        The effect size and its sd are included when there is one output and each feature is one numeric column.
        """
        import pandas as pd

        table: dict[str, Any] = {"feature": self.names}
        tensors = {"rate": self.rate, "kld": self.kld, "selected": self.selected}
        if self.reliance is not None and self.reliance_interval is not None:
            lower, upper = self.reliance_interval.T
            tensors |= {"reliance": self.reliance, "reliance_lower": lower, "reliance_upper": upper}
        if len(self.output_kld) > 1:
            tensors |= {f"rate_{c}": shares for c, shares in zip(self.outputs, self.per_output, strict=True)}
        elif self.membership.shape[1] == len(self.names) and not self.categorical:
            columns = self.membership[1]
            tensors |= {"effect_size": self.effect_size[columns], "effect_sd": self.effect_sd[columns]}
        table |= {name: values.numpy() for name, values in tensors.items()}
        if self.method == AdaptiveMethod.name:
            partners = self._partners()
            curved = set(self.nonlinear)
            table["nonlinear"] = [name in curved for name in self.names]
            table["interacts_with"] = [", ".join(partners.get(name, ())) for name in self.names]
        if self.reliance is not None:
            numbers = {name: i + 1 for i, members in enumerate(self.clusters) for name in members}
            joint = [0.0, *self.clusters.values()]
            table["cluster"] = [numbers.get(name, 0) for name in self.names]
            own = zip(table["cluster"], self.reliance.tolist(), strict=True)
            table["joint_reliance"] = [joint[number] if number else alone for number, alone in own]
        return pd.DataFrame(table).iloc[self._order().numpy()]

    def plot(self, k: int = 20, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the k most important features' RATE and reliance, with a cluster as one, and return the axes."""
        from rate_torch.views.bars import plot_bars

        return plot_bars(self.lines(k), self.drawn_threshold, len(self.names), ax)

    def lines(self, k: int) -> list[Line]:
        """Return the k first lines of the ranking as it is shown: each a feature, or a cluster with its features."""
        rate = self.rate
        partners = self._partners()
        curved = set(self.nonlinear)

        def line(i: int) -> Line:
            name = self.names[i]
            reliance = None
            if self.reliance is not None and self.reliance_interval is not None:
                reliance = [float(self.reliance[i]), *self.reliance_interval[i].tolist()]
            return Line(name, float(rate[i]), reliance, name in curved, partners.get(name, []))

        place = {name: i for i, name in enumerate(self.names)} if self.cluster_names else {}
        clustered = {place[name] for members in self.cluster_names for name in members}
        lines = [line(i) for i in self._order()[: k + len(clustered)].tolist() if i not in clustered]
        joint = [] if self.cluster_reliance is None else self.cluster_reliance.tolist()
        for names, reliance in zip(self.cluster_names, joint, strict=True):
            members = sorted((line(place[name]) for name in names), key=lambda member: -member.rate)
            lines.append(Line(members[0].name, sum(m.rate for m in members), reliance, members=members))
        return sorted(lines, key=lambda line: -line.rate)[:k]

    def plot_effects(self, k: int = 15, output: int | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the linear effects of the leading features' columns, per sd and with 95% intervals."""
        from rate_torch.views.effects import plot_effects

        return plot_effects(self.effects(k, output), ax)

    def effects(self, k: int = 15, output: int | None = None, *, straight_only: bool = False) -> "pd.DataFrame":
        """Return the linear effects of k columns: the leading features' first, and within a group the clearest.

        ``straight_only`` leaves out the features that are known to be curved.
        """
        import pandas as pd

        mean, sd = (
            values.reshape(-1, len(self.columns))[place_of(output, self.outputs)]
            for values in (self.effect_size, self.effect_sd)
        )
        order: list[int] = []
        bent = {*self.nonlinear} if straight_only else ()
        for feature in self._order()[: min(k, int(self.scored.sum()))].tolist():
            if self.names[feature] in bent:
                continue
            members = self.membership[1, self.membership[0] == feature]
            order += members[(mean / sd)[members].nan_to_num().abs().argsort(descending=True)][:3].tolist()
        order = [j for j in dict.fromkeys(order) if sd[j] > 0][:k]
        values = {"effect": mean, "lower": mean - Z95 * sd, "upper": mean + Z95 * sd, "column_sd": self.column_sd}
        return pd.DataFrame(
            {"column": [self.columns[j] for j in order]} | {n: v[order].numpy() for n, v in values.items()}
        )

    def plot_manhattan(self, positions: "pd.DataFrame", *, ax: "Axes | None" = None) -> "Axes":
        """Draw RATE along the genome. ``positions`` is indexed by feature, with ``chromosome`` and ``position``."""
        from rate_torch.views.manhattan import plot_manhattan

        return plot_manhattan(self.to_frame().join(positions, on="feature"), self.drawn_threshold, ax)

    def to_html(
        self,
        path: str | Path,
        *,
        discoveries: Discoveries | None = None,
        curves: Sequence[Curve] = (),
        pairs: Pairs | None = None,
        attributions: Attributions | None = None,
        positions: "pd.DataFrame | None" = None,
        run: Narrative | None = None,
        figures: str | Path | None = None,
    ) -> None:
        """Write a self-contained report of the ranking, and of whichever other results are given.

        ``positions`` adds a Manhattan plot, and ``run`` the story of the fit. With ``figures``, each figure is also
        saved in that folder as SVG.
        """
        from rate_torch.reports.importance import ImportanceReport

        curves = [curves] if isinstance(curves, Curve) else curves
        ImportanceReport(self, run or Narrative(), discoveries, curves, pairs, attributions, positions).write(
            path, figures
        )

    def plot_image(self, output: int | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw :meth:`importance_map` over the mean image, and return the axes."""
        from rate_torch.views.image import plot_image

        title = "Importance" if output is None else f"Importance for output {output}"
        return plot_image(self.importance_map(output).numpy(), self.mean_row.numpy(), title, ax)

    def importance_map(self, output: int | None = None) -> Tensor:
        """Return RATE per pixel, shape (height, width), for one output or for all together.

        A group's RATE is spread evenly over its columns, and channels are added up, so the map sums to 1.
        """
        shares = self.rate if output is None else self.per_output[place_of(output, self.outputs)]
        return per_pixel(shares, self.membership, self.shape)

    def _heading(self) -> list[str]:
        figures = f"ESS {self.ess:.1f}%, fidelity {self.fidelity:.2f}"
        return [f"RateResult: {len(self.names):,} features, {self.method} method, {figures}", *self.notes]

    def _text(self) -> str:
        return ranking(self.lines(SHOWN), len(self.names))

    def _order(self) -> Tensor:
        return torch.where(self.scored, self.kld, -1).argsort(descending=True, stable=True)

    def _partners(self) -> dict[str, list[str]]:
        partners: dict[str, list[str]] = {}
        for first, second in self.interactions:
            partners.setdefault(first, []).append(second)
            partners.setdefault(second, []).append(first)
        return partners
