"""A network that draws its own weights on each forward pass, as those of torchbnn, blitz and bayesian-torch do."""

from collections.abc import Sequence
from typing import Any

import torch
from pyro import poutine
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rate_torch._base.isolation import seeded
from rate_torch.posteriors.base import Sampler
from rate_torch.posteriors.evaluation import require_rowwise
from rate_torch.posteriors.network import NetworkPosterior

_IN_PLACE = {Tensor.normal_, Tensor.uniform_, Tensor.bernoulli_}
_LIKE = {torch.randn_like, torch.rand_like}
_OF_SHAPE = {torch.randn, torch.rand}

NO_POSTERIOR = (
    "Found no posterior in this {}: no Pyro model with its guide (attributes `model` and `guide`, or an ELBOModule), "
    "no Gaussian process and no random weights. Pass guide= or samples= with a Pyro model, or wrap a plain network in "
    "MCDropout, Ensemble or LastLayerLaplace from rate_torch.posteriors. The callback takes any of them as posterior=. "
    "For any other model, draw f at the rows yourself and call rate(draws, X)."
)


class RandomWeights(NetworkPosterior):
    """A module whose forward pass in eval mode is a draw. Each draw has a seed, and so is the same for all batches.

    Noise that a layer draws for each row, as flipout's signs are, is drawn once and shared by the rows. The arguments
    are those of :class:`MCDropout`.
    """

    #: Whether a network that draws nothing counts as a single draw.
    may_be_fixed = False

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        refusal = ValueError(NO_POSTERIOR.format(type(self.network).__name__))
        try:
            with poutine.trace() as tracer:
                self._draw(0, example, None)
        except (NotImplementedError, AttributeError) as error:  # it has no forward pass, or one that needs y
            raise refusal from error
        if tracer.trace.stochastic_nodes:  # without a guide, Pyro draws from the prior
            raise refusal
        self.find_link(example)
        (first, shapes), (_, fewer) = (self._draw(0, rows, None) for rows in (example, example[1:]))
        shared = [
            torch.Size(size if size == other else 1 for size, other in zip(*both, strict=True))
            for both in zip(shapes, fewer, strict=True)
        ]
        is_fixed = self._draw(1, example, None)[0].equal(first)
        if is_fixed and not self.may_be_fixed:
            raise refusal
        if is_fixed:
            require_rowwise(self.f, example)
            return lambda rows: self.f(rows.clone())[None]
        seeds = torch.randint(2**31, (n_draws,)).tolist()
        shapes_used = None if shared == shapes else shared
        require_rowwise(lambda rows: self._draw(seeds[0], rows, shapes_used)[0], example)
        return lambda rows: torch.stack([self._draw(seed, rows, shapes_used)[0] for seed in seeds])

    def _draw(self, seed: int, rows: Tensor, shapes: list[torch.Size] | None) -> tuple[Tensor, list[torch.Size]]:
        with seeded(seed), _Noise(shapes) as noise:
            return self.f(rows.clone()), noise.seen


class _Noise(TorchFunctionMode):
    """Notes the shape of each random tensor. Given ``shapes``, it draws with those instead, and broadcasts."""

    def __init__(self, shapes: list[torch.Size] | None) -> None:
        self.shapes = shapes
        self.seen: list[torch.Size] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in _OF_SHAPE:
            size = kwargs.pop("size", args)
            shape = torch.Size(size[0] if size and isinstance(size[0], Sequence) else size)
        elif func in _IN_PLACE or func in _LIKE:
            shape = args[0].shape
        else:
            return func(*args, **kwargs)
        drawn = shape if self.shapes is None else self.shapes[len(self.seen)]
        self.seen.append(shape)
        if func in _OF_SHAPE:
            return func(drawn, **kwargs).expand(shape).contiguous()
        noise = func(args[0].new_empty(drawn), *args[1:], **kwargs)
        return args[0].copy_(noise) if func in _IN_PLACE else noise.expand(shape).contiguous()
