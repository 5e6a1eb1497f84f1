"""Shapley values of the game v(S) = mean over background rows b of f(x_S, b₋S), by enumeration or by sampling."""

import math

import torch
from torch import Tensor

from rate_torch.engine.replacing import Evaluation
from rate_torch.linalg.sets import Sets


class Game:
    """The features as players, and the function that is played for. Values have shape (T, rows, features, C)."""

    def __init__(self, f: Evaluation, sets: Sets, background: Tensor, generator: torch.Generator) -> None:
        self.f = f
        self.sets = sets.to(background.device)
        self.background = background
        self.generator = generator

    def enumeration_cost(self) -> int:
        """Return the values of f that :meth:`enumerated` needs for one row."""
        return self.f.n_functions * len(self.background) * 2**self.sets.count

    def enumerated(self, X: Tensor) -> Tensor:
        """Return φ_j = Σ_S |S|! (p − |S| − 1)! / p! · (v(S with j) − v(S)), from all 2ᵖ coalitions."""
        p = self.sets.count
        members = (torch.arange(2**p, device=X.device)[:, None] >> torch.arange(p, device=X.device)) % 2 == 1
        sizes = members.sum(1, keepdim=True)
        shares = torch.tensor([*(1 / (p * math.comb(p - 1, size)) for size in range(p)), 0], dtype=torch.float64)
        weights = torch.where(members, shares.to(X.device)[sizes - 1], -shares.to(X.device)[sizes])
        masks = self.sets.unions(members, X.shape[1])
        values = []
        for x in X:
            worth = torch.cat([part.mean(2) for part in self.f.replaced(self.background, x, masks[:, None])], 1)
            values.append(weights.T @ (worth - worth[:, :1]))
        return torch.stack(values, 1)

    def sampled(self, X: Tensor, donors: Tensor) -> Tensor:
        """Return unbiased samples (T, rows, samples, features, C), given the background rows (rows, samples) to use.

        A sample walks from its background row to x in a random order of the features, and again in the reverse order.
        That is exact for a sum of functions of one or two features, and it adds up to f(x) − f(b).
        """
        n_rows, n_samples = donors.shape
        row = torch.arange(n_rows, device=X.device)[:, None].expand_as(donors)
        size = n_samples if self.f.is_joint_by_call else max(self.f.batch_size // (2 * self.sets.count), 1)
        batches = zip(row.flatten().split(size), donors.flatten().split(size), strict=True)
        samples = [self._walked(self.background[donor], X[own]) for own, donor in batches]
        return torch.cat(samples, 1).unflatten(1, donors.shape)

    def _walked(self, starts: Tensor, ends: Tensor) -> Tensor:
        p = self.sets.count
        places = torch.rand(len(starts), p, generator=self.generator).argsort(1).to(starts.device)
        places = torch.stack([places, p - 1 - places], 1)
        owners = places[:, :, self.sets.owner]
        entry = places.new_empty(len(starts), 2, starts.shape[1])  # a column changes with the first of its groups
        entry.scatter_reduce_(2, self.sets.column.expand_as(owners), owners, "amin", include_self=False)
        steps = torch.arange(p + 1, dtype=torch.float32, device=starts.device)[:, None]
        masks = (steps - entry.float()[:, :, None]).clamp_(0, 1)
        (walks,) = self.f.replaced(starts[:, None, None], ends[:, None, None], masks[None])
        gains = walks[:, 0].diff(dim=3)
        return gains.gather(3, places[..., None].expand_as(gains)).mean(2)
