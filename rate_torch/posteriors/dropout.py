"""Monte Carlo dropout."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from rate_torch._base.memory import require_memory
from rate_torch.inputs.rows import Selector
from rate_torch.posteriors.base import Sampler
from rate_torch.posteriors.evaluation import over_draws, require_rowwise
from rate_torch.posteriors.network import NetworkPosterior

Dropout = nn.modules.dropout._DropoutNd

_WHOLE_CHANNELS = (nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.FeatureAlphaDropout)

#: The value that SELU tends to, which alpha dropout gives to a dropped unit.
_SELU_FLOOR = -1.7580993408473766


class MCDropout(NetworkPosterior):
    """A network with dropout, where a draw is one set of masks that all rows share.

    Ordinary dropout gives each row its own mask, which is not a draw of a function. Only dropout *modules* are
    used. Dropout inside attention and recurrent layers stays off, as does ``F.dropout``.

    Args:
        network: A trained network with at least one dropout module.
        logits: Whether the outputs are the logits of classes. Unless it is False, a final softmax or sigmoid is undone.
        output: Which part of the network's output is f: a column, a position, a key or a function.
    """

    def __init__(self, network: nn.Module, *, logits: bool | None = None, output: Selector | None = None) -> None:
        super().__init__(network, logits=logits, output=output)
        self.layers = [part for part in network.modules() if isinstance(part, Dropout) and 0 < part.p < 1]
        if not self.layers:
            raise ValueError(
                "The network has no nn.Dropout module with p > 0, so its draws would be identical. "
                "Use LastLayerLaplace, which needs no dropout."
            )

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        self.find_link(example)
        places = self._places(example)
        sizes = [shape.numel() for _, shape in places]
        require_memory(n_draws * (sum(sizes) + 4 * max(sizes)), example.device, "Holding the masks", "Lower n_draws.")
        masks = {
            str(i): torch.rand(n_draws, *shape, device=example.device) >= layer.p
            for i, (layer, shape) in enumerate(places)
        }
        require_rowwise(lambda rows: self._forward({i: mask[0] for i, mask in masks.items()}, rows), example)
        return over_draws(self._forward, masks, width=max(64, *sizes))

    def centre(self, n_draws: int, example: Tensor) -> Sampler:
        self.find_link(example)
        return lambda rows: self.f(rows.clone())[None]

    def _forward(self, masks: dict[str, Tensor], rows: Tensor) -> Tensor:
        remaining = iter(masks.values())
        with self._replacing(lambda layer, x: _dropped(layer, x, next(remaining))):
            return self.f(rows)

    def _places(self, example: Tensor) -> list[tuple[Dropout, torch.Size]]:
        """Return each call of a dropout layer with its mask's shape, which is 1 along the axis of the rows."""
        places = []
        for (layer, shape), (_, fewer) in zip(self._calls(example), self._calls(example[1:]), strict=True):
            mask = [size if size == other else 1 for size, other in zip(shape, fewer, strict=True)]
            if isinstance(layer, _WHOLE_CHANNELS):
                mask[2:] = [1] * len(mask[2:])
            places.append((layer, torch.Size(mask)))
        if not places:
            raise ValueError("The network never calls its dropout modules. Use LastLayerLaplace instead.")
        return places

    def _calls(self, rows: Tensor) -> list[tuple[Dropout, torch.Size]]:
        calls = []

        def note(layer: Dropout, x: Tensor) -> Tensor:
            calls.append((layer, x.shape))
            return x

        with self._replacing(note):
            self.layout.call(self.network, rows.clone())
        return calls

    @contextmanager
    def _replacing(self, function: Callable[[Dropout, Tensor], Tensor]) -> Iterator[None]:
        with ExitStack() as hooks:
            if any(isinstance(part, nn.TransformerEncoderLayer) for part in self.network.modules()):
                # Any mode turns off the fused kernel, which in torch 2.4 passes over the hooks.
                hooks.enter_context(torch.overrides.BaseTorchFunctionMode())
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(lambda layer, _, x: function(layer, x)))
            yield


def _dropped(layer: Dropout, x: Tensor, kept: Tensor) -> Tensor:
    p = layer.p
    if isinstance(layer, nn.AlphaDropout | nn.FeatureAlphaDropout):
        return (torch.where(kept, x, _SELU_FLOOR) - p * _SELU_FLOOR) * ((1 - p) * (1 + p * _SELU_FLOOR**2)) ** -0.5
    return x * (kept.to(x.dtype) / (1 - p))
