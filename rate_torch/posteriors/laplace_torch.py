"""The approximations of the laplace-torch package."""

from typing import Any

import torch
from torch import Tensor

from rate_torch.posteriors.base import Posterior, Sampler, UntrainedError
from rate_torch.posteriors.evaluation import output_rows, over_draws, require_rowwise


class LaplaceTorch(Posterior):
    """The linearised network of a fitted ``laplace.Laplace``: f(x; μ) + J(x)(θ − μ), for draws of the weights θ.

    That is the package's ``"glm"`` predictive. Its own draws of it are independent between rows by default.
    """

    def __init__(self, laplace: Any) -> None:
        if not hasattr(laplace, "sample"):
            raise ValueError(
                f"A {type(laplace).__name__} has no draws of the weights. Draw f jointly at the rows, and call "
                "rate(draws, X)."
            )
        self.laplace = laplace
        self.modules = [laplace.model]
        self.logits = (
            laplace.likelihood == "classification" or getattr(laplace.likelihood, "name", "") == "classification"
        )

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        mean = self._by_name(self._mean())
        offsets = self._by_name(self.laplace.sample(n_draws) - self.laplace.mean)

        def linearised(offset: dict[str, Tensor], rows: Tensor) -> Tensor:
            f, change = torch.func.jvp(lambda weights: self._f(weights, rows), (mean,), (offset,))[:2]
            return f + change

        require_rowwise(lambda rows: self._f(mean, rows), example)
        return over_draws(linearised, offsets, width=max(64, example[0].numel()))

    def mean(self, n_draws: int, example: Tensor) -> Sampler:
        mean = self._by_name(self._mean())
        return lambda rows: self._f(mean, rows)[None]

    def _mean(self) -> Tensor:
        if not getattr(self.laplace, "n_data", 0):
            raise UntrainedError("This Laplace approximation is untrained. Call fit(loader) first.")
        return self.laplace.mean

    def _by_name(self, flat: Tensor) -> dict[str, Tensor]:
        """Cut the last axis into the parameters that the approximation covers."""
        network = self.laplace.model
        covered = list(
            network.last_layer.parameters() if hasattr(network, "forward_with_features") else self.laplace.params
        )
        names = {parameter: name for name, parameter in network.named_parameters()}
        parts = flat.split([parameter.numel() for parameter in covered], -1)
        return {names[p]: part.reshape(*flat.shape[:-1], *p.shape) for p, part in zip(covered, parts, strict=True)}

    def _f(self, weights: dict[str, Tensor], rows: Tensor) -> Tensor:
        args, kwargs = self.layout.arguments(self.laplace.model, rows)
        f = output_rows(torch.func.functional_call(self.laplace.model, weights, args, kwargs), None, len(rows))
        has_variances = "heteroscedastic" in str(getattr(self.laplace.likelihood, "name", "")).lower()
        return f[:, : f.shape[1] // 2].squeeze(1) if has_variances else f
