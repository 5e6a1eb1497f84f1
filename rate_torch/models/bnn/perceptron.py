"""The architecture of BayesianMLP, as a function of one flat vector of weights."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rate_torch.models.bnn.encoding import Codes

#: Lets a straight line cost less under the prior than a curve that imitates one.
_LINE_GAIN = 3.0

#: The sd of an embedding's weights at the start, where it must be small beside the input itself.
_INITIAL_EMBEDDING = 0.1


#: Keeps the gradient of a root finite where an input has no codes.
_LEAST_SPREAD = 1e-12


class Perceptron:
    """A perceptron with SiLU units, plus a curve of each input added straight to the outputs.

    Beside each input, the perceptron gets ``n_embedded`` further curves of it, which are learned. On its own it is slow
    to learn a sharp or wavy effect.

    Each layer is a matrix with one row for each of its inputs and a last one for its bias. The added curves come first,
    and there an input's row holds the weights of its line and of all its codes. The embeddings come last. Weights may
    have leading axes, which the outputs then have too.
    """

    def __init__(self, widths: Sequence[int], n_codes: int, n_embedded: int) -> None:
        self.n_codes = n_codes
        self.n_embedded = n_embedded
        fans = [widths[0] * (1 + n_embedded), *widths[1:]]
        dense = [(fan_in + 1, fan_out) for fan_in, fan_out in itertools.pairwise(fans)]
        self.shapes = [(widths[0] + 1, (n_codes + 1) * widths[-1]), *dense, (widths[0] * n_embedded, n_codes)]

    def initial_weights(self, n_open: int | None = None, gain: float = 0.7) -> Tensor:
        """``n_open`` is the number of inputs that are read at the start, if that is not all."""
        added, *dense, embeddings = self.shapes
        fan_ins = [n_open or added[0], *(rows for rows, _ in dense[1:])]
        layers = [gain * torch.randn(shape) / fan_in**0.5 for shape, fan_in in zip(dense, fan_ins, strict=True)]
        layers = [torch.zeros(added), *layers, _INITIAL_EMBEDDING * torch.randn(embeddings)]
        return torch.cat([layer.flatten() for layer in layers])

    def row_averages(self, values: Tensor) -> Tensor:
        """Replace each weight's value by the average over the weights that leave the same input or unit."""
        return torch.cat([m.mean(-1, keepdim=True).expand_as(m).flatten(-2) for m in self.layers(values)], -1)

    def of_inputs(self, values: Tensor) -> Tensor:
        """Give each weight the value (…, p) of the input that it leaves, and any other weight 1."""
        added, first, *later, embeddings = self.layers(values.new_ones(*values.shape[:-1], self.size))
        repeated = values.repeat_interleave(self.n_embedded, -1)
        added[..., :-1, :] = values[..., None]
        first[..., :-1, :] = torch.cat([values, repeated], -1)[..., None]
        embeddings[...] = repeated[..., None]
        return torch.cat([layer.flatten(-2) for layer in (added, first, *later, embeddings)], -1)

    @property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    def __call__(self, codes: Codes, weights: Tensor, variances: Tensor | None = None) -> Tensor:
        """Return the outputs, shape (…, n, C).

        With the weights' variances, each row gets a draw of its own (local reparameterisation), which makes
        the gradients far less noisy.
        """
        layers = self.layers(weights)
        if variances is not None:
            spreads = self.layers(variances)
            codes = codes.rotated()
            squares = Codes(_LINE_GAIN * codes.line.square(), codes.basis.square())

        def layer(apply: Callable[[Any, Tensor], Tensor], inputs: Any, i: int) -> Tensor:
            outputs = apply(inputs, layers[i])
            if variances is None:
                return outputs
            spread = apply(squares if inputs is codes else inputs.square(), spreads[i])
            return torch.addcmul(outputs, (spread + _LEAST_SPREAD).sqrt(), torch.randn_like(outputs))

        units = codes.line  # with the rows last, one matrix product serves all the draws
        if self.n_embedded:
            embedded = layer(self._embedded, codes, -1)
            units = torch.cat([units.expand(*embedded.shape[:-2], -1, -1), embedded], -2)
        units = layer(_affine, units, 1)
        for i in range(2, len(layers) - 1):
            units = layer(_affine, nn.functional.silu(units), i)
        return (units + layer(self._added, codes, 0)).mT

    def _embedded(self, codes: Codes, layer: Tensor) -> Tensor:
        return codes.combined(layer.unflatten(-2, (-1, self.n_embedded)).mT, "pc").flatten(-3, -2)

    def _added(self, codes: Codes, layer: Tensor) -> Tensor:
        weights = layer.unflatten(-1, (self.n_codes + 1, -1))
        lines = _LINE_GAIN * weights[..., :-1, 0, :].mT @ codes.line
        return lines + codes.combined(weights[..., :-1, 1:, :], "c") + weights[..., -1, 0, :, None]

    def layers(self, weights: Tensor) -> list[Tensor]:
        parts = weights.split([rows * columns for rows, columns in self.shapes], -1)
        return [part.reshape(*part.shape[:-1], *shape) for part, shape in zip(parts, self.shapes, strict=True)]


def _affine(inputs: Tensor, layer: Tensor) -> Tensor:
    return (layer[..., :-1, :].mT.contiguous() @ inputs).add_(layer[..., -1, :, None])
