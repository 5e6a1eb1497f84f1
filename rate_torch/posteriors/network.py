"""What the posteriors of plain networks share: reading f from a network, before any final softmax or sigmoid."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rate_torch._base.arrays import for_float64
from rate_torch._base.isolation import seeded
from rate_torch.inputs.rows import Selector
from rate_torch.posteriors.base import Posterior
from rate_torch.posteriors.evaluation import output_rows

_SIGMOIDS = {torch.sigmoid, torch.special.expit, Tensor.sigmoid, functional.sigmoid, functional.logsigmoid}
_SOFTMAXES = {
    getattr(owner, name) for owner in (torch, Tensor, functional, torch.special) for name in ("softmax", "log_softmax")
}


class _Links(TorchFunctionMode):
    """Notes each softmax and sigmoid. The one at the position ``undone`` gives its logits instead."""

    def __init__(self, undone: int | None = None) -> None:
        self.undone = undone
        self.calls: list[tuple[bool, Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _SIGMOIDS and func not in _SOFTMAXES:
            return func(*args, **kwargs)
        if len(self.calls) != self.undone:
            result = func(*args, **kwargs)
        elif func in _SIGMOIDS:
            result = args[0]
        else:
            axis = args[1] if len(args) > 1 else kwargs.get("dim")
            result = args[0] - args[0].mean(-1 if axis is None else axis, keepdim=True)
        self.calls.append((func in _SIGMOIDS, result))
        return result


class NetworkPosterior(Posterior):
    """A posterior over one plain network.

    Args:
        logits: Whether the outputs are the logits of classes, which are then centred. Unless it is False, a final
            softmax or sigmoid is undone.
        output: Which part of the network's output is f: a column, a position, a key or a function.
    """

    def __init__(self, network: nn.Module, *, logits: bool | None = None, output: Selector | None = None) -> None:
        self.network = network
        self.modules = [network]
        self.output = output
        self._said_logits = logits
        self._link: int | None = None
        self.logits = bool(logits)

    def f(self, rows: Tensor) -> Tensor:
        """Return the output before the link that :meth:`find_link` found, shape (rows,) or (rows, C)."""
        with nullcontext() if self._link is None else _Links(self._link):
            return output_rows(self.layout.call(self.network, rows), self.output, len(rows))

    def find_link(self, example: Tensor) -> bool:
        """Look for a softmax or sigmoid whose values are the output. Return whether that is a sigmoid."""
        self._link = None
        if self._said_logits is False:
            return False
        with seeded(0), _Links() as links:
            output = self.f(example.clone())
        for position, (is_sigmoid, values) in reversed(list(enumerate(links.calls))):
            if torch.isin(for_float64(output), for_float64(values)).all():
                self._link = position
                self.logits = self.logits and not is_sigmoid  # independent labels are not centred
                return is_sigmoid
        return False
