"""The mixed model of a trait without any marker, and tests of columns against it.

A case/control trait is linearised about its logistic regression on the covariates, which makes it a weighted linear
model whose effects are log odds (marginal quasi-likelihood; Breslow and Clayton 1993).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rate_torch.linalg.blocks import gram_of, leading_eigen
from rate_torch.linalg.design import unit_columns
from rate_torch.linalg.tolerances import DEPENDENCE
from rate_torch.models.genetics import cases
from rate_torch.models.genetics.relatedness import Factor, Relatedness, Whitening
from rate_torch.models.genetics.reml import reml
from rate_torch.models.linear.scan import log10_p_values

#: A column that keeps less than this share of its norm beside others is one of theirs, up to rounding in float32.
SPANNED = 1e-3


class Tests(NamedTuple):
    """For each column, −log₁₀ p and the effect of one unit with its standard error. An untestable one has 0s."""

    scores: Tensor
    effect: Tensor
    se: Tensor


@dataclass(frozen=True)
class NullModel:
    """Its rows are scaled by the roots of their weights.

    Attributes:
        fixed: An orthonormal basis of the covariates.
        y: What they leave of the trait, divided by ``unit``.
        odds: The log odds of being a case, or None for a quantitative trait.
        covariance: That of the estimated ``variances``.
    """

    relatedness: Relatedness
    fixed: Tensor
    y: Tensor
    unit: float
    odds: Tensor | None
    variances: Tensor
    covariance: Tensor

    @classmethod
    def of(
        cls, relatedness: Relatedness, covariates: Tensor, y: Tensor, *, logistic: bool, start: Tensor | None = None
    ) -> "NullModel":
        """Fit to y, which may have gaps, and which a ``logistic`` model needs as 0 and 1. All is in float64.

        ``start`` holds the variances of a similar model.
        """
        known = ~y.isnan()
        y = y.nan_to_num(0)
        weights = known.double()
        odds = None
        if logistic:
            odds = cases.log_odds(_basis(covariates), y, weights)
            variance = odds.sigmoid() * (-odds).sigmoid()
            y = (y - odds.sigmoid()) / variance
            weights = weights * variance
        roots = weights.sqrt()
        fixed = _basis(covariates * roots[:, None])
        residual = _removed(fixed, y * roots)
        unit = float(residual.norm()) / max(int(known.sum()) - fixed.shape[1], 1) ** 0.5
        relatedness = relatedness.weighted(weights)
        fixed, residual = (values.to(relatedness.roots) for values in (fixed, residual / unit))
        return cls(relatedness, fixed, residual, unit, odds, *reml(relatedness, fixed, residual, start))

    @cached_property
    def known(self) -> Tensor:
        return self.relatedness.roots[:, 0] > 0

    def shares(self) -> tuple[Tensor, Tensor]:
        """Return each component's share of the variance that the covariates leave, and its standard error."""
        sizes = torch.full_like(self.variances, float(self.relatedness.roots[self.known].square().mean()))
        sizes[-1] = 1
        total = sizes @ self.variances
        shares = sizes * self.variances / total
        slopes = (sizes.diag() - shares[:, None] * sizes) / total
        return shares, (slopes @ self.covariance @ slopes.T).diagonal().sqrt()

    def whitened(self) -> "Whitened":
        factor = self.relatedness.factor(self.variances.tolist())
        return Whitened.of(self, factor, factor.whiten)


