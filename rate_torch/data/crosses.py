"""Filling in the gaps of an experimental cross from its map, by a hidden Markov model, as R/qtl does."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: The chance of a wrong call.
_ERROR = 1e-4

#: A homozygote rarer than the first share is a stray. Heterozygotes rarer than the second are what inbreeding left.
_STRAY, _RESIDUAL = 0.05, 0.25

#: No chromosome is so many centimorgans long.
LONGEST = 1000

#: Without a map, neighbours are taken to correlate this much, unless so many samples have both calls.
_ASSUMED, _ENOUGH = 0.8, 10


@dataclass(frozen=True)
class Cross:
    """A kind of cross, known by the ``shares`` of its calls that have each dose."""

    shares: NDArray[Any]
    is_inbred: bool

    @classmethod
    def of(cls, calls: NDArray[Any], is_inbred: bool | None = None) -> "Cross":
        counts = np.bincount(calls[calls >= 0], minlength=3) + _ERROR
        shares = counts / counts.sum()
        return cls(shares, shares[1] < _RESIDUAL if is_inbred is None else is_inbred)

    @property
    def is_intercross(self) -> bool:
        return not self.is_inbred and bool(self.shares.min() > _STRAY)

    def transition(self, correlation: float) -> NDArray[Any]:
        """Return the chances of each dose given that at the last marker. A gamete's alleles correlate by 1 − 2r."""
        r = (1 - correlation) / 2
        if self.is_intercross:
            s = 1 - r
            return np.array([[s * s, 2 * r * s, r * r], [r * s, s * s + r * r, r * s], [r * r, 2 * r * s, s * s]])
        kept = 1 - 2 * (2 * r / (1 + 2 * r) if self.is_inbred else r)  # selfing adds crossovers
        return kept * np.eye(3) + (1 - kept) * self.shares


def expected_doses(allowed: NDArray[Any], centimorgans: NDArray[Any], cross: Cross) -> NDArray[Any]:
    """Return the posterior mean doses along one chromosome, by the forward and backward recursions.

    ``allowed`` (markers, samples, 3) marks the doses that each call leaves possible. The markers are in order.
    """
    emission = np.where(allowed, 1.0, _ERROR)
    transitions = [cross.transition(correlation) for correlation in _correlations(allowed, centimorgans)]
    chances = emission.copy()
    chances[0] *= cross.shares
    for j, transition in enumerate(transitions):
        chances[j + 1] *= _normalised(chances[j]) @ transition
    later = np.ones_like(chances[0])
    for j, transition in reversed(list(enumerate(transitions))):
        later = _normalised((later * emission[j + 1]) @ transition.T)
        chances[j] *= later
    return _normalised(chances) @ np.arange(3)


def _correlations(allowed: NDArray[Any], centimorgans: NDArray[Any]) -> NDArray[Any]:
    """Return 1 − 2r between neighbours: by Haldane's map function or, if the map is not in cM, from their calls."""
    if np.ptp(centimorgans) < LONGEST:
        return np.exp(-np.diff(centimorgans) / 50)
    called = allowed.sum(2) == 1
    both = called[1:] & called[:-1]
    n_both = both.sum(1).clip(1)
    first, second = (own.argmax(2) * both for own in (allowed[1:], allowed[:-1]))
    first, second = ((own - (own.sum(1) / n_both)[:, None]) * both for own in (first, second))
    observed = (first * second).sum(1) / np.sqrt((first**2).sum(1) * (second**2).sum(1)).clip(_ERROR)
    return np.where(n_both >= _ENOUGH, observed.clip(0, 1), _ASSUMED)


def _normalised(chances: NDArray[Any]) -> NDArray[Any]:
    return chances / chances.sum(-1, keepdims=True)
