"""RATECallback: when to evaluate, and what to keep."""

import sys
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Callback
from torch import Tensor
from torch.utils.data import DataLoader

from rate_torch._base.checks import require_count
from rate_torch.engine.explainer import Sampling
from rate_torch.engine.processes import Processes
from rate_torch.inputs.features import Naming
from rate_torch.inputs.rows import Rows
from rate_torch.inputs.sources import Data
from rate_torch.inputs.trainer import training_rows
from rate_torch.posteriors import Posterior
from rate_torch.questions.discoveries.result import Discoveries
from rate_torch.questions.importance.question import Importance, MethodName, method_named
from rate_torch.questions.importance.result import RateResult

from .evaluator import Evaluator
from .publishing import log_folder, publish
from .record import Mailbox, Record
from .testing import Testing
from .timing import checks_after_this_step, checksum, monitors

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class RATECallback(Callback):
    """Ranks a Bayesian model's inputs by RATE at the end of training, and optionally along the way.

    It does not change the training: the final weights are bit for bit those of a run without it. A mistake in
    its set-up raises at the start of ``fit``. A later failure gives a warning, and training goes on.

    It logs ``rate/ess``, ``rate/fidelity`` and ``rate/stability``. If another callback monitors one of them,
    it evaluates whenever that callback checks.

    Args:
        every_n_epochs: Also evaluate after every this many epochs.
        fdr: With this false discovery rate, ``trainer.test`` fills :attr:`discoveries` and logs ``rate/discoveries``.
        subjects: A label for each test row, if several come from one subject.
        targets: Which part of a test batch is y. By default the second of two, or the one with a usual key.
        data: The rows to explain: a tensor, array, DataFrame, Dataset or DataLoader. By default the training set.
        posterior: A Posterior, or a callable that makes one from the LightningModule, such as ``MCDropout``.
            By default the one posterior that the module is or holds, as ``explain`` finds it.
        inputs: Which part of a batch is X: a position, a key, several of those, or a function. By default the first.
        keep_draws: Keep draws of f from the last evaluation as ``draws``: ``n_draws`` of them, or 256.
        dirpath: Where to write ``importance.csv`` and ``importance.png``, locally or remotely. By default the
            logger's folder.

    The other arguments are those of :func:`rate_torch.explain` and :func:`rate_torch.rate`.

    Example::

        callback = RATECallback(every_n_epochs=10)
        lightning.Trainer(max_epochs=50, callbacks=[callback]).fit(module, loader)
        print(callback.result)
    """

    def __init__(
        self,
        every_n_epochs: int | None = None,
        *,
        fdr: float | None = None,
        subjects: Sequence[Any] | None = None,
        targets: int | str | Callable[..., Any] | None = None,
        data: Data | None = None,
        posterior: Posterior | Callable[..., Any] | None = None,
        inputs: int | str | Sequence[int | str] | Callable[..., Any] | None = None,
        site: str | None = None,
        n_draws: int | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        outputs: Sequence[int] | None = None,
        keep_draws: bool = False,
        dirpath: str | Path | None = None,
        method: MethodName = "adaptive",
        names: Sequence[str] | None = None,
        groups: Mapping[str, Any] | None = None,
        nullify: Sequence[int | str] = (),
        rank: int | None = None,
        exact: bool = False,
        patch: int | None = None,
        group_axis: int | None = None,
        categorical: Sequence[int | str] = (),
    ) -> None:
        require_count("every_n_epochs", every_n_epochs)
        require_count("n_draws", n_draws, 2)
        self._testing = None if fdr is None else Testing(fdr, subjects, targets)
        self.every_n_epochs = every_n_epochs
        self.keep_draws = keep_draws
        self.dirpath = dirpath
        naming = Naming(names, groups, patch, group_axis, categorical)
        importance = Importance(method_named(method, rank, exact), nullify)
        sampling = Sampling(n_draws or importance.method.n_draws, seed, batch_size, outputs)
        self._kept = replace(sampling, n_draws=n_draws or Sampling.n_draws)
        self._evaluator = Evaluator(data, inputs, posterior, site, naming, sampling, importance)
        features = zlib.crc32(repr((list(groups or ()), nullify)).encode())
        self._state_key = f"RATECallback{(method, rank, exact, patch, outputs, features, data is None)}"
        if group_axis is not None or categorical:
            self._state_key += str((group_axis, list(categorical)))
        self._held = Record()
        self._mailbox = Mailbox()
        self._rows: Rows | None = None
        self._training_rows: Rows | None = None  # kept for the test, by when the trainer has let go of them
        self._loader: Any = None
        self._weights: list[int] = []
        # Until setup numbers them, this keeps apart callbacks that differ only in their data.
        self._key_suffix = "" if data is None else f"#{id(self)}"
        self._suffix = ""  # tells apart the metrics and files of a trainer's later RATECallbacks
        self._fitting = self._trained = self._stale = False

    @property
    def result(self) -> RateResult | None:
        """The latest result, or None before the first. Raises if the latest evaluation failed."""
        record = self._record
        if record.failure is not None:
            raise RuntimeError(f"{record.failure} Any earlier results are in `history`.")
        return record.history[-1] if record.history else None

    @property
    def history(self) -> list[RateResult]:
        """Every result of the run, oldest first."""
        return self._record.history

    @property
    def epochs(self) -> list[int]:
        """The number of epochs trained at each entry of ``history``."""
        return self._record.epochs

    @property
    def draws(self) -> Tensor | None:
        """With ``keep_draws=True``, the latest draws of f, with the rows in the order of the dataset."""
        return self._record.draws

    @property
    def discoveries(self) -> Discoveries | None:
        """With ``fdr=``, those of the latest ``trainer.test``, or None before it."""
        return self._record.discoveries

    def plot_history(self, k: int = 8, *, ax: "Axes | None" = None) -> "Axes":
        """Draw RATE over the epochs for the k features that lead at the end, and return the axes."""
        from rate_torch.views.history import plot_history

        if not self.history:
            raise ValueError("There is no history to plot yet. Fit with this callback first.")
        last = self.history[-1]
        leaders = [last.names.index(name) for name in last.top(k)]
        rates = torch.stack([result.rate[leaders] for result in self.history])
        return plot_history(self.epochs, rates.numpy(), last.top(k), last.drawn_threshold, ax)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._fitting = stage == "fit"
        ours = [callback for callback in trainer.callbacks if isinstance(callback, RATECallback)]
        self._suffix = _numbered(self, ours)
        self._key_suffix = _numbered(self, [other for other in ours if other._state_key == self._state_key])
        if self._fitting and trainer.current_epoch == 0:
            self._mailbox.receive()
            self._held = Record()

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._rows, self._trained = None, False
        if self._evaluator.posterior is None:
            self._evaluator.posterior_of(pl_module)

    def on_train_batch_start(self, trainer: Any, pl_module: Any, *_: Any) -> None:
        # Not in on_train_start, which comes before the module's own. The trainer may also reload its data.
        is_first = self._rows is None
        if is_first or (trainer.reload_dataloaders_every_n_epochs and trainer.train_dataloader is not self._loader):
            self._loader = trainer.train_dataloader
            with Processes.current().together():
                self._rows = training_rows(trainer, self._evaluator.data, self._evaluator.inputs)
                if self._testing is not None and isinstance(self._loader, DataLoader):
                    self._training_rows = training_rows(trainer, None, self._evaluator.inputs)
            if is_first:
                self._evaluator.rehearse(trainer, self._rows)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: Any) -> None:
        self._stale = True
        if not self._trained and self._rows is not None:
            self._trained = True
            self._held.discoveries = None  # they were those of other weights
            self._evaluator.rehearse(trainer, self._rows)
        if any(checks_after_this_step(trainer, monitor) for monitor in monitors(trainer)):
            self._evaluate(trainer, trainer.current_epoch + 1, _direct_log(trainer))

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        # Checkpoints that wait for validation are saved before the epoch's end.
        due = monitors(trainer) or (trainer.is_last_batch and self._is_due(trainer))
        if self._fitting and not trainer.sanity_checking and due:
            self._evaluate(trainer, trainer.current_epoch + 1, pl_module.log_dict)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._is_due(trainer) or (monitors(trainer) and not trainer.enable_validation):
            self._evaluate(trainer, trainer.current_epoch + 1, pl_module.log_dict)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # EarlyStopping decides after this callback's turn, and no checkpoint is saved later than this one.
        if self._fitting and trainer.should_stop and self._stale and "callbacks" in checkpoint:
            self._evaluate(trainer, trainer.current_epoch + 1, _direct_log(trainer))
            checkpoint["callbacks"][self.state_key] = self.state_dict()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._evaluate_final_weights(trainer, pl_module)

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        # Again, for hooks that came after ours. Not only here, because the module has now left its device.
        self._evaluate_final_weights(trainer, pl_module)
        self._fitting, self._rows, self._loader = False, None, None
        if trainer.is_global_zero:
            self._mailbox.send(self._held)

    def on_test_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self._testing is not None:
            record = self._record
            record.discoveries = None  # so that a failure leaves none from other weights or rows
            record.discoveries = self._testing.run(self._evaluator, trainer, self._training_rows)

    def on_test_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._testing is None or (found := self._held.discoveries) is None:
            return
        pl_module.log(f"rate/discoveries{self._suffix}", float(len(found.sets)), sync_dist=True)
        if trainer.is_global_zero:
            self._publish(trainer, found, "discoveries", trainer.current_epoch)
            self._mailbox.send(self._held)

    @property
    def state_key(self) -> str:
        """Differs between callbacks with different settings, so that a trainer can have several."""
        return self._state_key + self._key_suffix

    def state_dict(self) -> dict[str, Any]:
        return self._record.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the history for a resumed fit. Testing an earlier checkpoint leaves a finished run's alone."""
        if self._fitting or not self.history:
            self._held = Record.from_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_held": self._record, "_rows": None, "_training_rows": None, "_loader": None}

    @property
    def _record(self) -> Record:
        self._held = self._mailbox.receive() or self._held
        return self._held

    def _is_due(self, trainer: Any) -> bool:
        epochs = trainer.current_epoch + 1
        is_last = epochs == trainer.max_epochs or 0 < trainer.max_steps <= trainer.global_step or trainer.should_stop
        return bool(is_last or (self.every_n_epochs and epochs % self.every_n_epochs == 0))

    def _evaluate_final_weights(self, trainer: Any, module: Any) -> None:
        """Weight averaging swaps the weights after the last step. The result for the others is then replaced."""
        record = self._held
        if not self._stale and record.history and self._rows is not None and self._weights != checksum(module):
            self._stale = True
            if record.failure is None:
                del record.history[-1], record.epochs[-1]
        self._evaluate(trainer, trainer.current_epoch, _direct_log(trainer))

    def _evaluate(self, trainer: Any, epoch: int, log: Callable[..., None]) -> None:
        """Evaluate, unless nothing was trained since the last time. Nothing in here may stop the run."""
        if not self._stale or self._rows is None:
            return
        self._stale, record = False, self._held
        self._weights = checksum(trainer.lightning_module)
        try:
            with self._evaluator.explaining(trainer, self._rows) as explainer:
                result = self._evaluator.importance.of_model(explainer)
            if self.keep_draws:
                with replace(self._evaluator, sampling=self._kept).explaining(trainer, self._rows) as explainer:
                    record.draws = explainer.all_draws().cpu()
        except Exception as error:
            record.failure = f"RATECallback could not evaluate after epoch {epoch}. {type(error).__name__}: {error}"
            _report(record.failure)
            if monitors(trainer):  # a monitor raises if its metric is missing, so repeat the last
                log(record.metrics(self._suffix), sync_dist=True)
            return
        record.history.append(result)
        record.epochs.append(epoch)
        record.failure = None
        log(record.metrics(self._suffix), sync_dist=True)
        if trainer.is_global_zero:
            self._publish(trainer, result, "importance", epoch)

    def _publish(self, trainer: Any, result: RateResult | Discoveries, stem: str, epoch: int) -> None:
        try:
            folder = str(self.dirpath) if self.dirpath else log_folder(trainer.loggers, trainer.default_root_dir)
            publish(result, epoch, f"{stem}{self._suffix}", folder, trainer.loggers)
        except Exception as error:
            _report(f"RATECallback has its result, but could not write the table and figure: {error!r}")


def _numbered(callback: RATECallback, among: list[RATECallback]) -> str:
    return "" if among[0] is callback else f"_{among.index(callback) + 1}"


def _report(message: str) -> None:
    """Warn, and print the warning instead where a filter has turned warnings into errors."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    except RuntimeWarning:
        print(message, file=sys.stderr)


def _direct_log(trainer: Any) -> Callable[..., None]:
    """Return a stand-in for ``log_dict`` for the hooks in which Lightning forbids it."""

    def log(metrics: dict[str, float], **_: Any) -> None:
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        for each in trainer.loggers:
            each.log_metrics(metrics, step=trainer.global_step)

    return log
