"""Problems that the default method was not tuned on. Do not tune on them: write new ones."""

import torch
from sklearn import datasets

from benchmarks.peers.problem import classification, regression
from benchmarks.problems import autocorrelated
from rate_torch.linalg.design import standardised


def fading():
    """Twelve effects of three shapes, each a fifth smaller than the last, among 60 inputs."""
    X = autocorrelated(700, 60, 0.3)
    shapes = torch.cat([X[:, 0:20:5], X[:, 20:40:5].abs(), (1.5 * X[:, 40:60:5]).sin()], 1)
    return regression(X, standardised(shapes) @ 0.8 ** torch.randperm(12).float(), range(0, 60, 5), explained=0.5)


def patients():
    """The ten measurements of 442 diabetes patients, and three shuffled copies of them."""
    real = standardised(torch.tensor(datasets.load_diabetes().data).float())
    X = torch.cat([real[torch.randperm(442)] for _ in range(4)], 1)
    causal = torch.randperm(40)[:7]
    a, b, c, d, e, f, g = X[:, causal].T
    return regression(X, a + b.relu() + 0.5 * c * d + 0.4 * e + 0.3 * f.square() + 0.25 * g, causal, explained=0.5)


def counts():
    """Sparse word counts, and a rare class that nine of the 80 words predict."""
    X = torch.poisson((1.2 * torch.randn(80) - 1 + 0.5 * torch.randn(1200, 1)).exp())
    weights = torch.linspace(0.8, 0.15, 9) * torch.randn(9).sign()
    return classification(X, standardised(X[:, :9].log1p()) @ weights - 1.5, range(9))


def subgroups():
    """Five inputs act only in a fifth of the rows, which a sixth input marks."""
    X = torch.rand(1200, 40)
    inside = (X[:, 0] > 0.8) * ((X[:, 1:6] - 0.5) @ torch.linspace(3, 0.8, 5))
    return regression(X, inside + X[:, 6] + 0.3 * (6 * X[:, 7]).cos(), range(8), explained=0.4)


def spectra():
    """300 smooth spectra at 120 wavelengths, of which six matter."""
    X = autocorrelated(300, 120, 0.85)
    a, b, c, d, e, f = X[:, 10::20].T
    return regression(X, a - 0.8 * b + c.tanh() + 0.4 * d * e + 0.4 * f, range(10, 120, 20), explained=0.7)


def chain():
    """Four classes from a chain of products, among 45 inputs with Laplace tails."""
    X = torch.distributions.Laplace(0.0, 0.7).sample((1000, 45))
    products = X[:, :8:2] * X[:, 1:9:2] * torch.linspace(1.2, 0.4, 4)
    return classification(X, products + X[:, 8:12] * torch.linspace(0.15, 0.6, 4), range(12))


PROBLEMS = [fading, patients, counts, subgroups, spectra, chain]
