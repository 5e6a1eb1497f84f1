"""Estimating Shapley values from samples, until their sampling error is small."""

import functools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from rate_torch.linalg.design import standardised
from rate_torch.linalg.tolerances import TINY
from rate_torch.questions.attributions.shapley import Game

#: Values of samples to hold at once.
HELD_VALUES = 2**22

#: From this many samples on, some more are spent to tell the variance between orders from that between rows.
_MANY_SAMPLES = 32

#: A variance from n samples is often too small, since they have long tails. It counts 1 + this / n times.
_CAUTION = 16

#: Takes some rows' numbers, values and sampling variances, and marks the rows that are precise enough.
Rule = Callable[[Tensor, Tensor, Tensor], Tensor]


class SampledValues:
    """Each row takes the background rows in a random order, over and over, for ``fewest`` to ``most`` samples.

    The samples of one typical row against every background row are a control variate. They make the values add up
    although a row has met only some of the background, and leave no error if f is additive.
    """

    def __init__(self, game: Game, fewest: int, most: int) -> None:
        self.game = game
        n = len(game.background)
        self.fewest = fewest if fewest <= n else n * math.ceil(fewest / n)
        self.most = most
        self.order = torch.randperm(n, generator=game.generator).to(game.background.device)
        self.room = max(HELD_VALUES // (game.f.n_functions * game.f.n_outputs * game.sets.count), 1)
        self.control = None if game.f.is_joint_by_call else self._control()

    def __call__(self, X: Tensor, is_precise: Rule) -> tuple[Tensor, Tensor]:
        """Return the values and their sampling variances, each of shape (T, rows, features, C)."""
        n_background = len(self.order)
        starts = torch.randint(n_background, (len(X),), generator=self.game.generator).to(X.device)
        active = torch.arange(len(X), device=X.device)
        n = self.fewest
        moments = self._moments(X, starts, range(n))
        values, variances = torch.empty_like(moments)
        share = None  # of the variance that lies between orders, and not between background rows
        while len(active):
            sums, squares = moments[:, :, active]
            total = (squares - sums.square() / n).clamp(min=0) / (n - 1)
            if share is None and n >= _MANY_SAMPLES and self.control is not None:
                between_orders = self._variance_between_orders(X[active], starts[active])
                pooled = between_orders.sum(1, keepdim=True) / total.sum(1, keepdim=True).clamp(min=TINY)
                share = pooled.clamp(max=1)
            within = total if share is None else share * total
            rest = n % n_background  # the variance between background rows cancels in each complete pass
            values[:, active] = sums / n
            variances[:, active] = within / n + (total - within) * rest * (1 - rest / n_background) / n**2
            cautious = variances[:, active] * (1 + _CAUTION / n)
            active = active[~is_precise(active, values[:, active], cautious) & (n < self.most)]
            stop = min(2 * n, n_background) if n < n_background else 2 * n
            if len(active):
                moments[:, :, active] += self._moments(X[active], starts[active], range(n, stop))
            n = stop
        return values, variances

    def _control(self) -> Tensor:
        """Return the typical row's samples less their mean, shape (T, background rows, features, C)."""
        background = self.game.background
        typical = background[standardised(background.double()).square().sum(1).argmin()]
        samples = self.game.sampled(typical[None], torch.arange(len(background), device=typical.device)[None])[:, 0]
        return samples.sub_(samples.mean(1, keepdim=True))

    def _samples(self, X: Tensor, starts: Tensor, turns: range) -> Iterator[Tensor]:
        size = len(turns) if self.control is None else max(self.room // len(X), 1)
        for part in torch.tensor(turns, device=X.device).split(size):
            donors = self.order[(starts[:, None] + part) % len(self.order)]
            samples = self.game.sampled(X, donors)
            yield samples if self.control is None else samples.sub_(self.control[:, donors])

    def _moments(self, X: Tensor, starts: Tensor, turns: range) -> Tensor:
        parts = (torch.stack([samples.sum(2), samples.square().sum(2)]) for samples in self._samples(X, starts, turns))
        return functools.reduce(torch.add, parts)

    def _variance_between_orders(self, X: Tensor, starts: Tensor) -> Tensor:
        turns = range(max(2 * _MANY_SAMPLES // len(X), 2))
        twice = zip(self._samples(X, starts, turns), self._samples(X, starts, turns), strict=True)
        return functools.reduce(torch.add, ((a - b).square().sum(2) for a, b in twice)) / (2 * len(turns))
