"""Ten sets of covariates, half of them real, and targets with known causes."""

import functools
from dataclasses import dataclass

import pandas as pd
import torch
from sklearn import datasets
from torch import Tensor

from benchmarks.problems import autocorrelated
from examples import real_data
from rate_torch.linalg.design import standardised

ROWS = 3000


def independent():
    return torch.randn(ROWS, 30)


def neighbours():
    return autocorrelated(ROWS, 30, 0.8)


def mixed_types():
    """Normal, log-normal, binary, count and rare binary columns, with dependent neighbours."""
    a, b, c, d, e = autocorrelated(ROWS, 30, 0.6).reshape(ROWS, 6, 5).unbind(2)
    return torch.cat([a, b.exp(), c > 0.3, torch.poisson(d.exp()), e > 1.6], 1)


def children():
    """Ten columns are squares, products and waves of the first ten, with noise."""
    X = torch.randn(ROWS, 20)
    made = torch.cat([X[:, :4].square(), X[:, :4] * X[:, 4:8], (2 * X[:, 8:10]).sin()], 1)
    return torch.cat([X[:, :10], standardised(made) + 0.5 * torch.randn(ROWS, 10), X[:, 10:]], 1)


def close_children():
    """Ratios, maxima, distances and triple products, with little noise."""
    X = torch.rand(ROWS, 18) * 2 - 1
    a, b, c = X[:, :9].split(3, 1)
    made = torch.cat([a / (1.5 + b), b.maximum(c), (a - c).abs(), a * b * c], 1)
    return torch.cat([X[:, :9], standardised(made) + 0.2 * torch.randn(ROWS, 12), X[:, 9:]], 1)


@functools.cache
def tumours():
    return torch.tensor(datasets.load_breast_cancer().data)


@functools.cache
def digits():
    pixels = torch.tensor(datasets.load_digits().data)
    return pixels[:, pixels.std(0) > 1]


@functools.cache
def proteins():
    return torch.tensor(pd.read_csv(real_data.folder("sachs") / "cells.csv")[real_data.PROTEINS].to_numpy()).log()


@functools.cache
def bikes():
    table = real_data.bikes().drop(columns="bikers")
    return torch.tensor(table.apply(lambda x: x if x.dtype.kind in "if" else pd.factorize(x)[0]).to_numpy(float))


@functools.cache
def mice():
    """Every fourth of 200 neighbouring markers, in related animals."""
    return real_data.mouse_autosomes()[0][:, :200:4]


SETS = [independent, neighbours, mixed_types, children, close_children, tumours, digits, proteins, bikes, mice]
SHAPES = [lambda x: x, lambda x: -x, torch.tanh, lambda x: (x - 0.3).abs(), torch.square, lambda x: (x > 0.5).float()]


@dataclass(frozen=True)
class Study:
    X: Tensor
    y: Tensor
    causal: set[int]

    @property
    def n_train(self):
        return 2 * len(self.X) // 3


def study(covariates, seed, *, null=False):
    """Some features have effects of several shapes and sizes, and two of them a product. f explains half of y.

    There are 5 or 12 in turn, since knockoffs need ten, but at most two in five. Children are never causes, except in
    every fifth replicate.
    """
    torch.manual_seed(seed)
    X = covariates().float()
    X = standardised(X[torch.randperm(len(X))[:ROWS]])
    if null:
        return Study(X, torch.randn(len(X)), set())
    barred = {children: range(10, 20), close_children: range(9, 21)}.get(covariates, ()) if seed % 5 else ()
    causal = [j for j in torch.randperm(X.shape[1]).tolist() if j not in barred]
    causal = causal[: min(12 if seed % 2 else 5, 2 * X.shape[1] // 5)]
    z = X[:, causal].clamp(-3, 3)
    shapes = torch.randint(len(SHAPES), (len(causal),))
    terms = [SHAPES[shape](x) if len(x.unique()) > 3 else x for shape, x in zip(shapes, z.T, strict=True)]
    f = standardised(torch.stack([*terms, z[:, 0] * z[:, 1]], 1)) @ (0.4 + 0.6 * torch.rand(len(causal) + 1))
    return Study(X, standardised(f) + torch.randn(len(X)), set(causal))
