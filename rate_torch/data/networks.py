"""Simulated data for nonlinear selection: one regression, and whole networks."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.linalg.design import standardised

_CURVES: tuple[Callable[[Tensor], Tensor], ...] = (
    torch.square,
    torch.exp,
    lambda x: (4 * math.pi * x / 7).cos(),
    lambda x: (8 * math.pi * x / 7).sin(),
)


@dataclass(frozen=True, eq=False)
class Regression:
    """Predictors X (n, p), the noise-free f, the response y, and which predictors are causal."""

    X: Tensor
    f: Tensor
    y: Tensor
    causal: Tensor


@dataclass(frozen=True, eq=False)
class Network:
    """Data (n, G) in causal order, with the true edges and the nonlinear ones among them, as [parent, child]."""

    data: Tensor
    edges: Tensor
    nonlinear: Tensor


def simulate_regression(n: int = 250, p: int = 49, noise_variance: float = 4.0, *, seed: int = 0) -> Regression:
    """Simulate Web Appendix D of Ni, Stingo and Baladandayuthapani (2015), on standardised uniform predictors.

    f = 2 + 3 x₁ − 4 x₂² − exp(x₃) + 4 cos(4π x₄ / 7) + 2 sin(8π x₅ / 7)

    Returns:
        The data, with f and the causal predictors.

    >>> int(simulate_regression().causal.sum())
    5
    """
    if p < 5 or noise_variance < 0:
        raise ValueError(f"p must be at least 5 and noise_variance at least 0, but they are {p} and {noise_variance}.")
    generator = torch.Generator().manual_seed(seed)
    X = (torch.rand(n, p, generator=generator, dtype=torch.float64) - 0.5) * 12**0.5
    f = 2 + 3 * X[:, 0]
    for weight, curve, x in zip((-4, -1, 4, 2), _CURVES, X.T[1:5], strict=True):
        f += weight * curve(x)
    y = f + noise_variance**0.5 * torch.randn(n, generator=generator, dtype=X.dtype)
    return Regression(X, f, y, torch.arange(p) < 5)


def simulate_network(n_nodes: int = 50, n: int = 250, *, seed: int = 0) -> Network:
    """Simulate a network with twice as many edges as nodes, placed uniformly, of which 48% are linear.

    The others cycle through x², eˣ, cos(4πx/7) and sin(8πx/7), with x clipped to ±2.5. Each term is standardised
    and multiplied by ±U(0.15, 0.65). A node is the sum of its terms and N(0, 1) noise, standardised.

    Returns:
        The data, with the true edges.

    >>> int(simulate_network(10).edges.sum())
    20
    """
    if n_nodes < 5:
        raise ValueError(f"n_nodes must be at least 5, to hold twice as many edges, but is {n_nodes}.")
    generator = torch.Generator().manual_seed(seed)
    n_edges = 2 * n_nodes
    pairs = torch.triu_indices(n_nodes, n_nodes, 1)
    parents, children = pairs[:, torch.randperm(pairs.shape[1], generator=generator)[:n_edges]]
    curved = torch.arange(n_edges) >= round(0.48 * n_edges)
    uniform = 2 * torch.rand(n_edges, generator=generator, dtype=torch.float64) - 1
    weights = 0.15 * uniform.sign() + 0.5 * uniform
    nodes = torch.randn(n_nodes, n, generator=generator, dtype=torch.float64)
    for child in range(n_nodes):
        for edge in (children == child).nonzero()[:, 0].tolist():
            x = nodes[parents[edge]]
            nodes[child] += weights[edge] * standardised(_CURVES[edge % 4](x.clamp(-2.5, 2.5)) if curved[edge] else x)
        nodes[child] = standardised(nodes[child])
    edges, nonlinear = torch.zeros(2, n_nodes, n_nodes, dtype=torch.bool)
    edges[parents, children], nonlinear[parents, children] = True, curved
    return Network(nodes.T.contiguous(), edges, nonlinear)
