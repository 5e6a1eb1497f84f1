"""The test of one set S: does y depend on x_S, given the other features?

With m = E[f | x₋S], the mean of (y − E[y | m])(f − m) is 0 if it does not, whatever f is. That is the projected
covariance measure (Lundborg, Kim, Shah and Samworth 2024). m comes in two steps: the average of f over a few fixed
values of x_S, and a regression of what is left on x₋S.
"""

from collections.abc import Sequence

import torch
from scipy import special
from torch import Tensor

from rate_torch.core.sample import evenly
from rate_torch.engine.explainer import Explainer
from rate_torch.engine.replacing import Evaluation
from rate_torch.inputs.categories import group_sums
from rate_torch.inputs.coded import CodedColumns
from rate_torch.inputs.conditional import ConditionalMean
from rate_torch.linalg.association import mid_ranks
from rate_torch.linalg.design import standardised
from rate_torch.linalg.splines import hats
from rate_torch.linalg.tolerances import DEPENDENCE, EPS, TINY
from rate_torch.questions.discoveries.held_out import MOST_FITTED_ROWS, HeldOut
from rate_torch.questions.discoveries.tree import Node

#: The fixed values of x_S.
_DONORS = 4

#: The knots of the curves that take f to the scale of y, and so stand for the link.
_KNOTS = 5

#: The error of m is taken to be at most this share of the variance of f − m, and this share of that of the regression.
_ERROR_OF_RESIDUAL, _ERROR_OF_REGRESSION = 0.05, 0.02

#: The most columns of a feature that are checked for being determined by the others.
_CHECKED_COLUMNS = 32

#: A set that moves f by less than this share of its variance is not in use.
_UNUSED = 1e-5


