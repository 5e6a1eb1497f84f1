"""The ranking as plain text."""

from collections.abc import Sequence

_PARTNERS = 3


def ranking(rows: Sequence[tuple[str, float, bool, Sequence[str]]], n_features: int) -> str:
    """Lay out rows of (name, RATE, whether it is curved, the features that it interacts with)."""
    width = max(len(printable(name)) for name in ("feature", *(row[0] for row in rows)))
    lines = [f"{'feature':<{width}}    RATE"]
    for name, rate, curved, partners in rows:
        notes = ["curved"] if curved else []
        if partners:
            more = ", …" if len(partners) > _PARTNERS else ""
            notes.append(f"interacts with {', '.join(map(printable, partners[:_PARTNERS]))}{more}")
        lines.append(f"{printable(name):<{width}}  {rate:.4f}  {'; '.join(notes)}".rstrip())
    if n_features > len(rows):
        lines.append(f"… and {n_features - len(rows):,} more")
    return "\n".join(lines)


def printable(name: str, limit: int = 48) -> str:
    """Return a name on one line, with control characters spelled out and the middle of a long one cut."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in name)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
