"""The architecture of BayesianMLP, as a function of one flat vector of weights."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_BUMPS = 9

#: Lets a straight line cost less under the prior than bumps that imitate one.
_LINE_GAIN = 3.0


class Perceptron:
    """A perceptron with SiLU units, plus a smooth curve of each input added straight to the outputs.

    A perceptron alone is slow to learn a wavy effect of one input. A curve is a straight line plus Gaussian bumps
    between −2 and 2 standard deviations.

    Each layer is a matrix with one row for each of its inputs and a last one for its bias. The curves come
    first, and there an input's row holds the weights of its line and of all its bumps.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        self.fan_out = [widths[-1], *widths[1:]]
        dense = [(fan_in + 1, fan_out) for fan_in, fan_out in itertools.pairwise(widths)]
        self.shapes = [(widths[0] + 1, (_BUMPS + 1) * widths[-1]), *dense]

    def initial_weights(self) -> Tensor:
        dense = (0.7 * torch.randn(rows * columns) / rows**0.5 for rows, columns in self.shapes[1:])
        return torch.cat([torch.zeros(self.shapes[0]).flatten(), *dense])

    def row_averages(self, values: Tensor) -> Tensor:
        """Replace each weight's value by the average over the weights that leave the same input or unit."""
        return torch.cat([layer.mean(1, keepdim=True).expand_as(layer).flatten() for layer in self._layers(values)])

    def __call__(self, x: Tensor, weights: Tensor, variances: Tensor | None = None) -> Tensor:
        """Return the outputs for standardised x.

        With the weights' variances, each row gets a draw of its own (local reparameterisation), which makes
        the gradients far less noisy.
        """
        layers = self._layers(weights)
        spreads = None if variances is None else self._layers(variances)

        def layer(inputs: Tensor, i: int) -> Tensor:
            outputs = _affine(inputs, layers[i], self.fan_out[i])
            if spreads is None:
                return outputs
            return outputs + _affine(inputs.square(), spreads[i], self.fan_out[i]).sqrt() * torch.randn_like(outputs)

        x = x.T  # with the rows last, one matrix product serves all the draws that vmap passes
        units = layer(x, 1)
        for i in range(2, len(layers)):
            units = layer(nn.functional.silu(units), i)
        distances = x[:, None] - torch.linspace(-2, 2, _BUMPS, dtype=x.dtype, device=x.device)[:, None]
        # The clamp keeps denormal numbers, which are slow, out of the products.
        curves = torch.cat([_LINE_GAIN * x[:, None], (-3 * distances.square()).clamp(min=-15).exp()], 1)
        return (units + layer(curves.flatten(0, 1), 0)).T

    def _layers(self, weights: Tensor) -> list[Tensor]:
        parts = weights.split([rows * columns for rows, columns in self.shapes])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]


def _affine(inputs: Tensor, layer: Tensor, fan_out: int) -> Tensor:
    return (layer[:-1].reshape(-1, fan_out).T.contiguous() @ inputs).add_(layer[-1, :fan_out, None])
