"""Which inputs are real."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rate_torch._base.arrays import Array
from rate_torch._base.checks import require_fdr
from rate_torch._base.progress import Progress, progress_bar
from rate_torch.api.finder import finder
from rate_torch.engine.explainer import Sampling, explaining
from rate_torch.engine.processes import Processes
from rate_torch.inputs.features import Columns, Groups, Naming
from rate_torch.inputs.rows import Selector
from rate_torch.inputs.sources import Data, rows_of
from rate_torch.posteriors.base import Model
from rate_torch.questions.discoveries.held_out import HeldOut
from rate_torch.questions.discoveries.question import find_discoveries
from rate_torch.questions.discoveries.result import Discoveries


def discover(
    model: Model,
    X: Data,
    y: Array | None = None,
    *,
    fdr: float = 0.1,
    background: Data | None = None,
    subjects: Array | None = None,
    guide: Callable[..., Any] | None = None,
    samples: Mapping[str, Array] | None = None,
    site: str | None = None,
    output: Selector | None = None,
    inputs: Selector | None = None,
    targets: Selector | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    names: Sequence[str] | None = None,
    groups: Groups | None = None,
    patch: int | None = None,
    group_axis: int | None = None,
    categorical: Columns = (),
    progress: bool | Progress = True,
) -> Discoveries:
    """Find the features that y depends on, given all the others, at a controlled false discovery rate.

    It asks whether the part of f that only a feature can explain predicts y on held-out rows. Nothing is refitted.
    Features that the rows cannot tell apart are reported as a set, of which at least one is real.

    Args:
        model: Anything that :func:`explain` takes, or a plain torch module.
        X: Rows that the model was neither trained nor tuned on.
        y: Their targets: numbers, counts, class numbers, or a column for each output. A DataLoader brings its own.
        fdr: The expected share of false discoveries to allow.
        background: The training rows, without targets. They help to learn how the features depend on each other.
        subjects: A label for each row, if several rows come from one subject. No subject may be in the training set.
        targets: Which part of a DataLoader's batch is y. By default the second of two, or the one with a usual key.
        progress: Whether to show a bar on long work, or a function that hears what share is done.

    The other arguments are those of :func:`explain` and :func:`rate`.

    Returns:
        The discoveries, and a p-value for each feature.

    >>> import torch
    >>> from rate_torch.models import BKRR
    >>> X = torch.randn(500, 4, generator=torch.Generator().manual_seed(0))
    >>> y = X[:, 2].sin() + 0.3 * torch.randn(500, generator=torch.Generator().manual_seed(1))
    >>> discover(BKRR().fit(X[:300], y[:300]), X[300:], y[300:], fdr=0.01, background=X[:300]).sets
    [('x2',)]
    """
    require_fdr(fdr)
    find = finder(model, X, inputs, may_be_fixed=True, guide=guide, samples=samples, site=site, output=output)
    naming = Naming(names, groups, patch, group_axis, categorical)
    with explaining(find, naming, Sampling(seed=seed, batch_size=batch_size), Processes()) as explainer:
        training = None if background is None else rows_of(background, inputs)
        held_out = HeldOut.read(explainer, y, targets, training, subjects)
        with progress_bar("Testing features", progress) as advance:
            return find_discoveries([explainer], held_out, fdr, advance)
