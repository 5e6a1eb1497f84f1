"""The Laplace approximation to the last layer of a trained network."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Literal

import torch
from torch import Tensor, nn

from rate_torch._base.arrays import Array, as_tensor, for_float64
from rate_torch._base.checks import require_finite, require_same_columns
from rate_torch._base.isolation import plain_inference, seeded
from rate_torch.core.moments import Moments
from rate_torch.inputs.rows import Rows, Selector, TensorRows
from rate_torch.inputs.sources import Data, rows_of
from rate_torch.linalg.design import standardised
from rate_torch.linalg.tolerances import precision
from rate_torch.posteriors.base import Sampler, stands_among
from rate_torch.posteriors.evaluation import require_rowwise
from rate_torch.posteriors.laplace_curvature import Curvature, Loss
from rate_torch.posteriors.network import NetworkPosterior

#: A rescaled unit matches f to within this many roundings.
_ROUNDING = 64

_DIVERGED = "Check X, and that training did not diverge."


class LastLayerLaplace(NetworkPosterior):
    """A Gaussian posterior over the last linear layer of any trained network, which is left unchanged.

    The mean is the network's own output. The covariance is the inverse of the Gauss–Newton matrix plus the
    prior's precision, so the moments of f need no sampling. The matrix is Kronecker-factored when a classifier's
    last layer has more than 2,048 weights.

    Args:
        network: A network that ends in an ``nn.Linear``, and then at most a rescaling, a softmax or a sigmoid.
        X: The training rows: a tensor, an array, a DataFrame or a DataLoader.
        y: The training targets, which only regression needs. A DataLoader's are the second item of each batch.
        likelihood: ``"regression"`` or ``"classification"``. A classifier's outputs are independent labels if
            there is one, if it ends in a sigmoid, or if y has rows with several 1s.
        prior_precision: Of the last layer's weights. By default it maximises the marginal likelihood.
        inputs: Which part of a DataLoader's batch is X.
        targets: Which part of a DataLoader's batch is y.
        output: Which part of the network's output is f, such as 0 for the mean beside a variance.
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
        super().__init__(network, logits=likelihood == "classification", output=output)
        rows = rows_of(X, inputs=inputs)
        self.layout = self._fitted_layout = rows.layout
        self._training_rows = rows.X if isinstance(rows, TensorRows) else None
        y = None if y is None else as_tensor(y, "y")
        with plain_inference(), seeded(0), self.active():
            example = self.cast(rows.example())
            if self.find_link(example) or (self.logits and _has_several_labels(rows, y, targets)):
                self.logits = False
            self.head, columns, slopes = self._find_head(example)
            weights = for_float64(self.head.weight).double()
            if self.head.bias is not None:
                weights = torch.cat([weights, for_float64(self.head.bias)[:, None]], 1)
            weights = weights[columns] * slopes[:, None]
            loss: Loss = (
                "squared"
                if likelihood == "regression"
                else "softmax"
                if self.logits and len(weights) > 1
                else "sigmoid"
            )
            curvature = Curvature(len(weights), weights.shape[1], loss, weights.device)
            size = rows.default_batch_size()
            batches = (
                rows.with_targets(size, y, targets) if loss == "squared" else ((x, None) for x in rows.batches(size))
            )
            for x, target in batches:
                features, f = self._forward(self.cast(x))
                require_finite(f, "The network's output", _DIVERGED)
                curvature.add(features, f.double(), target)
            self.noise_sd = curvature.noise_sd()
            self.covariance = curvature.inverse(
                weights, prior_precision and prior_precision / float(slopes.square().mean())
            )

    def require_columns(self, labels: Sequence[str] | None) -> None:
        require_same_columns(labels, self._fitted_layout.labels)

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        return self._with_offsets(self.covariance.draws(n_draws))

    def mean(self, n_draws: int, example: Tensor) -> Sampler:
        offsets = self.covariance.draws(n_draws)
        return self._with_offsets(offsets - offsets.mean(0))

    def centre(self, n_draws: int, example: Tensor) -> Sampler:
        return lambda rows: self._forward(rows)[1][None]

    def has_seen(self, X: Tensor) -> bool:
        return self._training_rows is not None and stands_among(X, self._training_rows)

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
            return (
                f.sigmoid().bernoulli()
                if f.ndim == 2 or not self.logits
                else torch.distributions.Categorical(logits=f).sample()
            )

        return noisy

    def moments(self, n_draws: int, example: Tensor) -> Callable[[Tensor], Moments]:
        def moments(rows: Tensor) -> Moments:
            features, f = self._forward(rows)
            mean = self.finished(f.double()[None])[0].T
            return Moments(mean, self.covariance.factor(features), None, precision(f.dtype))

        return moments

    def _forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last layer's inputs in float64, with a 1 for its bias, and f with shape (rows, C)."""
        f, calls = self._linear_calls(rows, [self.head])
        features = for_float64(calls[-1][1]).reshape(len(rows), -1).double()
        return nn.functional.pad(features, (0, int(self.head.bias is not None)), value=1), f

    def _linear_calls(
        self, rows: Tensor, layers: list[nn.Linear]
    ) -> tuple[Tensor, list[tuple[nn.Linear, Tensor, Tensor]]]:
        calls: list[tuple[nn.Linear, Tensor, Tensor]] = []
        with ExitStack() as hooks:
            for layer in layers:
                hook = layer.register_forward_hook(lambda layer, args, f: calls.append((layer, args[0], f.clone())))
                hooks.enter_context(hook)
            return for_float64(self.f(rows)).reshape(len(rows), -1), calls

    def _find_head(self, example: Tensor) -> tuple[nn.Linear, Tensor, Tensor]:
        """Return the layer of which each output of f is one unit, rescaled: with those units, and the slopes."""
        require_rowwise(self.f, example)
        f, calls = self._linear_calls(example, [m for m in self.network.modules() if isinstance(m, nn.Linear)])
        require_finite(f, "The network's output", _DIVERGED)
        for layer, features, units in reversed(calls):
            if features.numel() == len(example) * layer.in_features:
                units = for_float64(units).reshape(len(example), -1)
                for candidate in (units, units - units.mean(1, keepdim=True))[: 1 + self.logits]:
                    if match := _rescaled_units(f, candidate):
                        return layer, *match
        raise ValueError(
            "LastLayerLaplace needs an f that is the output of an nn.Linear, at most rescaled, but no such layer gives "
            "it. For a classifier pass likelihood='classification'. If only a part of the output is f, such as a mean "
            "beside a variance, say which with output=. Otherwise use MCDropout or Ensemble."
        )


def _rescaled_units(f: Tensor, units: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return the unit and the slope of each column of f, if each is a straight line in one unit."""
    rounding = _ROUNDING * precision(f.dtype) * f.abs().amax(0)
    f = f.double()
    units = units.double()
    if f.shape == units.shape and ((f - units).abs() <= rounding).all():
        return torch.arange(f.shape[1], device=f.device), torch.ones_like(f[0])
    columns = (standardised(f).T @ standardised(units)).abs().argmax(1)
    f = f - f.mean(0)
    units = (units - units.mean(0))[:, columns]
    slopes = (f * units).sum(0) / units.square().sum(0)
    return (columns, slopes) if ((f - slopes * units).abs() <= rounding).all() else None


def _has_several_labels(rows: Rows, y: Tensor | None, targets: Selector) -> bool:
    """Return whether the targets are independent labels: 0s and 1s in columns that do not add up to 1."""
    with suppress(ValueError):  # a classifier needs no targets
        _, y = next(rows.with_targets(rows.default_batch_size(), y, targets))
        return y.ndim == 2 and y.shape[1] > 1 and not y.double().sum(1).allclose(y.new_ones(1).double())
    return False
