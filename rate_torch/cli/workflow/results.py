"""What a command has found."""

from collections.abc import Sequence
from dataclasses import dataclass

from rate_torch.questions.attributions.result import Attributions
from rate_torch.questions.curves.result import Curve
from rate_torch.questions.discoveries.result import Discoveries
from rate_torch.questions.importance.result import RateResult
from rate_torch.questions.pairs.result import Pairs


@dataclass(frozen=True)
class Findings:
    result: RateResult
    discoveries: Discoveries | None = None
    curves: Sequence[Curve] = ()
    pairs: Pairs | None = None
    attributions: Attributions | None = None
    explained_rows: Sequence[int] = ()
