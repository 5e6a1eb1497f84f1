"""The public functions. They load Pyro only when a model is passed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from rate_torch.core.inputs import as_matrix, as_rows, require_count
from rate_torch.core.moments import as_moments
from rate_torch.core.pipeline import Fit, Method
from rate_torch.core.source import ColumnSource
from rate_torch.core.stream import fit_moments
from rate_torch.features import Column, Groups, column_names
from rate_torch.processes import Processes
from rate_torch.result import RateResult
from rate_torch.rows import Rows, Selector
from rate_torch.scoring import Options, Scorer


def rate(
    draws: Any,
    X: Any,
    *,
    method: Method = "adaptive",
    names: Sequence[str] | None = None,
    groups: Groups | None = None,
    nullify: Column | Iterable[Column] = (),
    rank: int | None = None,
    exact: bool = False,
    patch: int | None = None,
) -> RateResult:
    """Rank the features of X by RATE, from posterior draws of f at its rows.

    It projects the posterior of f on the features, and measures the KL divergence that setting each one's
    effect to zero causes (Crawford, Flaxman, Runcie and West 2019). The cost is O(n·p·min(n, p)).

    Args:
        draws: Joint draws of the noise-free f, of shape (T, n) or (T, n, C), or a torch MultivariateNormal over
            the n rows. C outputs are treated as separate functions.
        X: A tensor, array or DataFrame with n rows. Rows with several axes, such as images, are flattened.
        method: ``"adaptive"``, or ``"paper"`` for the published method to the letter.
        names: A name for each column. By default a DataFrame's own, or x0, x1, …
        groups: Maps a name to the columns, by name or position, that are scored together.
        nullify: Features to set aside. They get 0, and the others are ranked without them.
        rank: Keep only this many singular values of X.
        exact: With ``method="paper"``, use equation S5 in place of its approximation S6.
        patch: For images, score squares of this many pixels a side, with all their channels.

    >>> import torch
    >>> generator = torch.Generator().manual_seed(0)
    >>> X = torch.randn(300, 5, generator=generator)
    >>> draws = 2 * X[:, 3] + X[:, 1] ** 2 + 0.3 * torch.randn(100, 300, generator=generator)
    >>> result = rate(draws, X)
    >>> result.top(2), result.nonlinear
    (['x3', 'x1'], ('x1',))
    """
    scorer, fits = _fit(draws, X, Options(method, names, groups, nullify, rank, exact, patch))
    return scorer.score(fits)


def rate_orders(draws: Any, X: Any, n_orders: int, **options: Any) -> list[RateResult]:
    """Return RATE of orders 1 to ``n_orders``. Each order nullifies the winners of those before it.

    All orders share one factorisation. ``options`` are those of :func:`rate`.
    """
    require_count("n_orders", n_orders)
    scorer, fits = _fit(draws, X, Options(**options))
    fits, nullified = list(fits), scorer.nullified.clone()
    results = [scorer.score(fits)]
    if n_orders > (available := int(results[0].scored.sum())):
        raise ValueError(f"There are {available} features to rank, so n_orders cannot be {n_orders}.")
    while len(results) < n_orders:
        nullified[results[-1].kld.argmax()] = True
        results.append(scorer.score(fits, nullified))
    return results


def _fit(draws: Any, X: Any, options: Options) -> tuple[Scorer, Iterable[Fit]]:
    rows = X if isinstance(X, ColumnSource) else as_rows(X)
    moments = as_moments(draws, len(rows)).to(rows.device)
    scorer = Scorer(options, rows.shape[1:], column_names(X))
    return scorer, fit_moments(moments, as_matrix(rows), options.method, options.rank)


def explain(
    model: Any,
    X: Any,
    *,
    guide: Callable[..., Any] | None = None,
    samples: Mapping[str, Any] | None = None,
    site: str | None = None,
    inputs: Selector | None = None,
    n_draws: int = 256,
    seed: int = 0,
    batch_size: int | None = None,
    outputs: Sequence[int] | None = None,
    distributed: bool = True,
    **options: Any,
) -> RateResult:
    """Rank the inputs of a trained model by RATE. The model and all global state are left as they were.

    Args:
        model: A Pyro model, a Pyro or GPyTorch GP, a module that holds one of these, any
            :class:`~rate_torch.posteriors.Posterior`, or a function from rows to draws.
        X: The rows at which to explain it: a tensor, array, DataFrame, Dataset or DataLoader.
        guide: A Pyro model's trained guide.
        samples: Instead of a guide, ``mcmc.get_samples()``.
        site: The site of a Pyro model that holds f, if it has several likelihoods.
        inputs: Which part of a DataLoader's batch is X: a position, a key or a function. By default the first.
        n_draws: The most draws to use. Posteriors with exact moments use none.
        seed: Seeds the draws.
        batch_size: The most rows to give the model at once. It does not change the result.
        outputs: Explain only these outputs or classes.
        distributed: Under torch.distributed, share the rows among the processes, all of which must make this
            call. They may each pass all the rows, or each their own.
        options: Those of :func:`rate`.
    """
    from rate_torch.explaining import Sampling, fit_posterior, shared_example
    from rate_torch.posteriors import as_posterior

    settings, sampling = Options(**options), Sampling(n_draws, seed, batch_size, outputs)
    processes = Processes.current() if distributed else Processes()
    processes.meet()
    with processes.together():
        posterior = as_posterior(model, guide=guide, samples=samples, site=site)
        rows = Rows.of(X, inputs=inputs)
    example = shared_example(rows, processes)
    scorer = Scorer(settings, example.shape[1:], rows.labels, seed=seed, outputs=outputs)
    return scorer.score(fit_posterior(posterior, rows, sampling, settings, processes, example))


def draw(
    model: Any,
    X: Any,
    *,
    guide: Callable[..., Any] | None = None,
    samples: Mapping[str, Any] | None = None,
    site: str | None = None,
    inputs: Selector | None = None,
    n_draws: int = 256,
    seed: int = 0,
    batch_size: int | None = None,
    noise: bool = False,
) -> Tensor:
    """Return joint draws of a model's f at the rows of X, with shape (T, n) or (T, n, C).

    Class logits are centred over the classes. ``noise=True`` gives draws of y instead, with the likelihood's
    noise. The other arguments are those of :func:`explain`.
    """
    from rate_torch.explaining import Sampling, draw_rows
    from rate_torch.posteriors import as_posterior

    posterior = as_posterior(model, guide=guide, samples=samples, site=site)
    return draw_rows(posterior, Rows.of(X, inputs=inputs), Sampling(n_draws, seed, batch_size), noise=noise)
