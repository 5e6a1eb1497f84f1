"""Results as plain text."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_PARTNERS, _MEMBERS = 3, 4

#: A bar below this share of the longest would not show.
VISIBLE = 0.005


@dataclass(frozen=True)
class Line:
    """One line of a ranking: a feature, or a cluster with the lines of its ``members``, best first.

    ``reliance`` holds the estimate and the ends of its interval.
    """

    name: str
    rate: float
    reliance: Sequence[float] | None
    curved: bool = False
    partners: Sequence[str] = ()
    members: Sequence["Line"] = ()

    @property
    def label(self) -> str:
        return self.name + (f" + {len(self.members) - 1} more" if self.members else "")

    def remarks(self) -> str:
        remarks = ["move together"] * bool(self.members) + ["curved"] * self.curved
        if self.partners:
            more = ", …" if len(self.partners) > _PARTNERS else ""
            remarks.append(f"interacts with {', '.join(map(printable, self.partners[:_PARTNERS]))}{more}")
        return "; ".join(remarks)


def ranking(lines: Sequence[Line], n_features: int) -> str:
    """Lay out the lines as a table. A cluster's leading members follow it, indented."""
    flat = [
        (indent, each) for line in lines for indent, each in (("", line), *(("  ", m) for m in line.members[:_MEMBERS]))
    ]
    labels = distinct_labels([line.label for _, line in flat], 48)
    shown = [(indent + label, line) for label, (indent, line) in zip(labels, flat, strict=True)]
    width = max(len(label) for label in ("feature", *(label for label, _ in shown)))
    has_reliance = any(line.reliance for line in lines)
    rows = [f"{'feature':<{width}}    RATE" + "  reliance (95% interval)" * has_reliance]
    for label, line in shown:
        reliance = "{:8.3f} ({:.3f}, {:.3f})  ".format(*line.reliance) if line.reliance else ""
        rows.append(f"{label:<{width}}  {line.rate:.4f}  {reliance}{line.remarks()}".rstrip())
    if n_more := n_features - sum(not line.members for _, line in shown):
        rows.append(f"… and {n_more:,} more")
    return "\n".join(rows)


def printable(name: str, limit: int = 48) -> str:
    """Return a name on one line, with control characters spelled out and the middle of a long one cut."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in name)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def text_table(table: "pd.DataFrame", n_rows: int) -> str:
    """Lay out the first rows of a table, with text on the left and numbers on the right."""
    columns = []
    for name, values in table.head(n_rows).items():
        is_text = values.dtype.kind not in "fiu"
        cells = [printable(str(value), 80) if is_text else _number(value) for value in values]
        cells.insert(0, printable(str(name)))
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
    rows = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)] if len(table) else []
    return "\n".join(rows + [f"… and {len(table) - n_rows:,} more"] * (len(table) > n_rows))


def _number(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def at_least_one(names: Sequence[str], n_shown: int = 3) -> str:
    """Word a discovery."""
    if len(names) == 1:
        return names[0]
    more = f" and {len(names) - n_shown:,} more" if len(names) > n_shown else ""
    return f"at least one of {', '.join(printable(name, 24) for name in names[:n_shown])}{more}"


def distinct_labels(names: Sequence[str], limit: int) -> list[str]:
    """Shorten names. Those that would look alike keep the place at which they first differ."""
    labels = [printable(name, limit) for name in names]
    for label in {label for label in labels if labels.count(label) > 1}:
        alike = [i for i, other in enumerate(labels) if other == label]
        if len({names[i] for i in alike}) == 1:
            continue
        letters = itertools.zip_longest(*(names[i] for i in alike))
        start = max(next(k for k, same in enumerate(letters) if len(set(same)) > 1) - limit // 4, 1)
        for i, shorter in zip(alike, distinct_labels([names[i][start:] for i in alike], limit), strict=True):
            labels[i] = f"…{shorter}"
    return labels
