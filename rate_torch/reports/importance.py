"""The page for a ranking, with any discoveries, curves, pairs and explained rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from rate_torch.questions.attributions.result import Attributions
from rate_torch.questions.curves.result import Curve
from rate_torch.questions.discoveries.result import Discoveries
from rate_torch.questions.importance.result import RateResult
from rate_torch.questions.pairs.result import Pairs
from rate_torch.reports.page import Gallery, Picture, records, render
from rate_torch.views.bars import bars_size
from rate_torch.views.curves import EFFECT_CURVE_SIZE
from rate_torch.views.effects import plot_effects
from rate_torch.views.image import IMAGE_SIZE
from rate_torch.views.manhattan import MANHATTAN_SIZE
from rate_torch.views.narrative import Narrative
from rate_torch.views.pairs import PAIRS_SIZE
from rate_torch.views.text import VISIBLE

_BARS, _ROW_BARS, _ROWS = 15, 7, 50


#: Attributions of more rows than this get a beeswarm, and three of the rows are drawn.
_FEW_ROWS = 6


@dataclass
class ImportanceReport:
    result: RateResult
    run: Narrative
    discoveries: Discoveries | None
    curves: Sequence[Curve]
    pairs: Pairs | None
    attributions: Attributions | None
    positions: pd.DataFrame | None
    gallery: Gallery = field(default_factory=Gallery)

    def write(self, path: str | Path, folder: str | Path | None) -> None:
        result = self.result
        page = render(
            "importance.html",
            self.run,
            settings_of(result),
            result=result,
            discoveries=self.discoveries,
            ranking=self._ranking(),
            rows=self._table(),
            has_positions=self.positions is not None,
            curves=self._curves(split=False),
            slopes=self._slopes(),
            pairs=self.pairs and records(self.pairs.clear().to_frame().head(5)),
            heat_map=self._heat_map(),
            split_curves=self._curves(split=True),
            beeswarm=self._beeswarm(),
            explained=self._explained_rows(),
        )
        self.gallery.write(page, path, folder)

    def _ranking(self) -> list[Picture]:
        result = self.result
        lines = result.lines(_BARS)
        k = sum(line.rate >= VISIBLE * lines[0].rate for line in lines)
        words = "RATE: " + ", ".join(f"{line.label} {line.rate:.2g}" for line in lines[:k])
        pictures = [self.gallery.add("ranking", functools.partial(result.plot, k), bars_size(k), words)]
        if self.positions is not None:
            draw = functools.partial(result.plot_manhattan, self.positions)
            pictures.append(
                self.gallery.add("manhattan", draw, MANHATTAN_SIZE, "RATE of every marker along the genome")
            )
        if result.is_image:
            pictures.append(self.gallery.add("image", result.plot_image, IMAGE_SIZE, "RATE of every pixel"))
        return pictures

    def _table(self) -> list[dict[Any, Any]]:
        table = self.result.to_frame()
        table = table[~table["feature"].isin(self.result.nullified)].head(_ROWS)
        if self.discoveries is not None:
            table = table.join(
                pd.Series(self.discoveries.p_value, self.discoveries.names, name="p_value"), on="feature"
            )
        return records(table if self.positions is None else table.join(self.positions, on="feature"))

    def _curves(self, *, split: bool) -> list[Picture]:
        pictures = []
        for i, curve in enumerate((curve for curve in self.curves if (curve.by is not None) == split), 1):
            draw = functools.partial(curve.plot, output_names=self.run.output_names)
            words = f"The effect of {curve.feature}" + f", by {curve.by}" * split
            pictures.append(self.gallery.add(f"{'pair' if split else 'curve'}_{i}", draw, EFFECT_CURVE_SIZE, words))
        return pictures

    def _slopes(self) -> Picture | None:
        """Without curves, draw the straight-line effects of the features that are not known to be curved."""
        effects = self.result.effects(_BARS, straight_only=True)
        if effects.empty or any(curve.by is None for curve in self.curves):
            return None
        words = "Effects per unit: " + ", ".join(f"{row['column']} {row['effect']:.3g}" for row in records(effects))
        return self.gallery.add("effects", functools.partial(plot_effects, effects), bars_size(len(effects)), words)

    def _heat_map(self) -> Picture | None:
        if self.pairs is None or len(self.pairs.clear().members) < 3:
            return None
        return self.gallery.add("pairs", self.pairs.plot, PAIRS_SIZE, "A heat map of the pairs' strengths")

    def _beeswarm(self) -> Picture | None:
        rows = self.attributions
        if rows is None or len(rows.values) <= _FEW_ROWS:
            return None
        size = bars_size(min(len(rows.names), 12) + 1)
        return self.gallery.add("attributions", rows.plot, size, "The Shapley values of all explained rows")

    def _explained_rows(self) -> list[Picture]:
        """Draw each of a few rows, or else the highest, middle and lowest, for its largest output."""
        rows = self.attributions
        if rows is None:
            return []
        f, places = (rows.values.sum(1) + rows.base).reshape(len(rows.values), -1).max(1)
        shown = range(len(f)) if len(f) <= _FEW_ROWS else f.argsort()[[-1, len(f) // 2, 0]].tolist()
        pictures: list[Picture] = []
        for i in shown:
            place = int(places[i])
            output = rows.outputs[place]
            words = self.run.row_names[i] if self.run.row_names else f"Row {i}"
            if len(rows.outputs) > 1:
                words += f", for {self.run.output_names[place] if self.run.output_names else f'output {output}'}"
            draw = functools.partial(rows.plot_row, i, _ROW_BARS, output)
            pictures.append(self.gallery.add(f"row_{len(pictures) + 1}", draw, (4.4, 2.8), words))
        return pictures


def settings_of(result: RateResult) -> dict[str, Any]:
    draws = result.n_draws or "none (exact moments)"
    return {"method": result.method, "rows": result.n_rows, "draws": draws, **result.settings}
