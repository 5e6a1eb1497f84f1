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
    """

    title: str = "Feature importance"
    warning: str = ""
    summary: Sequence[str] = ()
    notes: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
