"""Problems on which f at the given rows does not show what the network reads. The default was tuned on them."""

import scipy.linalg
import torch

from benchmarks.peers.problem import regression
from rate_torch.linalg.design import standardised


def derived_columns():
    """The table also holds a transform of each of five causes, which the network is not given."""
    X = torch.cat([torch.randn(1000, 2).exp(), torch.randn(1000, 18)], 1)
    derived = torch.stack([X[:, 0].log(), X[:, 1].sqrt(), X[:, 2].square(), X[:, 3] * X[:, 4], X[:, 5].tanh()], 1)
    f = standardised(derived) @ torch.linspace(1, 0.4, 5)
    return regression(torch.cat([X, derived], 1), f, range(6), unread=range(20, 25))


def embedded():
    """Six categories of 30 levels as codes, which go through embeddings, and 14 numbers."""
    codes, numbers = torch.randint(30, (1500, 6)), torch.randn(1500, 14)
    levels = torch.randn(2, 30)
    f = 2 * levels[0, codes[:, 0]] + 0.4 * levels[1, codes[:, 1]] + 0.6 * numbers[:, 0] + 0.3 * numbers[:, 1].square()
    return regression(torch.cat([codes, numbers], 1), f, [0, 1, 6, 7], explained=0.8, n_codes=6)


def volatility():
    """Twelve steps of ten channels, read by a GRU. The target is mostly one channel's spread."""
    X = torch.randn(1000, 12, 10) * (0.5 * torch.randn(1000, 1, 10)).exp()
    f = standardised(X[:, :, 0].std(1)) + 0.4 * standardised(X[:, :, 1].mean(1)) + 0.3 * standardised(X[:, -1, 2])
    return regression(X, f, range(3), explained=0.8, owner=torch.arange(10).repeat(12))


def factorial():
    """A two-level design of 128 runs and 15 factors, in which the product of any two factors is a third."""
    X = torch.tensor(scipy.linalg.hadamard(128)[:, 1:16]).float()
    causal = torch.randperm(15)[:4]
    return regression(X, X[:, causal] @ torch.linspace(1, 0.4, 4), causal, explained=0.8)


def sizes():
    """Four measures of size correlate at 0.97 and make most of the price. Two of twelve grades make the rest."""
    size = torch.randn(1500, 1) + 0.17 * torch.randn(1500, 4)
    grades = torch.randint(7, (1500, 12)).float()
    f = (size.mean(1) / 2).exp() * (1 + 0.06 * grades[:, 0] + 0.03 * grades[:, 1])
    return regression(torch.cat([size, grades], 1), f, range(6), explained=0.9)


PROBLEMS = [derived_columns, embedded, volatility, factorial, sizes]
