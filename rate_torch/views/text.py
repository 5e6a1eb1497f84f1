"""The ranking as plain text."""

from collections.abc import Sequence
from dataclasses import dataclass

_PARTNERS, _MEMBERS = 3, 4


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

    def label(self, limit: int = 48) -> str:
        more = f" + {len(self.members) - 1} more" if self.members else ""
        return printable(self.name, limit - len(more)) + more

    def remarks(self) -> str:
        remarks = ["move together"] * bool(self.members) + ["curved"] * self.curved
        if self.partners:
            more = ", …" if len(self.partners) > _PARTNERS else ""
            remarks.append(f"interacts with {', '.join(map(printable, self.partners[:_PARTNERS]))}{more}")
        return "; ".join(remarks)


def ranking(lines: Sequence[Line], n_features: int) -> str:
    """Lay out the lines as a table. A cluster's leading members follow it, indented."""
    shown = []
    for line in lines:
        shown += [(line.label(), line), *((f"  {member.label()}", member) for member in line.members[:_MEMBERS])]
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
