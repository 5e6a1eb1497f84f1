"""Writing a result to the log folder and to TensorBoard."""

from collections.abc import Sequence
from typing import Any

import fsspec
from matplotlib.figure import Figure

from rate_torch.questions.discoveries.result import Discoveries
from rate_torch.questions.importance.result import RateResult
from rate_torch.views.bars import bars_size
from rate_torch.views.figures import file_axes
from rate_torch.views.image import IMAGE_SIZE
from rate_torch.views.tables import write_csv

_BARS = 20


def log_folder(loggers: Sequence[Any], default: str) -> str | None:
    """Return the first logger's folder, or None without a logger. ``trainer.log_dir`` would wait for all ranks."""
    real = [logger for logger in loggers if type(logger).__name__ != "DummyLogger"]
    return str(real[0].log_dir or real[0].save_dir or default) if real else None


def publish(
    result: RateResult | Discoveries, epoch: int, stem: str, folder: str | None, loggers: Sequence[Any]
) -> None:
    """Write ``stem``.csv and ``stem``.png into a local or remote folder, and show both in any TensorBoard logger."""
    # By class, because a DummyLogger claims to have every method.
    boards = [log for log in loggers if any(c.__name__ == "TensorBoardLogger" for c in type(log).__mro__)]
    if folder is None and not boards:
        return
    figure = _figure(result)
    if folder is not None:
        files, path = fsspec.core.url_to_fs(folder)
        files.makedirs(path, exist_ok=True)
        with files.open(f"{path}/{stem}.csv", "wb") as table:
            write_csv(result.to_frame(), table)
        with files.open(f"{path}/{stem}.png", "wb") as picture:
            figure.savefig(picture, format="png")
    for board in boards:
        board.experiment.add_figure(f"rate/{stem}", figure, epoch, close=False)
        board.experiment.add_text(f"rate/{stem}", "\n".join(f"    {line}" for line in repr(result).split("\n")), epoch)


def _figure(result: RateResult | Discoveries) -> Figure:
    if isinstance(result, RateResult) and result.is_image:
        figure, ax = file_axes(IMAGE_SIZE)
        result.plot_image(ax=ax)
    else:
        figure, ax = file_axes(bars_size(min(len(result.names), _BARS)))
        result.plot(_BARS, ax=ax)
    return figure
