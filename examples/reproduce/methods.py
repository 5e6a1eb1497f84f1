"""RATE as the paper ran it, and as this package does by default."""

import torch

import rate_torch as rt
from rate_torch.models import GPRegression

PAPER, DEFAULT = "RATE, paper", "RATE, default"


def published_gp(X):
    """Return the GP that gives the published RATE values: τ² = 1, and ℓ² = p × the median squared distance.

    The supplement states neither. So long a lengthscale makes the kernel nearly linear.
    """
    lengthscale = (X.shape[1] * torch.cdist(X, X).square().median()) ** 0.5
    return GPRegression(float(lengthscale), noise=1.0)


def both_rates(X, y, rank=100, **options):
    """Return the results of the paper's method and of the default, each with its own GP, for a standardised X."""
    return {
        PAPER: rt.explain(published_gp(X).fit(X, y), X, method="paper", rank=rank, **options),
        DEFAULT: rt.explain(GPRegression().fit(X, y), X, **options),
    }
