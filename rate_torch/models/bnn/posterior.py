"""The network's posterior, drawn and evaluated without Pyro."""

import torch
from torch import Tensor

from rate_torch._base.memory import require_memory
from rate_torch.models.bnn.network import MeanFieldNetwork
from rate_torch.posteriors.base import Posterior, Sampler, UntrainedError
from rate_torch.posteriors.evaluation import tile_size

UNTRAINED = "This BayesianMLP is untrained. Fit it first, with lightning.Trainer().fit."


class NetworkWeights(Posterior):
    def __init__(self, network: MeanFieldNetwork) -> None:
        self.network = network
        self.modules = [network]
        self.logits = network.widths[-1] > 1

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        loc = self._mean_weights()
        require_memory(
            2 * n_draws * loc.nbytes, loc.device, f"Holding {n_draws:,} draws of the weights", "Lower n_draws."
        )
        return self._at(loc + self.network.log_scale.exp() * torch.randn(n_draws, len(loc)).to(loc))

    def centre(self, n_draws: int, example: Tensor) -> Sampler:
        return self._at(self._mean_weights()[None])

    def noisy_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        sampler = self.sampler(n_draws, example)
        return lambda rows: self.network.likelihood(sampler(rows)).sample()

    def reads(self, n_columns: int) -> Tensor:
        if self.network.columns is None:
            return super().reads(n_columns)
        return torch.zeros(n_columns, dtype=torch.bool).index_fill_(0, torch.tensor(self.network.columns), True)

    def cast(self, rows: Tensor) -> Tensor:
        """The network leaves its input alone, and converts only the columns that it reads."""
        device = self.network.loc.device
        return rows if rows.device == device else super().cast(rows)

    def _mean_weights(self) -> Tensor:
        if not self.network.n_train:
            raise UntrainedError(UNTRAINED)
        return self.network.loc.detach()

    def _at(self, weights: Tensor) -> Sampler:
        network = self.network
        tile = tile_size(weights.device) // 4  # the codes and several layers are held at once
        width = max(rows for rows, _ in network.perceptron.shapes)
        n_rows = max(tile // max(network.widths[0] * network.encoding.n_codes, width), 64)

        def sampler(rows: Tensor) -> Tensor:
            parts = []
            for x in self.layout.call(lambda x: x, rows).split(n_rows):
                codes = network.encoded(x)
                parts.append(torch.cat([network.f(codes, w) for w in weights.split(max(tile // (width * len(x)), 1))]))
            return torch.cat(parts, 1)

        return sampler
