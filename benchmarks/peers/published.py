"""Published problems of feature selection. The default was tuned on them.

Syn1 to Syn6 are from Yoon, Jordon and van der Schaar (2019), here with 2,000 rows and 50 features. The other four are
from Passemiers and others (2023), here with 833 rows and 32 features.
"""

import torch

from benchmarks.peers.problem import classification, marked

_SYN = {
    1: (lambda x: x[0] * x[1], [0, 1]),
    2: (lambda x: x[2:6].square().sum(0) - 4, [2, 3, 4, 5]),
    3: (lambda x: -10 * (0.2 * x[6]).sin() + x[7].abs() + x[8] + (-x[9]).exp() - 2.4, [6, 7, 8, 9]),
}


def _syn(number, first, second=None):
    """With a second part, the sign of x₁₁ switches between the two."""

    def make(p=50):
        X = torch.randn(2000, p)
        logit, causal = _SYN[first]
        if second is None:
            return classification(X, -logit(X.T), causal)
        other, more = _SYN[second]
        return classification(X, -torch.where(X[:, 10] < 0, logit(X.T), other(X.T)), [*causal, *more, 10])

    make.__name__ = f"syn{number}"
    return make


def _off_the_ring(X):
    return ((X[:, :2] - 0.5).norm(dim=1) - 0.35).abs()


def _saddle(a, b):
    return (a - 0.5) * (0.5 - b)


def ring(p=32):
    X = torch.rand(833, p)
    return marked(X, (_off_the_ring(X) <= 0.1151).long(), range(2), 2)


def xor(p=32):
    X = torch.rand(833, p)
    return marked(X, (_saddle(X[:, 0], X[:, 1]) >= 0).long(), range(2), 2)


def ring_xor(p=32):
    X = torch.rand(833, p)
    return marked(X, ((_off_the_ring(X) <= 0.0704) | (_saddle(X[:, 2], X[:, 3]) >= 0.0337)).long(), range(4), 2)


def ring_xor_sum(p=32):
    X = torch.rand(833, p)
    large_sum = X[:, 4] + X[:, 5] + 0.2 * torch.randn(833) >= 1.4074
    y = (_off_the_ring(X) <= 0.0479) | (_saddle(X[:, 2], X[:, 3]) >= 0.0598) | large_sum
    return marked(X, y.long(), range(6), 2)


PROBLEMS = [_syn(1, 1), _syn(2, 2), _syn(3, 3), _syn(4, 1, 2), _syn(5, 1, 3), _syn(6, 2, 3)]
PROBLEMS += [ring, xor, ring_xor, ring_xor_sum]
