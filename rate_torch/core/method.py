"""What the two methods have in common, and the fit that either gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rate_torch._base.checks import require_count
from rate_torch.core.effects import Effects, Output
from rate_torch.core.moments import Moments
from rate_torch.core.terms import Term
from rate_torch.linalg.basis import Basis, Factorisation
from rate_torch.linalg.design import Scaling
from rate_torch.linalg.sets import Sets


@dataclass(frozen=True)
class Fit:
    """The posterior of one output's effect sizes: first the columns of X, then those of the terms."""

    scaling: Scaling
    basis: Basis
    terms: Sequence[Term]
    n_rows: int
    n_draws: int | None
    spread: float
    effects: Effects

    def per_column(self) -> Tensor:
        """Return α and the mean and sd of the linear effects, per unit of the user's X. Shape (3, p)."""
        scale = self.scaling.scale
        p = len(scale)
        alpha = torch.where(self.scaling.varies, self.effects.alpha[:p] / scale.square(), 0)
        _, variance, _ = self.effects.diagonals
        return torch.stack([alpha, self.effects.mean[:p] * scale, variance[:p].sqrt() * scale])


@dataclass(frozen=True)
class Method(ABC):
    """A way from the posterior of f to a divergence for each feature.

    Attributes:
        rank: How many singular values of X to keep, or None for all.
        centres: Whether X is standardised, and f is centred over the rows.
        asks_model: Whether the model's reliance on each feature is measured too, and counts in its score.
        n_draws: How many draws to take by default.
        if_all_zero: Why every divergence can be zero, and what to do then.
    """

    rank: int | None = None
    name: ClassVar[str]
    centres: ClassVar[bool]
    asks_model: ClassVar[bool]
    n_draws: ClassVar[int]
    if_all_zero: ClassVar[str]

    def __post_init__(self) -> None:
        require_count("rank", self.rank)

    def require_rank(self, rank: int, n_columns: int) -> None:  # noqa: B027
        """Raise if the effects' covariance needs a higher rank than this."""

    @abstractmethod
    def choose_terms(self, linear: Factorisation, moments: Moments, searched: Tensor) -> list[list[Term]]:
        """Return the terms to add to the design for each output, made of the columns that ``searched`` marks."""

    @abstractmethod
    def project(self, basis: Basis, output: Output) -> Effects:
        """Return the posterior of the effect sizes."""

    @abstractmethod
    def divergence(self, fit: Fit, sets: Sets, nullified: Tensor) -> Tensor:
        """Return the KLD of each set of columns of X, given the nullified columns."""
