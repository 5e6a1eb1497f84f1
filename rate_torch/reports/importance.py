"""The page for a ranking."""

import pandas as pd

from rate_torch.questions.importance.result import RateResult
from rate_torch.reports.page import picture, records, render
from rate_torch.views.bars import bars_size
from rate_torch.views.image import IMAGE_SIZE
from rate_torch.views.manhattan import MANHATTAN_SIZE
from rate_torch.views.narrative import Narrative

_BARS, _ROWS = 15, 50


def importance_report(result: RateResult, positions: pd.DataFrame | None, run: Narrative | None) -> str:
    table = result.to_frame().head(_ROWS)
    effects = result.effects(_BARS)
    figures = {
        "ranking": picture(lambda ax: result.plot(_BARS, ax=ax), bars_size(len(result.lines(_BARS)))),
        "effects": picture(lambda ax: result.plot_effects(_BARS, ax=ax), bars_size(len(effects))),
    }
    if positions is not None:
        table = table.join(positions, on="feature")
        figures["manhattan"] = picture(lambda ax: result.plot_manhattan(positions, ax=ax), MANHATTAN_SIZE)
    if result.is_image:
        figures["image"] = picture(lambda ax: result.plot_image(ax=ax), IMAGE_SIZE)
    settings = {"method": result.method, "rows": result.n_rows, "draws": result.n_draws or "none (exact moments)"}
    parts = {"result": result, "rows": records(table), "effects": records(effects), "figures": figures}
    return render("importance.html", run or Narrative(), settings | result.settings, **parts)
