"""How the inputs act: on one prediction, along their range, and in pairs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rate_torch._base.arrays import Array
from rate_torch._base.progress import Progress, progress_bar
from rate_torch.api.finder import finder
from rate_torch.engine.explainer import Sampling, explaining
from rate_torch.engine.processes import Processes
from rate_torch.inputs.features import Column, Columns, Groups, Naming
from rate_torch.inputs.rows import Selector
from rate_torch.inputs.sources import Data, rows_of
from rate_torch.posteriors.base import Model
from rate_torch.questions.attributions.question import attributions
from rate_torch.questions.attributions.result import Attributions
from rate_torch.questions.curves.question import accumulated_effect
from rate_torch.questions.curves.result import Curve
from rate_torch.questions.pairs.question import interactions
from rate_torch.questions.pairs.result import Pairs


def attribute(
    model: Model,
    X: Data,
    *,
    background: Data | None = None,
    tolerance: float = 0.02,
    guide: Callable[..., Any] | None = None,
    samples: Mapping[str, Array] | None = None,
    site: str | None = None,
    output: Selector | None = None,
    inputs: Selector | None = None,
    n_draws: int = 32,
    seed: int = 0,
    batch_size: int | None = None,
    outputs: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    groups: Groups | None = None,
    patch: int | None = None,
    group_axis: int | None = None,
    categorical: Columns = (),
    progress: bool | Progress = True,
) -> Attributions:
    """Share out each row's prediction among the features: the Shapley values of f, with their posterior sd.

    A feature that is left out of a coalition takes its value from a background row.

    Args:
        model: Anything that :func:`explain` takes, or a plain torch module.
        X: The rows to explain.
        background: The rows to compare with, such as the training set. By default X itself.
        tolerance: The sampling error to allow, relative to the size of a row's values. 0 evaluates every coalition.
        progress: Whether to show a bar on long work, or a function that hears what share is done.

    The other arguments are those of :func:`explain` and :func:`rate`.

    Returns:
        Values of shape (rows, features), which add up to the posterior mean of f less ``base``.

    >>> import torch
    >>> product = lambda x: (x[:, 0] * x[:, 1] + x[:, 2])[None]
    >>> attribute(product, [[2.0, 3.0, 1.0]], background=torch.zeros(1, 3)).values.float()
    tensor([[3., 3., 1.]])
    """
    find = finder(model, X, inputs, may_be_fixed=True, guide=guide, samples=samples, site=site, output=output)
    naming = Naming(names, groups, patch, group_axis, categorical)
    with (
        explaining(find, naming, Sampling(n_draws, seed, batch_size, outputs), Processes()) as explainer,
        progress_bar("Attributing", progress) as advance,
    ):
        return attributions(explainer, None if background is None else rows_of(background, inputs), tolerance, advance)


def curve(
    model: Model,
    X: Data,
    feature: Column,
    *,
    by: Column | None = None,
    guide: Callable[..., Any] | None = None,
    samples: Mapping[str, Array] | None = None,
    site: str | None = None,
    output: Selector | None = None,
    inputs: Selector | None = None,
    n_draws: int = 64,
    seed: int = 0,
    batch_size: int | None = None,
    outputs: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    groups: Groups | None = None,
    patch: int | None = None,
    group_axis: int | None = None,
    categorical: Columns = (),
    progress: bool | Progress = True,
) -> Curve:
    """Trace what one feature does to f: its accumulated local effect, with a 95% band.

    Each row is moved only a little, so correlated features are not pushed where no data lies.

    Args:
        model: Anything that :func:`explain` takes, or a plain torch module.
        X: The rows to average over.
        feature: A name or a column's position. It may be a category, or a group of one category's indicators.
        by: A second feature, which splits the rows. Curves of different shapes show an interaction.

    The other arguments are those of :func:`attribute`, :func:`explain` and :func:`rate`.

    Returns:
        The effect at each value, centred over the rows.

    >>> import torch
    >>> X = torch.tensor([[0.0, 5.0], [1.0, 7.0], [2.0, 6.0]])
    >>> curve(lambda x: (3 * x[:, 0] + x[:, 1])[None], X, "x0").mean.float()
    tensor([-3.,  0.,  3.])
    """
    find = finder(model, X, inputs, may_be_fixed=True, guide=guide, samples=samples, site=site, output=output)
    naming = Naming(names, groups, patch, group_axis, categorical)
    with (
        explaining(find, naming, Sampling(n_draws, seed, batch_size, outputs), Processes()) as explainer,
        progress_bar("Tracing", progress) as advance,
    ):
        return accumulated_effect(explainer, feature, by, advance)


def pairs(
    model: Model,
    X: Data,
    *,
    guide: Callable[..., Any] | None = None,
    samples: Mapping[str, Array] | None = None,
    site: str | None = None,
    output: Selector | None = None,
    inputs: Selector | None = None,
    n_draws: int = 32,
    seed: int = 0,
    batch_size: int | None = None,
    outputs: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    groups: Groups | None = None,
    patch: int | None = None,
    group_axis: int | None = None,
    categorical: Columns = (),
    progress: bool | Progress = True,
) -> Pairs:
    """Measure how much of the variance of f each pair of features makes together, beyond their own effects.

    Up to 40 features are all paired. Of more, the leaders are, with those that a screen shows to interact. The
    arguments are those of :func:`attribute`, :func:`explain` and :func:`rate`.

    Returns:
        The 66 strongest pairs, each with its 95% interval.

    >>> import torch
    >>> table = pairs(lambda x: (x[:, 0] + x[:, 1] * x[:, 3])[None], torch.randn(500, 4)).to_frame()
    >>> table["first"][0], table["second"][0]
    ('x1', 'x3')
    """
    find = finder(model, X, inputs, may_be_fixed=True, guide=guide, samples=samples, site=site, output=output)
    naming = Naming(names, groups, patch, group_axis, categorical)
    with (
        explaining(find, naming, Sampling(n_draws, seed, batch_size, outputs), Processes()) as explainer,
        progress_bar("Measuring pairs", progress) as advance,
    ):
        return interactions(explainer, advance)
