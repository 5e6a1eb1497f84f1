"""Problems that were written after the default method was fixed. Do not tune on them: write new ones."""

import torch
from sklearn import datasets
from torch.nn import functional

from benchmarks.peers.problem import autocorrelated, classification, regression, standard
from examples import real_data


def categorical():
    """Eight categories of 3 to 24 levels, one-hot, and twelve numbers. One category turns a number's slope."""
    n, sizes = 1500, [3, 4, 6, 8, 12, 16, 20, 24]
    codes = [torch.multinomial(torch.rand(size) + 0.2, n, replacement=True) for size in sizes]
    numbers = torch.randn(n, 12)
    effects = [standard(torch.randn(sizes[j])[codes[j]]) for j in (0, 2, 5)]
    f = effects[0] * numbers[:, 0] + effects[1] + effects[2] / 2 + numbers[:, 1] / 3
    X = torch.cat([*map(functional.one_hot, codes, sizes), numbers], 1)
    return regression(X, f, [0, 2, 5, 8, 9], owner=torch.repeat_interleave(torch.tensor(sizes + [1] * 12)))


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


def patients():
    """The ten measurements of 442 diabetes patients, beside a copy whose rows are shuffled."""
    real = standard(torch.tensor(datasets.load_diabetes().data).float())
    X, causal = torch.cat([real, real[torch.randperm(len(real))]], 1), torch.randperm(20)[:5]
    a, b, c, d, e = X[:, causal].T
    return regression(X, a.relu() * 2 + b * c.sign() + d / 1.5 + (e > 0), causal, explained=0.7)


def markers():
    """250 mice at 350 markers, with six additive loci and one interacting pair."""
    genotypes = real_data.mouse_autosomes()[0]
    X = genotypes[torch.randperm(len(genotypes))[:250]][:, torch.randperm(genotypes.shape[1])[:350]].float()
    loci = standard(X[:, :8])
    return regression(X, loci[:, :6] @ torch.linspace(1, 0.5, 6) + loci[:, 6] * loci[:, 7], range(8), explained=0.7)


def patches():
    """2,000 MNIST digits in 49 patches of 4 × 4. The class comes from the ink in four central ones."""
    X, causal = (
        real_data.digits(2, 3, 5, 8)[0],
        torch.tensor([16, 17, 18, 23, 24, 25, 30, 31, 32])[torch.randperm(9)[:4]],
    )
    a, b, c, d = standard(functional.avg_pool2d(X, 4).flatten(1)[:, causal]).T
    owner = torch.arange(49).view(7, 7).repeat_interleave(4, 0).repeat_interleave(4, 1).flatten()
    return classification(X, 1.5 * torch.maximum(a, b) - 0.8 + c - 0.7 * (d**2 - 1), causal, owner=owner)


PROBLEMS = [categorical, three_classes, skewed, patients, markers, patches]
