"""A progress bar for long work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

#: Hears what share of the work is done.
Progress = Callable[[float], None]

#: Seconds before the bar appears.
_DELAY = 1.0


@contextmanager
def progress_bar(description: str, progress: bool | Progress) -> Iterator[Progress]:
    """Yield the user's own function, or one that draws a bar in a terminal or a notebook."""
    if callable(progress):
        yield progress
        return
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(
        desc=description, total=1, delay=_DELAY, leave=False, bar_format=layout, disable=None if progress else True
    ) as bar:

        def advance(share: float) -> None:
            bar.update(max(min(share, 1) - bar.n, 0))

        yield advance


def part_of(progress: Progress, start: float, stop: float) -> Progress:
    """Return the function for a step that takes the whole from ``start`` to ``stop``."""
    return lambda share: progress(start + share * (stop - start))
