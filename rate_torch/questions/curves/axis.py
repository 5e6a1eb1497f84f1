"""The values along which a curve is drawn, and the parts of the rows that get a curve each."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.inputs.features import Column, Features
from rate_torch.inputs.layout import Layout
from rate_torch.inputs.levels import levels_of
from rate_torch.linalg.association import mid_ranks
from rate_torch.linalg.design import standardised

#: A feature with up to so many values gets a point for each. Any other gets so many steps between its quantiles.
_FEW_VALUES, _STEPS = 48, 32

#: ``by`` gives a curve for each of up to so many values or commonest levels. Otherwise it gives one for each third.
_MOST_PARTS = 6

_MOST_LEVELS = 200


class NoCurveError(ValueError):
    """The feature has no values to draw a curve along."""


@dataclass(frozen=True)
class Axis:
    """One feature, with a number for each row: its value, or the number of its level."""

    name: str
    columns: list[int]
    values: Tensor
    labels: tuple[str, ...]

    @classmethod
    def of(cls, key: Column, features: Features, layout: Layout, X: Tensor, option: str) -> "Axis":
        if isinstance(key, str) and key in features.names:
            name, columns = key, features.columns_of(features.names.index(key))
        else:
            columns = [features.position(key, option, features.names)]
            name = features.columns[columns[0]]
        levels = levels_of(features, layout, columns, X)
        if levels is None and len(columns) > 1:
            raise NoCurveError(
                f"{name!r} is a group of {len(columns)} columns that are not the levels of one category. Name one of "
                f"them, such as {features.columns[columns[0]]!r}."
            )
        values = X[:, columns[0]].double() if levels is None else levels.of_rows.double()
        if (values == values[0]).all():
            raise NoCurveError(
                f"{name!r} has one value in all the rows, so it has no curve. Pass rows in which it varies."
            )
        return cls(name, columns, values, () if levels is None else levels.labels)

    def grid(self) -> Tensor:
        """Return values that occur in the rows. The quantiles are closer in the tails, where the rows are sparse."""
        distinct = self.values.unique()
        if len(self.labels) > _MOST_LEVELS:
            raise NoCurveError(f"{self.name!r} has {len(distinct):,} levels. Pass the rows of at most {_MOST_LEVELS}.")
        if len(distinct) <= _FEW_VALUES or self.labels:
            return distinct
        shares = (1 - torch.linspace(0, math.pi, _STEPS + 1, dtype=torch.float64).cos()) / 2
        return self.values.sort().values[(shares * (len(self.values) - 1)).round().long()].unique()

    def chain(self, X: Tensor) -> Tensor:
        """Return a place for each level, such that neighbouring levels have similar rows."""
        others = standardised(X.double().index_fill(1, torch.tensor(self.columns, device=X.device), 0))
        level = self.values.long()
        means = others.new_zeros(len(self.labels), X.shape[1]).index_add_(0, level, others) / level.bincount()[:, None]
        _, axes = torch.linalg.eigh(means @ means.T)
        return axes[:, -1].argsort(stable=True).argsort()

    def parts(self) -> dict[str, Tensor]:
        """Return a label and a mask of the rows for each part."""
        distinct, counts = self.values.unique(return_counts=True)
        if self.labels or len(distinct) <= _MOST_PARTS:
            common = distinct[counts.argsort(descending=True, stable=True)[:_MOST_PARTS]].sort().values.tolist()
            return {self.labels[int(v)] if self.labels else f"{v:.6g}": self.values == v for v in common}
        third = (3 * mid_ranks(self.values[:, None])[:, 0]).long()
        masks = [third == k for k in third.unique()]
        return {_range(self.values[mask]): mask for mask in masks}


def _range(values: Tensor) -> str:
    low, high = (float(end) for end in values.aminmax())
    digits = next(n for n in range(3, 18) if low == high or f"{low:.{n}g}" != f"{high:.{n}g}")
    return f"{low:.6g}" if low == high else " to ".join(f"{float(f'{end:.{digits}g}'):.15g}" for end in (low, high))
