"""Regression problems with known inputs: 30 features, of which the first few matter."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.data import simulate_regression


@dataclass(frozen=True)
class Problem:
    X: Tensor
    f: Tensor
    y: Tensor
    causal: list[int]
    curved: list[int]
    pairs: list[tuple[int, int]]


def friedman(n, generator):
    X = torch.rand(n, 30, generator=generator)
    f = 10 * (math.pi * X[:, 0] * X[:, 1]).sin() + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    return Problem(X, f, f + torch.randn(n, generator=generator), [0, 1, 2, 3, 4], [2], [(0, 1)])


def web_appendix_d(n, generator):
    """The function of Ni, Stingo and Baladandayuthapani (2015), Web Appendix D, with σ² = 4."""
    made = simulate_regression(n, 30, seed=generator.initial_seed())
    return Problem(made.X.float(), made.f.float(), made.y.float(), [0, 1, 2, 3, 4], [1, 2, 3, 4], [])


def products(n, generator):
    X = torch.randn(n, 30, generator=generator)
    f = X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3]
    return Problem(X, f, f + 0.5 * torch.randn(n, generator=generator), [0, 1, 2, 3], [], [(0, 1), (2, 3)])


def autocorrelated(n, p, r, generator=None):
    """Return Gaussian columns whose neighbours correlate at r."""
    lags = (torch.arange(p)[:, None] - torch.arange(p)).abs()
    return torch.randn(n, p, generator=generator) @ torch.linalg.cholesky(r**lags).T


def correlated(n, generator):
    """Neighbouring features correlate at 0.8, and every causal one has null neighbours."""
    X = autocorrelated(n, 30, 0.8, generator)
    f = X[:, 2] + X[:, 8] ** 2 / 2 + (2 * X[:, 14]).sin() + X[:, 20] * X[:, 26] / 2
    return Problem(X, f, f + 0.5 * torch.randn(n, generator=generator), [2, 8, 14, 20, 26], [8, 14], [(20, 26)])


PROBLEMS = {
    "Friedman 1": friedman,
    "Web Appendix D": web_appendix_d,
    "Two products": products,
    "Correlated": correlated,
}