@dataclass(frozen=True)
class Whitened:
    """The null model as ordinary least squares: an orthonormal basis of its fixed effects, and what they leave of y.

    ``factor`` is that of the whole model, whatever ``whiten`` leaves out.
    """

    null: NullModel
    factor: Factor
    whiten: Whitening
    basis: Tensor
    y: Tensor

    @classmethod
    def of(cls, null: NullModel, factor: Factor, whiten: Whitening) -> "Whitened":
        basis = _basis(whiten(null.fixed))
        return cls(null, factor, whiten, basis, _removed(basis, whiten(null.y[:, None])[:, 0]))

    def without(self, markers: Tensor) -> "Whitened":
        """Return the null model with some markers left out of the kinship. The variances keep their ratios."""
        null = self.null
        whiten = self.factor.updated(markers) or null.relatedness.factor(null.variances.tolist(), markers).whiten
        return Whitened.of(null, self.factor, whiten)

    @property
    def degrees(self) -> int:
        return int(self.null.known.sum()) - self.basis.shape[1]

    def columns(self, raw: Tensor) -> Tensor:
        """Whiten columns, and take the fixed effects out of them."""
        whitened = self.whiten(raw * self.null.relatedness.roots)
        norms = torch.linalg.vector_norm(whitened, dim=0)
        whitened.addmm_(self.basis, self.basis.T @ whitened, alpha=-1)
        return whitened.mul_(torch.linalg.vector_norm(whitened, dim=0) > SPANNED * norms)

    def given(self, raw: Tensor) -> "Whitened":
        """Return the model with further fixed effects."""
        added = _basis(self.columns(raw))
        return replace(self, basis=torch.cat([self.basis, added], 1), y=_removed(added, self.y))

    def test(self, raw: Tensor, whitened: Tensor | None = None) -> Tests:
        """Test each column alone. ``whitened`` saves calling :meth:`columns` again."""
        x = self.columns(raw) if whitened is None else whitened
        squares = torch.linalg.vector_norm(x, dim=0).double().square()
        tests = self.from_sums((self.y @ x).double(), squares, self.y.double().square().sum(), self.degrees)
        return tests if self.null.odds is None else self._for_few_cases(raw, tests)

    def from_sums(self, products: Tensor, squares: Tensor, total: Tensor, degrees: int) -> Tests:
        """Return the t tests from xᵀy, xᵀx and yᵀy. For cases, the score tests."""
        degrees = max(degrees, 2)
        inverse = torch.where(squares > 0, 1 / squares, 0)
        explained = products.square() * inverse / total
        effect = products * inverse * self.null.unit
        if self.null.odds is not None:
            se = (total / degrees * inverse).sqrt() * self.null.unit
            return Tests(normal_scores((degrees * explained).sqrt()), effect, se)
        unexplained = (1 - explained).clamp(1e-16, 1)
        se = (unexplained * total / (degrees - 1) * inverse).sqrt() * self.null.unit
        return Tests(log10_p_values(unexplained, degrees - 1).abs(), effect, se)

    def _for_few_cases(self, raw: Tensor, tests: Tests) -> Tests:
        null = self.null
        z = tests.effect / tests.se
        far = z.abs() > cases.NEAR
        if null.odds is not None and far.any():
            roots = null.relatedness.roots
            adjusted = (_removed(null.fixed, raw[:, far] * roots) / roots)[null.known].double()
            corrected = cases.saddlepoint(adjusted, null.odds[null.known], z[far])
            tests.scores[far] = normal_scores(corrected)
            tests.effect[far] = cases.converged_effects(adjusted, null.odds[null.known], tests.effect[far])
            tests.se[far] = tests.effect[far] / corrected
        return tests


def normal_scores(z: Tensor) -> Tensor:
    """Return −log₁₀ of the two-sided p-value."""
    return (torch.special.log_ndtr(-z.abs()) + math.log(2)).abs() / math.log(10)


def _removed(basis: Tensor, values: Tensor) -> Tensor:
    return values - basis @ (basis.T @ values)


def _basis(columns: Tensor) -> Tensor:
    """Return an orthonormal basis of the columns' span."""
    if not columns.shape[1]:
        return columns
    units = unit_columns(columns.double())[0]
    squares, axes = leading_eigen(gram_of(units.T), relative=SPANNED**2, absolute=DEPENDENCE)
    return (units @ (axes / squares.sqrt())).to(columns)
