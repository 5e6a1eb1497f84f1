"""A perceptron with a mean-field Gaussian posterior over its weights, and the terms of its ELBO."""

import copy
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, distributions, nn

from rate_torch.linalg.summary import Summary
from rate_torch.linalg.tolerances import precision
from rate_torch.models.bnn.encoding import Bumps, Codes, QuantileBins
from rate_torch.models.bnn.perceptron import Perceptron

Task = Literal["regression", "classification"]

#: Adam's decay rates.
BETAS = (0.9, 0.99)

_INITIAL_SD = 0.001
_OPENED_SD = 0.01

#: Keeps the prior of an input that is switched off from collapsing to a point.
_LEAST_VARIANCE = 1e-10

#: Up to so many inputs get so many codes and embeddings. Wider networks get fewer, for the sake of time.
_WIDTHS = ((64, 24, 2), (256, 12, 1), (math.inf, 8, 0))


class MeanFieldNetwork(nn.Module):
    """``loc``, ``log_scale`` and ``log_noise`` may have a leading axis, for networks that train as one batch."""

    x_mean: Tensor
    x_sd: Tensor
    y_mean: Tensor
    y_sd: Tensor
    n_train: Tensor

    def build(
        self, n_features: int, task: Task, n_classes: int, hidden: Sequence[int], columns: Sequence[int] | None
    ) -> None:
        self.task = task
        self.n_classes = n_classes
        self.columns = None if columns is None else list(columns)
        n_inputs = n_features if columns is None else len(columns)
        self.widths = [n_inputs, *hidden, n_classes if task == "classification" and n_classes > 2 else 1]
        self._choose_architecture(is_format_1=False)
        self.loc = nn.Parameter(self.perceptron.initial_weights())
        self.log_scale = nn.Parameter(torch.full_like(self.loc, math.log(_INITIAL_SD)))
        self.log_noise = nn.Parameter(torch.tensor(-1.0))
        self.register_buffer("x_mean", torch.zeros(n_features))
        self.register_buffer("x_sd", torch.ones(n_features))
        self.register_buffer("y_mean", torch.tensor(0.0))
        self.register_buffer("y_sd", torch.tensor(1.0))
        self.register_buffer("n_train", torch.tensor(0))

    def measure(self, X: Tensor, summary: Summary) -> None:
        """Take the bins from some training rows X, and the rest from the summary of all, with y as its last column."""
        mean, sd = (values.to(self.x_mean.dtype) for values in (summary.mean, summary.sd))
        if self.task == "regression" and sd[-1] == 0:
            raise ValueError("The target y is constant, so there is nothing to learn. Check which column it is.")
        self.n_train.fill_(summary.n_rows)
        self.x_mean.copy_(mean[:-1])
        self.x_sd.copy_(torch.where(sd > precision(torch.float32) * mean.abs(), sd, math.inf)[:-1])
        if self.task == "regression":
            self.y_mean.copy_(mean[-1])
            self.y_sd.copy_(sd[-1])
        if isinstance(self.encoding, QuantileBins):
            self.encoding.fit(self._read(X))

    def forward(self, x: Tensor) -> Tensor:
        """Return f under the posterior mean of the weights: a prediction of y, or logits."""
        return self.f(self.encoded(x), self.loc)

    def encoded(self, x: Tensor) -> Codes:
        if x.shape[1:].numel() != len(self.x_mean):
            raise ValueError(f"This BayesianMLP has {len(self.x_mean)} features, but x has shape {tuple(x.shape)}.")
        x = x.reshape(len(x), -1)
        if isinstance(self.encoding, Bumps):
            return self.encoding(((x - self.x_mean) / self.x_sd).to(self.loc.dtype))
        return self.encoding(self._read(x))

    def f(self, codes: Codes, weights: Tensor, variances: Tensor | None = None) -> Tensor:
        return self.perceptron(codes, weights, variances).squeeze(-1).to(weights.dtype) * self.y_sd + self.y_mean

    def expected(self, f: Tensor) -> Tensor:
        """Return the mean of y: for two classes the probability of the second, and for more that of each."""
        return f if self.task == "regression" else f.sigmoid() if self.n_classes == 2 else f.softmax(-1)

    def likelihood(self, f: Tensor, library: Any = distributions) -> Any:
        """Return the distribution of y, from torch's distributions or Pyro's."""
        if self.task == "regression":
            return library.Normal(f, self.log_noise.exp() * self.y_sd, validate_args=False)
        return (library.Bernoulli if self.n_classes == 2 else library.Categorical)(logits=f, validate_args=False)

    def prior_variances(self) -> Tensor:
        """Return those that maximise the ELBO: one for the weights that leave each input or unit."""
        return self.perceptron.row_averages(self.loc.square() + (2 * self.log_scale).exp()) + _LEAST_VARIANCE

    def misfits(self, codes: Codes, y: Tensor, is_open: Tensor | float = 1.0) -> Tensor:
        """Return each row's expected negative log-likelihood, from one draw. ``is_open`` is 0 for weights left out."""
        f = self.f(codes, self.loc * is_open, (2 * self.log_scale).exp() * is_open)
        return -self.likelihood(f).log_prob(y.reshape(-1).to(f.dtype))

    def divergence(self) -> Tensor:
        """Return KL(posterior ‖ prior). With the best prior it is ½ Σ log(prior variance / posterior variance)."""
        layers = self.perceptron.layers(self.loc.square() + (2 * self.log_scale).exp())
        log_priors = [layer.shape[-1] * (layer.mean(-1) + _LEAST_VARIANCE).log().sum(-1) for layer in layers]
        return torch.stack(log_priors).sum(0) / 2 - self.log_scale.sum(-1)

    def member(self, k: int, inputs: Tensor, n_train: int) -> "MeanFieldNetwork":
        """Return network k of a batch on its own, with only the inputs that the mask marks."""
        network = copy.deepcopy(self)
        assert self.columns is not None
        assert isinstance(network.encoding, QuantileBins)
        network.columns = list(itertools.compress(self.columns, inputs.tolist()))
        network.widths[0] = len(network.columns)
        network.perceptron = Perceptron(network.widths, self.perceptron.n_codes, self.perceptron.n_embedded)
        network.encoding.keep(inputs)
        kept = self.perceptron.of_inputs(inputs)
        network.loc = nn.Parameter(self.loc[k, kept].detach())
        network.log_scale = nn.Parameter(self.log_scale[k, kept].detach())
        network.log_noise = nn.Parameter(self.log_noise[k, 0].detach())
        network.n_train.fill_(n_train)
        return network.requires_grad_(False)

    @torch.no_grad()
    def open(self, marked: Tensor) -> None:
        """Start some weights anew, small enough to leave f as it is."""
        self.loc[marked] = _OPENED_SD * torch.randn_like(self.loc[marked])
        self.log_scale[marked] = math.log(_INITIAL_SD)

    def rate_factors(self) -> dict[nn.Parameter, float]:
        """Return each parameter's share of the learning rate. The log scales have further to go."""
        return {self.loc: 1, self.log_scale: 3, self.log_noise: 3}

    def has_seen(self, X: Tensor) -> bool:
        """Return whether the rows X have the number and the means of the training rows."""
        if X.shape != (self.n_train, len(self.x_mean)):
            return False
        gaps = (X.double().mean(0).to(self.x_mean) - self.x_mean) / self.x_sd
        return bool(gaps.abs().max() < 0.1 / len(X))

    def _read(self, x: Tensor) -> Tensor:
        return x if self.columns is None else x[:, self.columns]

    def _choose_architecture(self, *, is_format_1: bool) -> None:
        n_inputs = self.widths[0]
        n_codes, n_embedded = next(sizes for most, *sizes in _WIDTHS if n_inputs <= most)
        self.encoding: Bumps | QuantileBins = Bumps() if is_format_1 else QuantileBins(n_inputs, int(n_codes))
        self.perceptron = Perceptron(self.widths, self.encoding.n_codes, 0 if is_format_1 else int(n_embedded))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """Take the architecture of the weights that are loaded. Those of format 1 have no bins."""
        is_format_1 = f"{prefix}encoding.slopes" not in state_dict
        if f"{prefix}loc" in state_dict and is_format_1 != isinstance(self.encoding, Bumps):
            self._choose_architecture(is_format_1=is_format_1)
            self.encoding.to(self.loc)
            for parameter in (self.loc, self.log_scale):
                parameter.data = parameter.new_zeros(self.perceptron.size)
                parameter.grad = None
        super()._load_from_state_dict(state_dict, prefix, *args)


def training_summary(batches: Iterable[tuple[Tensor, Tensor]]) -> Summary:
    """Return the summary of the rows, with y as their last column."""
    parts = (Summary.of(torch.cat([x.double(), y.double()[:, None]], 1)) for x, y in batches)
    return functools.reduce(Summary.merged, parts)


def phased_in(step: int, n_steps: int) -> float:
    """Return the weight of the KL term. At full weight from the start, it prunes inputs before they are learned."""
    return min((step + 1) / n_steps, 1) ** 2


def cosine_decay(step: int, n_steps: float) -> float:
    return (1 + math.cos(math.pi * step / n_steps)) / 2