class SetTest:
    """Holds the models, one for each fold, and the rows."""

    def __init__(self, explainers: Sequence[Explainer], held_out: HeldOut, columns: CodedColumns) -> None:
        X = held_out.X
        self.held_out = held_out
        self.columns = columns
        self.sets = explainers[0].features.sets.to(X.device)
        self.models = [Evaluation(explainer, explainer.centre(X)) for explainer in explainers]
        self.reads = [explainer.posterior.reads(X.shape[1]).to(X.device) for explainer in explainers]
        self.y = held_out.outcomes(self.models[0].n_outputs)
        self.has_classes = self.y.shape[1] > 1 and bool(
            (self.y.sum(1) == 1).all() and (self.y * (1 - self.y) == 0).all()
        )
        n_fitted = MOST_FITTED_ROWS if len(explainers) == 1 else MOST_FITTED_ROWS // 2  # each costs a pass per model
        self.regression = ConditionalMean(columns, evenly(len(X), n_fitted).to(X.device))
        f = torch.stack([model(X)[0] for model in self.models])
        self.f_scale = torch.ones_like(self.y[0])
        if not self.has_classes:  # outputs in different units get equal weight
            self.y = standardised(self.y)
            self.f_scale = 1 / f[0].std(0).where(f[0].std(0) > 0, torch.inf)
        self.f_everywhere = f * self.f_scale
        self.f = self.f_everywhere[held_out.fold, torch.arange(len(self.y))]
        self.y_hat = self.y - _residuals(self._link_basis(self.f), self.y)

    def p_value(self, node: Node, promising: float) -> float | None:
        """Return the p-value, or None for a set that the model does not use or that the other features determine.

        The regression is skipped if the p-value is above ``promising`` without it.
        """
        mask = self.sets.masks([node], self.held_out.X.shape[1])[0]
        own = self.columns.mask(node)
        if not own.any():
            return None
        donors = self._donors(own)
        fold = self.held_out.fold
        changes = torch.empty_like(self.f)
        for k in range(len(self.models)):
            rows = (fold == k).nonzero()[:, 0]
            changes[rows] = self._changes(k, rows, donors, mask)
        if changes.var(0).sum() <= _UNUSED * self.f.var(0).sum():
            return None
        first = self._p_value(changes, torch.zeros_like(changes), _ERROR_OF_RESIDUAL)
        if first > promising:
            return first

        targets = torch.cat([self._fitted_changes(k, changes, donors, mask) for k in range(len(self.models))], 1)
        centred = changes - changes.mean(0)
        design_effect = max(
            float(group_sums(centred, self.held_out.subject).square().sum() / centred.square().sum()), 1
        )
        predictions, df = self.regression(targets, own, len(fold), design_effect)
        expected = predictions.unflatten(1, (len(self.models), -1))[torch.arange(len(fold)), fold]
        unique = changes - expected
        explained = _explained(expected, unique)

        def allowing(explained: float) -> float | None:
            allowance = _ERROR_OF_RESIDUAL + df + _ERROR_OF_REGRESSION * explained
            return self._p_value(unique, expected, allowance) if allowance < 1 else None

        second = allowing(explained)
        if second is None or second > promising or len(node) > 1:
            return second
        # The other features may determine this one, although its part of f is too intricate for the regression.
        itself = self.regression.values[:, own][:, :_CHECKED_COLUMNS]
        predicted = self.regression(itself, own, len(self.held_out.X), design_effect)[0][self.regression.fitted]
        return allowing(max(explained, _explained(predicted, itself - predicted)))

    def _donors(self, own: Tensor) -> Tensor:
        """Return the rows at evenly spaced quantiles of the columns' sum, with signs that make them agree."""
        values = self.regression.values[:, own]
        order = (values @ (values.T @ values[:, 0]).sign()).argsort(stable=True)
        places = (2 * torch.arange(_DONORS) + 1) * len(order) // (2 * _DONORS)
        return self.held_out.X[self.regression.fitted[order[places]]]

    def _changes(self, k: int, rows: Tensor, donors: Tensor, mask: Tensor) -> Tensor:
        """Return f less its average over the donors, under model k."""
        if not (mask & self.reads[k]).any():
            return self.f.new_zeros(len(rows), self.f.shape[1])
        batches = self.models[k].replaced(self.held_out.X[rows, None], donors, mask)
        changes = self.f_everywhere[k][rows] - torch.cat([values[0].mean(1) for values in batches]) * self.f_scale
        return changes - changes.mean(1, keepdim=True) if self.has_classes else changes

    def _fitted_changes(self, k: int, known: Tensor, donors: Tensor, mask: Tensor) -> Tensor:
        """Return model k's changes at the regression's rows. Those in its own fold are known."""
        rows = self.regression.fitted
        place = rows.clamp(max=len(known) - 1)
        is_new = (rows != place) | (self.held_out.fold[place] != k)
        changes = known[place]
        if is_new.any():
            changes[is_new] = self._changes(k, rows[is_new], donors, mask)
        return changes

    def _p_value(self, unique: Tensor, expected: Tensor, allowance: float) -> float:
        """Test whether y follows ``unique``, which is f − m, by more than the share ``allowance`` of what f predicts.

        An error in m that has this share of the variance of f − m would make y seem to follow that far.
        """
        basis = self._link_basis(self.f - unique)
        nuisance = torch.cat([basis, standardised(expected).T[:, :, None]], 2)
        residual = _residuals(nuisance, self.y - allowance * self.y_hat)
        unique = _residuals(nuisance, unique)
        by_subject = group_sums((residual * unique).sum(1), self.held_out.subject)
        # The terms' own variance is too small if a rare outcome happens to be missing where a rare value stands.
        noise = (residual.square() - _residuals(basis, residual.square())).clamp(min=0)
        variance = by_subject.var().mul(len(by_subject)).maximum((noise * unique.square()).sum())
        # Each fold's targets also trained the other folds' models, which at most doubles the variance.
        variance = variance * (2 if len(self.models) > 1 else 1)
        t = by_subject.sum() / variance.clamp(min=TINY).sqrt()
        return float(special.stdtr(len(by_subject) - 1, -float(t)))

    def _link_basis(self, f: Tensor) -> Tensor:
        """Return a basis for curves of each output, or of each class's log odds. Shape (C, n, functions)."""
        if self.has_classes:
            f = f.softmax(1).logit(EPS)
        curves = hats(mid_ranks(f).double(), _KNOTS)
        return torch.cat([curves, standardised(f)[:, :, None]], 2).transpose(0, 1)


def _explained(fitted: Tensor, left: Tensor) -> float:
    return float(fitted.var(0).sum() / left.var(0).sum().double().clamp(min=TINY))


def _residuals(basis: Tensor, values: Tensor) -> Tensor:
    """Regress each column of ``values`` (n, C) on its own basis (C, n, functions)."""
    inverse = torch.linalg.pinv(basis.mT @ basis, rtol=DEPENDENCE, hermitian=True)
    return values - (basis @ (inverse @ (basis.mT @ values.T[:, :, None])))[:, :, 0].T
