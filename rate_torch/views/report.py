"""Self-contained HTML reports."""

import base64
import io
import platform
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes

from rate_torch import __version__
from rate_torch.views.bars import bars_size
from rate_torch.views.figures import file_axes
from rate_torch.views.image import IMAGE_SIZE, is_image
from rate_torch.views.manhattan import MANHATTAN_SIZE

_BARS, _ROWS = 15, 50


@dataclass(frozen=True)
class Run:
    """How a result came about.

    Attributes:
        warning: What the reader must know before anything else.
        summary: Sentences on the model and its accuracy.
        notes: What was done to the data.
        settings: What is needed to repeat the run.
    """

    title: str = "Feature importance"
    warning: str = ""
    summary: Sequence[str] = ()
    notes: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)


def importance_report(result: Any, positions: pd.DataFrame | None, run: Run | None) -> str:
    """Return the page for a RateResult."""
    table, effects = result.to_frame().head(_ROWS), result.effects(_BARS)
    figures = {
        "ranking": _picture(lambda ax: result.plot(_BARS, ax=ax), bars_size(min(_BARS, len(table)))),
        "effects": _picture(lambda ax: result.plot_effects(_BARS, ax=ax), bars_size(len(effects))),
    }
    if positions is not None:
        table = table.join(positions, on="feature")
        figures["manhattan"] = _picture(lambda ax: result.plot_manhattan(positions, ax=ax), MANHATTAN_SIZE)
    if is_image(result.shape):
        figures["image"] = _picture(lambda ax: result.plot_image(ax=ax), IMAGE_SIZE)
    settings = {"method": result.method, "rows": result.n_rows, "draws": result.n_draws or "none (exact moments)"}
    parts = {"result": result, "rows": _records(table), "effects": _records(effects), "figures": figures}
    return _render("importance.html", run or Run(), settings | result.settings, **parts)


def network_report(network: Any, run: Run) -> str:
    """Return the page for a fitted NDAG."""
    from rate_torch.views.networks import CURVE_SIZE, MATRIX_SIZE, NETWORK_SIZE

    edges = _records(network.to_frame().query("selected"))

    def curve(edge: Mapping[Any, Any]) -> str:
        return _picture(lambda ax: network.plot_curve(edge["parent"], edge["child"], ax=ax), CURVE_SIZE)

    figures = {
        "graph": _picture(lambda ax: network.plot(ax=ax), NETWORK_SIZE),
        "matrix": _picture(lambda ax: network.plot_pip(ax=ax), MATRIX_SIZE),
    }
    curves = [
        (edge, curve(edge)) for edge in sorted(edges, key=lambda edge: -edge["pip"] * (edge["nonlinear"] or 0))[:6]
    ]
    hubs = network.hubs().query("hub")["node"].tolist()
    return _render("network.html", run, {}, network=network, edges=edges, figures=figures, curves=curves, hubs=hubs)


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _picture(draw: Callable[[Axes], Any], size: tuple[float, float]) -> str:
    """Return a figure as an SVG data URL. The browser sets its text, so every script shows."""
    figure, ax = file_axes(size)
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rate"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        draw(ax)
        figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _render(template: str, run: Run, settings: Mapping[str, Any], **parts: Any) -> str:
    versions = {
        "rate_torch": __version__,
        "torch": torch.__version__,
        "numpy": np.__version__,
        "pandas": pd.__version__,
    }
    listed = ", ".join(
        f"{name} {version}" for name, version in (versions | {"Python": platform.python_version()}).items()
    )
    pages = jinja2.Environment(loader=jinja2.PackageLoader("rate_torch.views"), autoescape=True, trim_blocks=True)
    return pages.get_template(template).render(
        run=run, settings={**settings, **run.settings, "versions": listed}, **parts
    )
