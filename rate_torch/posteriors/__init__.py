"""Posteriors over functions: one protocol, and one class for each kind of model."""

from rate_torch.posteriors.base import Posterior, UntrainedError
from rate_torch.posteriors.discovery import as_posterior
from rate_torch.posteriors.dropout import MCDropout
from rate_torch.posteriors.ensemble import Ensemble
from rate_torch.posteriors.function import DrawFunction
from rate_torch.posteriors.laplace import LastLayerLaplace
from rate_torch.posteriors.pyro_gp import PyroGP
from rate_torch.posteriors.pyro_model import PyroModel

__all__ = [
    "DrawFunction",
    "Ensemble",
    "LastLayerLaplace",
    "MCDropout",
    "Posterior",
    "PyroGP",
    "PyroModel",
    "UntrainedError",
    "as_posterior",
]
