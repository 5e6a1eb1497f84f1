"""The three steps of the paper's method, each on its own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rate_torch.core.inputs import as_rows, as_tensor
from rate_torch.core.moments import as_moments, check_draws
from rate_torch.core.pipeline import Fit, factorise, fit_outputs


def effect_size_analog(draws: Any, X: Any, *, rank: int | None = None) -> Tensor:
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
    X, draws = as_rows(X).flatten(1), as_tensor(draws, "draws")
    check_draws(draws, len(X))
    linear = factorise(X, "paper", rank)
    values = draws.to(X.device, torch.float64).movedim(1, -1)
    weights = linear.coordinates(values.reshape(-1, len(X))) / linear.basis.d
    return (linear.basis.V @ weights.T).dense().T.reshape(*values.shape[:-1], -1).movedim(-1, 1)


def precision_factor(draws: Any, X: Any, *, rank: int | None = None) -> Tensor:
    """Return L, with Λ = LLᵀ the pseudo-inverse of the covariance of X†f (equation S9).

    It has shape (p, k), where k is the rank of that covariance. With several outputs it has shape (C, p, k),
    padded with columns of zeros. The arguments are those of :func:`effect_size_analog`.
    """
    return _per_output(draws, X, rank, lambda fit: fit.effects.W.dense() / fit.effects.variance.sqrt())


def alpha(draws: Any, X: Any, *, rank: int | None = None) -> Tensor:
    """Return α_j = λ_jᵀ Λ₋ⱼ† λ_j, the rate at which the KLD grows with μ_j² (equation S6).

    It has shape (p,), or (C, p). The arguments are those of :func:`effect_size_analog`.
    """
    return _per_output(draws, X, rank, lambda fit: fit.per_column()[0])


def _per_output(draws: Any, X: Any, rank: int | None, step: Callable[[Fit], Tensor]) -> Tensor:
    X = as_rows(X).flatten(1)
    parts = [step(fit) for fit in fit_outputs(as_moments(draws, len(X)).to(X.device), X, "paper", rank)]
    width = max(part.shape[-1] for part in parts)
    return torch.stack([torch.nn.functional.pad(part, (0, width - part.shape[-1])) for part in parts]).squeeze(0)
