"""The Laplace approximation to the last layer of a trained network."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rate_torch._base.arrays import Array, as_tensor, float64_device
from rate_torch._base.checks import require_finite
from rate_torch._base.isolation import plain_inference, seeded
from rate_torch.core.moments import Moments
from rate_torch.inputs.rows import Rows, Selector
from rate_torch.inputs.sources import Data, rows_of
from rate_torch.linalg.tolerances import precision
from rate_torch.posteriors.base import Posterior, Sampler
from rate_torch.posteriors.evaluation import output_rows, require_rowwise
from rate_torch.posteriors.laplace_curvature import Curvature


class LastLayerLaplace(Posterior):
    """A Gaussian posterior over the last linear layer of any trained network, which is left unchanged.

    The mean is the network's own output. The covariance is the inverse of the Gauss–Newton matrix plus the
    prior's precision, so the moments of f need no sampling. The matrix is Kronecker-factored when a classifier's
    last layer has more than 2,048 weights.

    Args:
        network: A network whose output is that of an ``nn.Linear``, or its log-softmax.
        X: The training rows: a tensor, an array, a DataFrame or a DataLoader.
        y: The training targets, which only regression needs. A DataLoader's are the second item of each batch.
        likelihood: ``"regression"`` or ``"classification"``. A classifier with one output is binary.
        prior_precision: Of the last layer's weights. By default it maximises the marginal likelihood.
        inputs: Which part of a DataLoader's batch is X.
        targets: Which part of a DataLoader's batch is y.
        output: Which part of the network's output is f, if that is a tuple or a dict.
    """

    def __init__(
        self,
        network: nn.Module,
        X: Data,
        y: Array | None = None,
        likelihood: Literal["regression", "classification"] = "regression",
        *,
        prior_precision: float | None = None,
        inputs: Selector | None = None,
        targets: Selector = 1,
        output: Selector | None = None,
    ) -> None:
        if likelihood not in ("regression", "classification"):
            raise ValueError(f"likelihood must be 'regression' or 'classification', but is {likelihood!r}.")
        if prior_precision is not None and not prior_precision > 0:
            raise ValueError(f"prior_precision must be positive, but is {prior_precision}.")
        self.network, self.modules, self.output = network, [network], output
        self.logits = likelihood == "classification"
        rows = rows_of(X, inputs=inputs)
        self.layout = rows.layout
        with plain_inference(), seeded(0), self.active():
            self.head = self._find_head(self.cast(rows.example()))
            weights = (
                self.head.weight
                if self.head.bias is None
                else torch.cat([self.head.weight, self.head.bias[:, None]], 1)
            )
            weights = weights.to(float64_device(weights.device)).double()
            curvature = Curvature(len(weights), weights.shape[1], self.logits, weights.device)
            for x, target in self._training_batches(rows, y, targets):
                features, f = self._forward(self.cast(x))
                curvature.add(features, f.double(), target)
            self.noise_sd = curvature.noise_sd()
            self.covariance = curvature.inverse(weights, prior_precision)

    def _training_batches(
        self, rows: Rows, y: Array | None, targets: Selector
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        size = rows.default_batch_size()
        if self.logits:
            return ((x, None) for x in rows.batches(size))
        return rows.with_targets(size, None if y is None else as_tensor(y, "y"), targets)

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        return self._with_offsets(self.covariance.draws(n_draws))

    def mean(self, n_draws: int, example: Tensor) -> Sampler:
        offsets = self.covariance.draws(n_draws)
        return self._with_offsets(offsets - offsets.mean(0))

    def _with_offsets(self, offsets: Tensor) -> Sampler:
        def sampler(rows: Tensor) -> Tensor:
            features, f = self._forward(rows)
            return (f + (offsets @ features.T).mT).squeeze(2)

        return sampler

    def noisy_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        sampler = self.sampler(n_draws, example)

        def noisy(rows: Tensor) -> Tensor:
            f = sampler(rows)
            if self.noise_sd is not None:
                return f + self.noise_sd * torch.randn_like(f)
            return f.sigmoid().bernoulli() if f.ndim == 2 else torch.distributions.Categorical(logits=f).sample()

        return noisy

    def moments(self, n_draws: int, example: Tensor) -> Callable[[Tensor], Moments]:
        def moments(rows: Tensor) -> Moments:
            features, f = self._forward(rows)
            mean = self.finished(f.double()[None])[0].T
            return Moments(mean, self.covariance.factor(features), None, precision(f.dtype))

        return moments

    def _forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last layer's inputs in float64, with a 1 for its bias, and its outputs (rows, C)."""
        calls = self._linear_calls(rows, [self.head])[1]
        _, features, f = calls[-1]
        require_finite(f, "The network's output", "Check X, and that training did not diverge.")
        device = float64_device(f.device)
        features = features.reshape(len(rows), -1).to(device).double()
        return nn.functional.pad(features, (0, int(self.head.bias is not None)), value=1), f.reshape(len(rows), -1).to(
            device
        )

    def _linear_calls(
        self, rows: Tensor, layers: list[nn.Linear]
    ) -> tuple[Any, list[tuple[nn.Linear, Tensor, Tensor]]]:
        calls: list[tuple[nn.Linear, Tensor, Tensor]] = []
        with ExitStack() as hooks:
            for layer in layers:
                hook = layer.register_forward_hook(lambda layer, args, f: calls.append((layer, args[0], f.clone())))
                hooks.enter_context(hook)
            return self.layout.call(self.network, rows), calls

    def _find_head(self, example: Tensor) -> nn.Linear:
        require_rowwise(lambda rows: output_rows(self.layout.call(self.network, rows), self.output, len(rows)), example)
        output, calls = self._linear_calls(example, [m for m in self.network.modules() if isinstance(m, nn.Linear)])
        output = output_rows(output, self.output, len(example)).reshape(len(example), -1)
        for layer, features, f in reversed(calls):
            if f.numel() == output.numel() and features.numel() == len(example) * layer.in_features:
                f = f.reshape(output.shape)
                links = (f, f.log_softmax(1), f.softmax(1), f.sigmoid()) if self.logits else (f,)
                if any(output.allclose(linked, rtol=1e-3, atol=1e-5) for linked in links):
                    return layer
        raise ValueError(
            "LastLayerLaplace needs a network that ends in an nn.Linear, but no such layer gives this network's "
            "output. For a classifier pass likelihood='classification'. Otherwise remove what follows the last "
            "linear layer, or use MCDropout or Ensemble."
        )
