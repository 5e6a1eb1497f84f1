"""Discoveries on a trainer's test set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rate_torch._base.checks import require_fdr
from rate_torch._base.progress import progress_bar
from rate_torch.engine.explainer import Sampling, explaining
from rate_torch.engine.processes import Processes
from rate_torch.inputs.rows import Rows, Selector
from rate_torch.inputs.trainer import testing_rows
from rate_torch.questions.discoveries.held_out import HeldOut
from rate_torch.questions.discoveries.question import find_discoveries
from rate_torch.questions.discoveries.result import Discoveries

from .evaluator import Evaluator


@dataclass(frozen=True)
class Testing:
    """The callback's options for :func:`rate_torch.discover`."""

    fdr: float
    subjects: Sequence[Any] | None
    targets: Selector | None

    def __post_init__(self) -> None:
        require_fdr(self.fdr)

    def run(self, evaluator: Evaluator, trainer: Any, background: Rows | None) -> Discoveries:
        """Every process reads all the rows, and so finds the same."""
        rows = testing_rows(trainer, evaluator.inputs)
        sampling = Sampling(seed=evaluator.sampling.seed, batch_size=evaluator.sampling.batch_size)
        with explaining(
            lambda: (evaluator.posterior_of(trainer.lightning_module), rows), evaluator.naming, sampling, Processes()
        ) as explainer:
            held_out = HeldOut.read(explainer, None, self.targets, background, self.subjects)
            is_shown = trainer.is_global_zero and trainer.progress_bar_callback is not None
            with progress_bar("Testing features", is_shown) as progress:
                return find_discoveries([explainer], held_out, self.fdr, progress)
