"""Plain torch networks, and how to train them."""

import torch
from torch import nn

from tests.pyro_models import X, Y


def trained(network, x=X, y=Y, steps=80):
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        f = network(x)
        (nn.functional.cross_entropy(f, y) if y.dtype == torch.long else (f.view_as(y) - y).square().mean()).backward()
        optimizer.step()
    network.zero_grad()
    return network


def mlp(outputs=1, dropout=0.1, inputs=4):
    return nn.Sequential(
        nn.Linear(inputs, 32), nn.BatchNorm1d(32), nn.SiLU(), nn.Dropout(dropout), nn.Linear(32, outputs)
    )


class Formula(nn.Module):
    """A plain module with a known function."""

    def __init__(self, f):
        super().__init__()
        self.f = f

    def forward(self, x):
        return self.f(x)
