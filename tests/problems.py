"""Small problems with a known answer."""

import torch


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def draws_around(f, *, sd=0.3, n_draws=200, seed=1):
    """Return draws whose mean is f plus one draw's worth of error, as a posterior's would be."""
    noise = sd * normal(n_draws + 1, len(f), seed=seed)
    return f + noise[0] + noise[1:]


def linear_problem(n=60, p=8, n_draws=200, seed=0):
    X = normal(n, p, seed=seed)
    return draws_around(2 * X[:, 0] - X[:, 1], n_draws=n_draws, seed=seed + 1), X


def curved_problem(n=400, p=8, seed=0):
    """x0 is linear, x1 is curved, and x2 and x3 act only together."""
    X = normal(n, p, seed=seed)
    return draws_around(X[:, 0] + X[:, 1] ** 2 + 1.5 * X[:, 2] * X[:, 3], seed=seed + 1), X
