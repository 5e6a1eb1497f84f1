"""The problems that the default method was tuned on. Each draws from torch's global generator."""

import torch
from sklearn import datasets

from benchmarks.peers.problem import autocorrelated, classification, regression, standard


def real_covariates():
    """Five random measurements of the 569 Wisconsin tumours."""
    X, causal = torch.tensor(datasets.load_breast_cancer().data).float(), torch.randperm(30)[:5]
    a, b, c, d, e = standard(X)[:, causal].T
    return regression(X, a + standard(b.abs()) + standard((2 * c).tanh()) + standard(d * e), causal, explained=0.8)


def correlated():
    X = autocorrelated(1000, 50, 0.9)
    a, b, c, d, e, f = X[:, 4::8].T
    return regression(X, a + b**2 / 2 + (2 * c).sin() + d * e / 2 + f / 2, range(4, 50, 8))


def heavy_tailed():
    """Cauchy inputs, with effects that level off."""
    X = torch.empty(1000, 30).cauchy_()
    a, b, c, d, e = X[:, :5].tanh().T
    return regression(X, a + b**2 + 1.5 * c * d + e / 2, range(5), explained=0.8)


def three_way():
    X = torch.randn(2000, 20)
    return regression(X, X[:, :3].prod(1) + X[:, 3] / 2 + X[:, 4].abs() / 2, range(5), explained=0.8)


def wide():
    """200 rows and 300 features."""
    X = torch.randn(200, 300)
    return regression(
        X, X[:, :8] @ torch.linspace(1, 0.3, 8) + X[:, 8] ** 2 / 2 + X[:, 9].abs(), range(10), explained=0.8
    )


def small_images():
    """The 1,797 digits of 8 × 8 that scikit-learn ships. The class comes from three squares of 2 × 2."""
    X, pixels = torch.tensor(datasets.load_digits().images).float()[:, None] / 16, torch.arange(64).view(8, 8)
    squares = torch.stack([pixels[r : r + 2, c : c + 2].flatten() for r, c in ((1, 2), (3, 4), (5, 2))])
    a, b, c = standard(X.flatten(1)[:, squares[torch.randperm(3)]].mean(2)).T
    return classification(X, 2 * a + 2 * b * c, squares)


PROBLEMS = [real_covariates, correlated, heavy_tailed, three_way, wide, small_images]
