"""Every question, asked of one small problem that takes most of their paths."""

import numpy as np
import torch
from torch import nn

import rate_torch as rt
from rate_torch.models import MixedScan, SuSiE
from tests.genomes import chromosomes, siblings, unrelated

OPTIONS = {"categorical": [3]}
QUESTIONS = {
    "explain": lambda model, X, y: rt.explain(model, X, **OPTIONS).rate,
    "discover": lambda model, X, y: rt.discover(model, X[:200], y[:200], background=X[200:], **OPTIONS).p_value,
    "attribute": lambda model, X, y: rt.attribute(model, X[:3], background=X[:40], **OPTIONS).values,
    "curve": lambda model, X, y: rt.curve(model, X, 0, by=3, **OPTIONS).upper.nan_to_num(),
    "levels": lambda model, X, y: rt.curve(model, X, 3, by=0, **OPTIONS).upper.nan_to_num(),
    "pairs": lambda model, X, y: rt.pairs(model, X, **OPTIONS).upper[:1],
}


class Member(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(1 + 0.1 * torch.randn(4))

    def forward(self, x):
        return x[:, :4] @ self.weights + self.weights[0] * x[:, 0] * x[:, 1]


def problem_with_members(p):
    X = torch.randn(600, p)
    X[:, 2] = X[:, 0] * (1 + X[:, 1]) + X[:, 1].square() + 0.5 * X[:, 2]
    X[:, 3] = torch.arange(600) % 3
    members = [Member() for _ in range(3)]
    return members, X, members[0](X).detach() + torch.randn(600)


def mixed_scan(device, p, has_cases):
    X, family = siblings(30, 20, p)
    y = X[:, 3] + 1.5 * (X[:, 8] == 1) + 2 * (X[:, 12] - 0.8) * (X[:, p - 1] - 0.8)
    y = y + np.random.default_rng(0).normal(size=600)
    X = torch.tensor(X, dtype=torch.float32).to(device)
    scan = MixedScan().fit(X, y > 2 if has_cases else y, X[:, 1].cpu(), chromosomes=chromosomes(p), shared=family // 2)
    return list(scan.loci()["lead"]), list(scan.pairs()["second"]), round(scan.heritability, 2)


def credible_sets(device):
    X = torch.tensor(unrelated(300, 40)).to(device)
    return SuSiE().fit(X, X[:, 3].cpu() + torch.arange(300).sin()).sets


GENETIC_QUESTIONS = {
    "tall": lambda device: mixed_scan(device, 40, False),
    "wide": lambda device: mixed_scan(device, 300, False),
    "cases": lambda device: mixed_scan(device, 300, True),
    "SuSiE": credible_sets,
}
