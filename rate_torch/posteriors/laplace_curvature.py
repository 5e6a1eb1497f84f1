"""The Gauss–Newton matrix of a linear layer with C outputs and D inputs, and the covariance that it gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from rate_torch._base.checks import require_finite
from rate_torch.linalg.blocks import Gram
from rate_torch.linalg.tolerances import CANCELLATION

#: A classifier's matrix is held whole up to this many weights, and as a Kronecker product beyond.
_DENSE_WEIGHTS = 2048

#: For regression, for classes, and for independent labels.
Loss = Literal["squared", "softmax", "sigmoid"]


@dataclass(frozen=True)
class DenseCovariance:
    """The weights are their mean plus ``root @ ε``. ``root`` has shape (C, D, C·D)."""

    root: Tensor
    centred: bool

    def draws(self, n_draws: int) -> Tensor:
        return (self.root @ self.root.new_empty(self.root.shape[2], n_draws).normal_()).movedim(2, 0)

    @cached_property
    def _marginal_roots(self) -> Tensor:
        root = self.root - self.root.mean(0) if self.centred else self.root
        return torch.linalg.qr(root.mT, mode="r").R

    def factor(self, features: Tensor) -> Tensor:
        """Return each output's factor (C, D, rows), after centring over any classes."""
        return self._marginal_roots @ features.T


@dataclass(frozen=True)
class KroneckerCovariance:
    """The weights are their mean plus ``outputs @ (sd ∘ ε) @ inputs.T``."""

    outputs: Tensor
    inputs: Tensor
    sd: Tensor
    centred: bool

    def draws(self, n_draws: int) -> Tensor:
        return self.outputs @ (self.sd * self.sd.new_empty(n_draws, *self.sd.shape).normal_()) @ self.inputs.T

    @cached_property
    def _marginal_sd(self) -> Tensor:
        outputs = self.outputs - self.outputs.mean(0) if self.centred else self.outputs
        return (outputs.square() @ self.sd.square()).sqrt()

    def factor(self, features: Tensor) -> Tensor:
        return self._marginal_sd[:, :, None] * (features @ self.inputs).T


class Curvature:
    """Adds up Σ H_i ⊗ φ_i φ_iᵀ over the training rows, where H_i is the loss's Hessian in the outputs."""

    def __init__(self, n_outputs: int, n_inputs: int, loss: Loss, device: torch.device) -> None:
        self.shape = (n_outputs, n_inputs)
        self.loss = loss
        self.n_rows = 0
        self.dense = loss != "squared" and (n_outputs == 1 or n_outputs * n_inputs <= _DENSE_WEIGHTS)
        self.inputs = Gram(n_outputs * n_inputs if self.dense else n_inputs, device)
        size = (n_outputs, n_inputs, n_inputs) if self.dense else (n_outputs, n_outputs)
        self.outputs = torch.zeros(size, dtype=torch.float64, device=device)

    def add(self, features: Tensor, f: Tensor, y: Tensor | None) -> None:
        self.n_rows += len(f)
        if y is not None:
            if y.numel() != f.numel():
                raise ValueError(
                    f"The network has {f.shape[1]} output(s), but y has shape {tuple(y.shape)} for {len(f)} rows. "
                    "For a classifier pass likelihood='classification'. If one output is the mean, pass output=."
                )
            require_finite(y, "y", "Drop the rows without a target.")
            self.outputs.diagonal().add_((y.to(f).reshape(f.shape) - f).square().sum(0))
            self.inputs.add(features.T)
            return
        # H = diag(d) − ppᵀ. For classes d = p, and for independent labels d is the variance and p = 0.
        diagonal = f.softmax(1) if self.loss == "softmax" else f.sigmoid() * (-f).sigmoid()
        chances = diagonal * (self.loss == "softmax")
        if self.dense:  # held as its two parts
            weighted = diagonal.T[:, None] * features.T
            self.outputs += weighted @ features
            if self.loss == "softmax":
                self.inputs.add(weighted.flatten(0, 1))
        else:
            self.outputs += torch.diag(diagonal.sum(0)) - chances.T @ chances
            self.inputs.add(features.T)

    def noise_sd(self) -> Tensor | None:
        """Return each output's root mean squared residual, for regression."""
        return None if self.loss != "squared" else (self.outputs.diagonal() / self.n_rows).sqrt().clamp(min=1e-100)

    def inverse(self, weights: Tensor, prior_precision: float | None) -> DenseCovariance | KroneckerCovariance:
        if self.dense:
            values, vectors = torch.linalg.eigh(torch.block_diag(*self.outputs) - self.inputs.matrix())
            return DenseCovariance(
                (vectors * _posterior_sd(values, weights, prior_precision)).unflatten(0, self.shape),
                self.loss == "softmax",
            )
        noise_sd = self.noise_sd()
        hessian = self.outputs / self.n_rows if noise_sd is None else torch.diag(noise_sd**-2)
        (output_values, outputs), (input_values, inputs) = map(torch.linalg.eigh, (hessian, self.inputs.matrix()))
        sd = _posterior_sd(output_values[:, None] * input_values, weights, prior_precision)
        return KroneckerCovariance(outputs, inputs, sd, self.loss == "softmax")


def _posterior_sd(eigenvalues: Tensor, weights: Tensor, prior_precision: float | None) -> Tensor:
    """Return the sd along each eigenvector. MacKay's fixed point gives the prior's precision if it is None."""
    eigenvalues = eigenvalues.clamp(min=0)
    if prior_precision is None:
        size = max(float(weights.square().sum()), CANCELLATION)
        prior_precision = weights.numel() / size
        for _ in range(100):
            # At least one parameter counts, or a classifier that is sure of every row would get no prior at all.
            prior_precision = max(float((eigenvalues / (eigenvalues + prior_precision)).sum()), 1.0) / size
    return (eigenvalues + prior_precision).rsqrt()
