"""A deep ensemble."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rate_torch.inputs.rows import Selector
from rate_torch.posteriors.base import Posterior, Sampler
from rate_torch.posteriors.evaluation import output_rows, require_rowwise


class Ensemble(Posterior):
    """Independently trained networks, each of which is one draw. ``n_draws`` has no effect.

    Args:
        members: At least two networks. Five are enough for the adaptive method.
        logits: Whether the outputs are class logits.
        output: Which part of a network's output is f, if that is a tuple or a dict.
    """

    def __init__(self, members: Iterable[nn.Module], *, logits: bool = False, output: Selector | None = None) -> None:
        self.modules, self.logits, self.output = list(members), logits, output
        if len(self.modules) < 2:
            raise ValueError(
                f"An ensemble needs at least two members, but has {len(self.modules)}. "
                "For a single network, use LastLayerLaplace or MCDropout."
            )

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        def sampler(rows: Tensor) -> Tensor:
            return torch.stack([output_rows(net(rows.clone()), self.output, len(rows)) for net in self.modules])

        require_rowwise(lambda rows: sampler(rows).movedim(1, 0), example)
        return sampler
