"""What the callback has measured, and how that reaches checkpoints and the process that spawned the run."""

import os
import tempfile
import uuid
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rate_torch.questions.discoveries.result import Discoveries
from rate_torch.questions.importance.result import RateResult


@dataclass
class Record:
    """The results so far, the epochs trained at each, the last draws, any failure, and the test's discoveries."""

    history: list[RateResult] = field(default_factory=list)
    epochs: list[int] = field(default_factory=list)
    draws: Tensor | None = None
    failure: str | None = None
    discoveries: Discoveries | None = None

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {
            "history": [result.state_dict() for result in self.history],
            "epochs": list(self.epochs),
        }
        return state if self.discoveries is None else state | {"discoveries": self.discoveries.state_dict()}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> "Record":
        history = [RateResult.from_state_dict(result) for result in state["history"]]
        found = Discoveries.from_state_dict(state["discoveries"]) if "discoveries" in state else None
        return cls(history, list(state["epochs"]), state.get("draws"), state.get("failure"), found)

    def metrics(self, suffix: str) -> dict[str, float]:
        """Return the figures to log. Stability is the share of RATE that stayed on the same features."""
        figures = {"ess": 100.0, "fidelity": 0.0, "stability": 0.0}  # those of a model that has learned nothing
        if self.history:
            *earlier, result = self.history[-2:]
            figures |= {"ess": result.ess, "fidelity": result.fidelity}
            if earlier and earlier[0].names == result.names:
                figures["stability"] = float(torch.minimum(earlier[0].rate, result.rate).sum())
        return {f"rate/{name}{suffix}": value for name, value in figures.items()}


class Mailbox:
    """A temporary file through which a spawned process returns its record, which Lightning does not do."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.path = Path(tempfile.gettempdir()) / f"rate_torch_{uuid.uuid4().hex}.pt"
        weakref.finalize(self, _discard, self.path, self.owner)

    def send(self, record: Record) -> None:
        if os.getpid() != self.owner:
            self.path.touch(mode=0o600)
            torch.save({**record.state_dict(), "draws": record.draws, "failure": record.failure}, self.path)

    def receive(self) -> Record | None:
        if os.getpid() != self.owner or not self.path.exists():
            return None
        record = Record.from_state_dict(torch.load(self.path, weights_only=True))
        self.path.unlink()
        return record


def _discard(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        path.unlink(missing_ok=True)
