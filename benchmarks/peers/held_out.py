"""Problems that were written after the default method was fixed. Do not tune on them: write new ones."""

import math

import torch
from sklearn import datasets
from torch.nn import functional

from benchmarks.peers.problem import classification, regression
from examples import real_data
from rate_torch.linalg.design import standardised


def wines():
    """The 13 measurements of 178 wines, four times over with a little noise, and as many shuffled copies."""
    real = standardised(torch.tensor(datasets.load_wine().data).float()).repeat(4, 1) + 0.3 * torch.randn(712, 13)
    X, causal = torch.cat([real, real[torch.randperm(712)]], 1), torch.randperm(26)[:6]
    a, b, c, d, e, f = X[:, causal].T
    return regression(X, a + functional.softplus(2 * b) + torch.minimum(c, d) + e * f.tanh(), causal)


def blocks():
    """Twelve blocks of five inputs that correlate at 0.8. Five blocks hold one cause each."""
    X = 0.8**0.5 * torch.randn(1200, 12).repeat_interleave(5, 1) + 0.2**0.5 * torch.randn(1200, 60)
    a, b, c, d, e = X[:, 0:25:5].T
    return regression(X, 0.8 * a - b.abs() + (c > 0.3) + 0.6 * d * e, range(0, 25, 5))


def categories():
    """Ten categories of 2 to 20 levels, one-hot, and ten numbers. Two of the categories interact."""
    n, sizes = 1200, list(range(2, 22, 2))
    codes, numbers = [torch.randint(size, (n,)) for size in sizes], torch.randn(n, 10)
    pair = standardised(torch.randn(2, 4)[codes[0], codes[1]])
    f = pair + 0.4 * standardised(torch.randn(10)[codes[4]]) + 0.3 * standardised(torch.randn(18)[codes[8]])
    X, owner = torch.cat([*map(functional.one_hot, codes, sizes), numbers], 1), torch.tensor(sizes + [1] * 10)
    return regression(
        X, f + numbers[:, 0].sin() / 2, [0, 1, 4, 8, 10], explained=0.5, owner=torch.repeat_interleave(owner)
    )


def pareto():
    """Positive inputs with a tail index of 1.5, as claims and city sizes have."""
    X = torch.rand(1500, 25).clamp(min=1e-6) ** (-1 / 1.5)
    a, b, c, d, e = X[:, :5].T
    return regression(X, a.log() + 2 / b + 2 * c / (c + d) + (e > 3), range(5), explained=0.7)


def parity():
    """The sign of a product of three uniform inputs, beside two weak slopes."""
    X = 2 * torch.rand(2500, 15) - 1
    return regression(X, X[:, :3].prod(1).sign() + 0.3 * X[:, 3] + 0.15 * X[:, 4], range(5), explained=0.7)


def expression():
    """150 samples of 250 genes, which share ten factors."""
    X = torch.randn(150, 10) @ torch.randn(10, 250) / 5 + torch.randn(150, 250)
    return regression(X, X[:, :4].sum(1) + 1.5 * X[:, 4].relu() - 2 * X[:, 5].tanh(), range(6), explained=0.8)


def rings():
    """Two classes that differ in their distance from the origin in three of 30 inputs, and along two more."""
    X = torch.randn(1500, 30)
    return classification(
        X, 2.5 * (X[:, :3].norm(dim=1) - 1.6) + 0.7 * X[:, 3] + (math.pi * X[:, 4] / 2).sin(), range(5)
    )


def patches():
    """1,500 MNIST digits in 49 patches of 4 × 4. The class compares the ink in five central ones."""
    X, central = real_data.digits(0, 4, 6)[0], torch.arange(49).view(7, 7)[2:5, 1:6].flatten()
    causal = central[torch.randperm(len(central))[:5]]
    a, b, c, d, e = standardised(functional.avg_pool2d(X, 4).flatten(1)[:, causal]).T
    owner = torch.arange(49).view(7, 7).repeat_interleave(4, 0).repeat_interleave(4, 1).flatten()
    return classification(X, 1.5 * (a - b).abs() - 1.5 + c - d + e / 2, causal, owner=owner)


PROBLEMS = [wines, blocks, categories, pareto, parity, expression, rings, patches]
