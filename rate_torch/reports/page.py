"""What the pages share: their frame, and figures and tables in the form that a template takes."""

import base64
import io
import platform
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes

from rate_torch import __version__
from rate_torch._base.storage import replacing
from rate_torch.views.figures import file_axes
from rate_torch.views.narrative import Narrative


@dataclass(frozen=True)
class Picture:
    url: str
    words: str


class Gallery:
    """A page's figures, by name."""

    def __init__(self) -> None:
        self.figures: dict[str, bytes] = {}

    def add(self, name: str, draw: Callable[..., Any], size: tuple[float, float], words: str) -> Picture:
        self.figures[name] = svg(lambda ax: draw(ax=ax), size)
        return Picture(data_url(self.figures[name]), words)

    def write(self, page: str, path: str | Path, folder: str | Path | None) -> None:
        """Write the page and, if there is a folder, each figure on its own."""
        with replacing(path) as partial:
            partial.write_text(page, encoding="utf-8")
        if folder is not None:
            Path(folder).mkdir(parents=True, exist_ok=True)
            for name, figure in self.figures.items():
                Path(folder, f"{name}.svg").write_bytes(figure)


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def svg(draw: Callable[[Axes], Any], size: tuple[float, float]) -> bytes:
    """Return a figure as SVG. The browser sets its text, so every script shows."""
    figure, ax = file_axes(size)
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rate"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        draw(ax)
        figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None})
    return buffer.getvalue()


def data_url(figure: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(figure).decode()


def picture(draw: Callable[[Axes], Any], size: tuple[float, float]) -> str:
    return data_url(svg(draw, size))


def render(template: str, run: Narrative, settings: Mapping[str, Any], **parts: Any) -> str:
    versions = {
        "rate_torch": __version__,
        "torch": torch.__version__,
        "numpy": np.__version__,
        "pandas": pd.__version__,
    }
    listed = ", ".join(
        f"{name} {version}" for name, version in (versions | {"Python": platform.python_version()}).items()
    )
    pages = jinja2.Environment(loader=jinja2.PackageLoader("rate_torch.reports"), autoescape=True, trim_blocks=True)
    return pages.get_template(template).render(
        run=run, settings={**settings, **run.settings, "versions": listed}, **parts
    )
