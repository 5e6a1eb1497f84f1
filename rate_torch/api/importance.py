"""Which inputs matter, and the draws that the answer rests on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from rate_torch._base.arrays import Array
from rate_torch.api.finder import finder
from rate_torch.core.moments import Draws
from rate_torch.engine.explainer import Sampling, explaining
from rate_torch.engine.processes import Processes
from rate_torch.inputs.features import Columns, Groups, Naming
from rate_torch.inputs.rows import Selector
from rate_torch.inputs.sources import Data, Inputs
from rate_torch.linalg.source import Matrix
from rate_torch.posteriors.base import Model
from rate_torch.posteriors.inference_data import InferenceData
from rate_torch.questions.importance.question import Importance, MethodName, method_named
from rate_torch.questions.importance.result import RateResult


def rate(
    draws: Draws | InferenceData,
    X: Inputs | Matrix,
    *,
    variable: str | None = None,
    method: MethodName = "adaptive",
    names: Sequence[str] | None = None,
    groups: Groups | None = None,
    nullify: Columns = (),
    rank: int | None = None,
    exact: bool = False,
    patch: int | None = None,
    group_axis: int | None = None,
    categorical: Columns = (),
) -> RateResult:
    """Rank the features of X by RATE, from posterior draws of f at its rows.

    It projects the posterior of f on the features, and measures the KL divergence that setting each one's
    effect to zero causes (Crawford, Flaxman, Runcie and West 2019). The cost is O(n·p·min(n, p)).

    Args:
        draws: Joint draws of the noise-free f, of shape (T, n) or (T, n, C), or a torch MultivariateNormal over
            the n rows. C outputs are treated as separate functions. Or ArviZ data, or one of its variables.
        X: A tensor, array or DataFrame with n rows. Rows with several axes, such as images, are flattened.
        variable: The name of f in ArviZ data.
        method: ``"adaptive"``, or ``"paper"`` for the published method to the letter.
        names: A name for each column. By default a DataFrame's own, or x0, x1, …
        groups: Maps a name to the columns, by name or position, that are scored together.
        nullify: Features to set aside. They get 0, and the others are ranked without them.
        rank: Keep only this many singular values of X.
        exact: With ``method="paper"``, use equation S5 in place of its approximation S6.
        patch: For images, score squares of this many pixels a side, with all their channels.
        group_axis: Score each index of this axis of X as one feature, such as the channels of sequences.
        categorical: Columns that hold the codes of a category. A pandas category needs no mention.

    Returns:
        Each feature's RATE, with its effect size and any curves and interactions.

    >>> import torch
    >>> generator = torch.Generator().manual_seed(0)
    >>> X = torch.randn(300, 5, generator=generator)
    >>> draws = 2 * X[:, 3] + X[:, 1] ** 2 + 0.3 * torch.randn(100, 300, generator=generator)
    >>> result = rate(draws, X)
    >>> result.top(2), result.nonlinear
    (['x3', 'x1'], ('x1',))
    """
    return Importance(method_named(method, rank, exact), nullify).of_draws(
        draws, X, variable, Naming(names, groups, patch, group_axis, categorical)
    )[0]


def rate_orders(
    draws: Draws | InferenceData,
    X: Inputs | Matrix,
    n_orders: int,
    *,
    variable: str | None = None,
    method: MethodName = "adaptive",
    names: Sequence[str] | None = None,
    groups: Groups | None = None,
    nullify: Columns = (),
    rank: int | None = None,
    exact: bool = False,
    patch: int | None = None,
    group_axis: int | None = None,
    categorical: Columns = (),
) -> list[RateResult]:
    """Rank again and again, each time nullifying the last winner. The other arguments are those of :func:`rate`.

    Returns:
        RATE of orders 1 to ``n_orders``. They share one factorisation.

    >>> import torch
    >>> X = torch.randn(300, 3)
    >>> draws = 3 * X[:, 2] + X[:, 0] + 0.3 * torch.randn(100, 300)
    >>> [result.top(1) for result in rate_orders(draws, X, 2)]
    [['x2'], ['x0']]
    """
    importance = Importance(method_named(method, rank, exact), nullify)
    return importance.of_draws(draws, X, variable, Naming(names, groups, patch, group_axis, categorical), n_orders)


def explain(
    model: Model,
    X: Data,
    *,
    guide: Callable[..., Any] | None = None,
    samples: Mapping[str, Array] | None = None,
    site: str | None = None,
    output: Selector | None = None,
    inputs: Selector | None = None,
    n_draws: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    outputs: Sequence[int] | None = None,
    distributed: bool = True,
    method: MethodName = "adaptive",
    names: Sequence[str] | None = None,
    groups: Groups | None = None,
    nullify: Columns = (),
    rank: int | None = None,
    exact: bool = False,
    patch: int | None = None,
    group_axis: int | None = None,
    categorical: Columns = (),
) -> RateResult:
    """Rank the inputs of a trained model by RATE. The model and all global state are left as they were.

    The default method both projects f on the features and asks the model what replacing each one changes.

    Args:
        model: A Pyro model; a GP of Pyro, GPyTorch, BoTorch or scikit-learn; a forest; a laplace-torch fit; a module
            that holds one of these or draws its own weights; any
            :class:`~rate_torch.posteriors.Posterior`, or a function from rows to draws.
        X: The rows at which to explain it: a tensor, array, DataFrame, Dataset or DataLoader. For a model with
            several inputs, a tuple or dict of arrays.
        guide: A Pyro model's trained guide.
        samples: Instead of a guide, ``mcmc.get_samples()``.
        site: The site of a Pyro model that holds f, if it has several likelihoods.
        output: Which part of the model's return value is f, if that is a tuple or a dict.
        inputs: Which part of a DataLoader's batch is X: a position, a key, several of those, or a function.
            By default the first.
        n_draws: The most draws to use: by default 32, or 256 for the paper's method. Posteriors with exact
            moments use none.
        seed: Seeds the draws.
        batch_size: The most rows to give the model at once. It does not change the result.
        outputs: Explain only these outputs or classes.
        distributed: Under torch.distributed, share the rows among the processes, all of which must make this
            call. They may each pass all the rows, or each their own.

    The other arguments are those of :func:`rate`.

    Returns:
        Each feature's RATE, with its reliance, its effect size and any curves and interactions.

    >>> import torch
    >>> from rate_torch.models import BKRR
    >>> X = torch.randn(200, 4)
    >>> explain(BKRR().fit(X, X[:, 2].sin() + 0.1 * torch.randn(200)), X).top(1)
    ['x2']
    """
    importance = Importance(method_named(method, rank, exact), nullify)
    find = finder(model, X, inputs, guide=guide, samples=samples, site=site, output=output)
    sampling = Sampling(importance.method.n_draws if n_draws is None else n_draws, seed, batch_size, outputs)
    processes = Processes.met() if distributed else Processes()
    with explaining(find, Naming(names, groups, patch, group_axis, categorical), sampling, processes) as explainer:
        return importance.of_model(explainer)


def draw(
    model: Model,
    X: Data,
    *,
    guide: Callable[..., Any] | None = None,
    samples: Mapping[str, Array] | None = None,
    site: str | None = None,
    output: Selector | None = None,
    inputs: Selector | None = None,
    n_draws: int = 256,
    seed: int = 0,
    batch_size: int | None = None,
    noise: bool = False,
) -> Tensor:
    """Draw a model's f jointly at the rows of X. Class logits are centred over the classes.

    ``noise=True`` gives draws of y instead, with the likelihood's noise. The other arguments are those of
    :func:`explain`.

    Returns:
        Shape (T, n), or (T, n, C) for several outputs.

    >>> import torch
    >>> draw(lambda x, n_draws: torch.randn(n_draws, 3) @ x.T, torch.ones(5, 3), n_draws=20).shape
    torch.Size([20, 5])
    """
    find = finder(model, X, inputs, guide=guide, samples=samples, site=site, output=output)
    with explaining(find, Naming(), Sampling(n_draws, seed, batch_size), Processes()) as explainer:
        return explainer.all_draws(noise=noise)
