"""An ensemble of networks, or of posteriors."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from rate_torch._base.isolation import evaluating
from rate_torch.inputs.layout import Layout
from rate_torch.inputs.rows import Selector
from rate_torch.posteriors.base import Model, Posterior, Sampler
from rate_torch.posteriors.finding import as_posterior
from rate_torch.posteriors.random_weights import RandomWeights


class Ensemble(Posterior):
    """Independently trained models, which give one ranking together. Each member has the same weight.

    Args:
        members: At least two plain networks, each of which is one draw, or anything else that ``explain`` takes,
            such as several runs of ``BayesianMLP``. Those share the draws. Five networks are enough.
        logits: For the plain networks, as in :class:`MCDropout`.
        output: Likewise.
    """

    def __init__(self, members: Iterable[Model], *, logits: bool | None = None, output: Selector | None = None) -> None:
        self.members = [_as_member(member, logits, output) for member in members]
        self.modules = [module for member in self.members for module in member.modules]
        if len(self.members) < 2:
            raise ValueError(
                f"An ensemble needs at least two members, but has {len(self.members)}. "
                "For a single network, use LastLayerLaplace or MCDropout."
            )

    def taking(self, layout: Layout) -> Posterior:
        other = copy.copy(self)
        other.members = [member.taking(layout) for member in self.members]
        return other

    @contextmanager
    def active(self) -> Iterator[None]:
        with evaluating(self.modules), ExitStack() as stack:
            for member in self.members:
                stack.enter_context(member.active())
            yield

    def cast(self, rows: Tensor) -> Tensor:
        return rows  # each member casts for itself

    def needs_all_rows(self, example: Tensor) -> bool:
        return any(member.needs_all_rows(member.cast(example)) for member in self.members)

    def require_room(self, n_rows: int, device: torch.device) -> None:
        for member in self.members:
            member.require_room(n_rows, device)

    def require_columns(self, labels: Sequence[str] | None) -> None:
        for member in self.members:
            member.require_columns(labels)

    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        return self._pooled([member.sampler for member in self.members], n_draws, example)

    def mean(self, n_draws: int, example: Tensor) -> Sampler:
        return self._pooled([member.mean for member in self.members], n_draws, example)

    def centre(self, n_draws: int, example: Tensor) -> Sampler:
        return self._pooled([member.centre for member in self.members], n_draws, example)

    def joint_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        return self._pooled([member.joint_sampler for member in self.members], n_draws, example)

    def has_seen(self, X: Tensor) -> bool:
        return any(member.has_seen(X) for member in self.members)

    def _pooled(self, makers: Sequence[Callable[[int, Tensor], Sampler]], n_draws: int, example: Tensor) -> Sampler:
        each = max(math.ceil(n_draws / len(makers)), 2)
        samplers = [make(each, member.cast(example)) for make, member in zip(makers, self.members, strict=True)]

        def sampler(rows: Tensor) -> Tensor:
            parts = [
                m.centred(draw(m.cast(rows))).to(rows.device) for draw, m in zip(samplers, self.members, strict=True)
            ]
            parts = [part.reshape(*part.shape[:2], -1) for part in parts]
            if len({part.shape[2] for part in parts}) > 1:
                raise ValueError(f"The members must have the same outputs, but have {[p.shape[2] for p in parts]}.")
            most = max(map(len, parts))  # a member with fewer draws repeats them, to keep its weight
            return torch.cat([part[torch.arange(most) % len(part)] for part in parts]).squeeze(2)

        return sampler


def _as_member(model: Model, logits: bool | None, output: Selector | None) -> Posterior:
    member = as_posterior(model, output=output)
    if member is not model and isinstance(member, RandomWeights):
        member = RandomWeights(member.network, logits=logits, output=output)
        member.may_be_fixed = True
    return member
