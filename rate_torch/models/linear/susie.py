"""Fine-mapping by the sum of single effects (SuSiE; Wang, Sarkar, Carbonetto and Stephens 2020).

The effects are a sum of vectors that each have one entry: b = Σ b_l, and y ~ N(Xb, σ²I). Variational inference fits
each b_l in turn to what the others leave of y.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch._base.checks import require_count, require_level
from rate_torch.core.sample import evenly
from rate_torch.linalg.design import unit_columns
from rate_torch.linalg.tolerances import TIE
from rate_torch.models.linear.method import Adjusted, LinearMethod

#: The fit ends when a sweep raises the evidence lower bound by less than this, or after so many sweeps.
_TOLERANCE, _MAX_SWEEPS = 1e-3, 100

#: Steps toward an effect's best prior variance. Each cuts the error several times.
_PRIOR_STEPS = 20

#: σ² stays above this share of the variance of y.
_LEAST_NOISE = 1e-4

#: A set's purity is measured on so many of its members, spread evenly.
_PURITY_MEMBERS = 100


@dataclass(frozen=True)
class SingleEffect:
    """The posterior of one b_l, on columns of norm 1.

    Attributes:
        alpha: The probability that each column is the one.
        mean: The mean of b_l.
        fitted: X times that mean.
        spread: E‖X b_l‖² − ‖fitted‖².
        divergence: The KL divergence from the prior.
    """

    alpha: Tensor
    mean: Tensor
    fitted: Tensor
    spread: float
    divergence: float

    def credible_set(self, level: float) -> Tensor:
        """Return the fewest columns that hold the effect with this probability, likeliest first, and its copies."""
        alpha, order = self.alpha.sort(descending=True, stable=True)
        return order[(alpha.cumsum(0) - alpha < level) | (alpha >= alpha[0] * (1 - TIE))]


def single_effects(X: Tensor, y: Tensor, degrees: int, n_effects: int) -> list[SingleEffect]:
    """Return those of ``n_effects`` effects that the data favour over none. X has columns of norm 1 or 0."""
    usable = (torch.linalg.vector_norm(X, dim=0) > 0).to(X.dtype)
    log_prior = (usable / usable.sum().clamp(min=1)).log()
    total = noise = float(y @ y) / degrees
    effects: list[SingleEffect] = []
    residual = y
    bound = -math.inf
    for _ in range(_MAX_SWEEPS):
        earlier, effects = effects, []
        for own in earlier:
            residual = residual + own.fitted
            if effect := _single_effect(X, residual, noise, log_prior):
                effects.append(effect)
                residual = residual - effect.fitted
        while len(effects) < n_effects and (effect := _single_effect(X, residual, noise, log_prior)):
            effects.append(effect)
            residual = residual - effect.fitted
        squares = float(residual @ residual) + sum(effect.spread for effect in effects)
        previous = bound
        bound = -(degrees * math.log(noise) + squares / noise) / 2 - sum(effect.divergence for effect in effects)
        if bound - previous < _TOLERANCE:
            break
        noise = max(squares / degrees, _LEAST_NOISE * total)
    return effects


def _single_effect(X: Tensor, target: Tensor, noise: float, log_prior: Tensor) -> SingleEffect | None:
    """Fit one effect with the prior variance V of greatest evidence, or return None if that is 0.

    With ρ = V / (V + σ²), a column's log Bayes factor is (ρz² + log(1 − ρ)) / 2. At the best ρ, 1 / (1 − ρ) = Σ α z².
    """
    products = target @ X
    z2 = products.square() / noise
    expected = float(z2.max())
    for _ in range(_PRIOR_STEPS):
        if expected <= 1:
            return None
        rho = 1 - 1 / expected
        logits = torch.add(log_prior, z2, alpha=rho / 2)
        alpha = logits.softmax(0)
        previous, expected = expected, float(alpha @ z2)
        if abs(previous - expected) < _TOLERANCE * rho * expected:
            break
    log_evidence = float(logits.logsumexp(0)) + math.log1p(-rho) / 2
    if log_evidence <= 0:
        return None
    mean = rho * alpha * products
    fitted = X @ mean
    second_moment = noise * rho * (1 + rho * expected)
    divergence = (2 * float(mean @ products) - second_moment) / (2 * noise) - log_evidence
    return SingleEffect(alpha, mean, fitted, second_moment - float(fitted @ fitted), divergence)


def inclusion(effects: list[SingleEffect], like: Tensor) -> Tensor:
    """Return the probability that each column holds at least one of the effects."""
    return 1 - math.prod((1 - effect.alpha for effect in effects), start=torch.ones_like(like))


class SuSiE(LinearMethod):
    """Finds the few columns that act on y among many that move together, with a credible set for each.

    ``scores`` is ``pip``. The defaults are those of susieR.

    Args:
        n_effects: The most effects.
        level: The probability that a set holds a column with an effect.
        purity: A set is kept if all its columns correlate at least this much.

    Attributes:
        pip: The posterior inclusion probability of each column.
        sets: The positions of the columns in each credible set, likeliest first.

    >>> X = torch.randn(300, 20)
    >>> X[:, 4] = X[:, 3]
    >>> SuSiE().fit(X, X[:, 3] + torch.randn(300)).sets
    [[3, 4]]
    """

    def __init__(self, n_effects: int = 10, *, level: float = 0.95, purity: float = 0.5) -> None:
        require_count("n_effects", n_effects)
        require_level(level)
        if not 0 <= purity <= 1:
            raise ValueError(f"purity is the least correlation within a set, from 0 to 1, but is {purity}.")
        self.n_effects = n_effects
        self.level = level
        self.purity = purity

    def _fit(self, X: Adjusted, y: Tensor) -> tuple[Tensor, Tensor]:
        columns, factors = unit_columns(X.dense())
        effects = single_effects(columns, y, X.degrees, self.n_effects)
        self.pip = inclusion(effects, factors)
        sets = (effect.credible_set(self.level) for effect in effects)
        pure = (members.tolist() for members in sets if self._is_pure(columns, members))
        self.sets: list[list[int]] = list({frozenset(members): members for members in pure}.values())
        return self.pip, factors * sum(effect.mean for effect in effects)

    def _is_pure(self, columns: Tensor, members: Tensor) -> bool:
        some = columns[:, members[evenly(len(members), _PURITY_MEMBERS)]]
        return bool((some.T @ some).abs().min() >= self.purity * (1 - TIE))
