"""The problems that the default method was tuned on. Each draws from torch's global generator."""

import torch
from sklearn import datasets

from benchmarks.peers.problem import classification, regression
from benchmarks.problems import autocorrelated
from examples import real_data
from rate_torch.linalg.design import standardised


def real_covariates():
    """Five random measurements of the 569 Wisconsin tumours."""
    X, causal = torch.tensor(datasets.load_breast_cancer().data).float(), torch.randperm(30)[:5]
    a, b, c, d, e = standardised(X)[:, causal].T
    return regression(
        X, a + standardised(b.abs()) + standardised((2 * c).tanh()) + standardised(d * e), causal, explained=0.8
    )


def correlated():
    X = autocorrelated(1000, 50, 0.9)
    a, b, c, d, e, f = X[:, 4::8].T
    return regression(X, a + b**2 / 2 + (2 * c).sin() + d * e / 2 + f / 2, range(4, 50, 8))


def heavy_tailed():
    """Cauchy inputs, with effects that level off."""
    X = torch.empty(1000, 30).cauchy_()
    a, b, c, d, e = X[:, :5].tanh().T
    return regression(X, a + b**2 + 1.5 * c * d + e / 2, range(5), explained=0.8)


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
    a, b, c = standardised(X.flatten(1)[:, squares[torch.randperm(3)]].mean(2)).T
    return classification(X, 2 * a + 2 * b * c, squares)


def three_classes():
    X = autocorrelated(2000, 40, 0.5)
    a, b, c, d, e, f = X[:, 3::7].T
    logits = torch.stack([1.5 * a + (b > 0.5), c * d - a / 2, 1.5 * (1.5 * e).cos() + 0.4 * f], 1)
    return classification(X, logits, range(3, 40, 7))


def skewed():
    """Log-normal and Student's t₂ inputs, as incomes and returns are, and a yes-or-no outcome."""
    X = torch.cat([autocorrelated(2000, 15, 0.4).exp(), torch.distributions.StudentT(2.0).sample((2000, 15))], 1)
    logits = X[:, 1].log() + (X[:, 5] / X[:, 9]).clamp(max=3) - 1.2 + X[:, 17].clamp(-2, 2) * X[:, 21].sign() / 1.5
    return classification(X, logits, [1, 5, 9, 17, 21])


def markers():
    """250 mice at 350 markers, with six additive loci and one interacting pair."""
    genotypes = real_data.mouse_autosomes()[0]
    X = genotypes[torch.randperm(len(genotypes))[:250]][:, torch.randperm(genotypes.shape[1])[:350]].float()
    loci = standardised(X[:, :8])
    return regression(X, loci[:, :6] @ torch.linspace(1, 0.5, 6) + loci[:, 6] * loci[:, 7], range(8), explained=0.7)


PROBLEMS = [real_covariates, correlated, heavy_tailed, wide, small_images, three_classes, skewed, markers]
