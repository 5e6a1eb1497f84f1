"""The problems that the default method was tuned on. Each draws from torch's global generator."""

import math

import torch
from sklearn import datasets
from torch.nn import functional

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


PROBLEMS = [real_covariates, correlated, heavy_tailed, wide, small_images, three_classes, skewed, markers]
PROBLEMS += [wines, blocks, categories, pareto, parity, expression, rings, patches]
