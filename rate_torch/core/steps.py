"""The three steps of the paper's method, each on its own."""

from collections.abc import Callable

import torch
from torch import Tensor

from rate_torch._base.arrays import Array, as_rows, as_tensor
from rate_torch._base.checks import require_count
from rate_torch.core.fitting import fit_outputs
from rate_torch.core.method import Fit
from rate_torch.core.moments import Draws, as_moments, check_draws
from rate_torch.core.paper import PaperMethod
from rate_torch.core.sample import Sample
from rate_torch.linalg.basis import Factorisation
from rate_torch.linalg.design import design_of


def effect_size_analog(draws: Array, X: Array, *, rank: int | None = None) -> Tensor:
    """Project each draw of f on the columns of X: β = X†f (equation S4).

    Args:
        draws: Shape (T, n), or (T, n, C) for several outputs.
        X: Shape (n, p), used as given.
        rank: Keep only this many singular values of X.

    Returns:
        Shape (T, p), or (T, p, C).

    >>> X = torch.tensor([[1.0, 0.0], [0.0, 2.0], [0.0, 0.0]])
    >>> effect_size_analog(torch.tensor([[3.0, 4.0, 5.0]]), X)
    tensor([[3., 2.]], dtype=torch.float64)
    """
    require_count("rank", rank)
    X = as_rows(X).flatten(1)
    draws = as_tensor(draws, "draws")
    check_draws(draws, len(X))
    linear = Factorisation(design_of(X, standardise=False), rank)
    values = draws.to(X.device, torch.float64).movedim(1, -1)
    weights = values.reshape(-1, len(X)) @ linear.U / linear.basis.d
    return (linear.basis.V @ weights.T).dense().T.reshape(*values.shape[:-1], -1).movedim(-1, 1)


def precision_factor(draws: Draws, X: Array, *, rank: int | None = None) -> Tensor:
    """Return L, with Λ = LLᵀ the pseudo-inverse of the covariance of X†f (equation S9).

    The arguments are those of :func:`effect_size_analog`.

    Returns:
        Shape (p, k), where k is the rank of that covariance, or (C, p, k), padded with columns of zeros.

    >>> precision_factor([[1.0, 2.0], [1.5, 3.0], [2.0, 4.0]], [[1.0], [2.0]]).square()  # β is 1.5 ± ½
    tensor([[4.]], dtype=torch.float64)
    """
    return _per_output(draws, X, rank, lambda fit: fit.effects.W.dense() / fit.effects.variance.sqrt())


def alpha(draws: Draws, X: Array, *, rank: int | None = None) -> Tensor:
    """Return α_j = λ_jᵀ Λ₋ⱼ† λ_j, the rate at which the KLD grows with μ_j² (equation S6).

    The arguments are those of :func:`effect_size_analog`.

    Returns:
        Shape (p,), or (C, p).

    >>> alpha([[1.0, 0.0], [2.0, 2.0], [3.0, 1.0]], torch.eye(2))  # r² / (1 − r²) for effects that correlate at ½
    tensor([0.3333, 0.3333], dtype=torch.float64)
    """
    return _per_output(draws, X, rank, lambda fit: fit.per_column()[0])


def _per_output(draws: Draws, X: Array, rank: int | None, step: Callable[[Fit], Tensor]) -> Tensor:
    X = as_rows(X).flatten(1)
    sample = Sample.of(X, as_moments(draws, len(X)).to(X.device))
    parts = [step(fit) for fit in fit_outputs(PaperMethod(rank), sample)]
    width = max(part.shape[-1] for part in parts)
    return torch.stack([torch.nn.functional.pad(part, (0, width - part.shape[-1])) for part in parts]).squeeze(0)
