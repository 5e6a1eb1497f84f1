"""Bayesian selection of nonlinear effects (Ni, Stingo and Baladandayuthapani 2015), for one response or a network."""

from rate_torch.models.ndag.network import NDAG
from rate_torch.models.ndag.regression import NDAGRegression

__all__ = ["NDAG", "NDAGRegression"]
