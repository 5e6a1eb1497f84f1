"""The words that go with a result in a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Narrative:
    """How a result came about.

    Attributes:
        warning: What the reader must know before anything else.
        summary: Sentences on the model and its accuracy.
        notes: What was done to the data.
        settings: What is needed to repeat the run.
        top_k: Held-out accuracy with only the first k features, by k, and a sentence on how it was measured.
        row_names: The name of each row that has attributions.
        output_names: The name of each output.
    """

    title: str = "Feature importance"
    warning: str = ""
    summary: Sequence[str] = ()
    notes: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    top_k: tuple[Mapping[str, str], str] | None = None
    row_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
