"""What ``fit`` works on: a study on its device, with its rows in folds."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from rate_torch.core.sample import evenly
from rate_torch.inputs.features import Naming
from rate_torch.io.genotypes.markers import Markers
from rate_torch.io.study import Study
from rate_torch.linalg.blocks import Gram, block_length, concatenated, leading_eigen
from rate_torch.linalg.design import Design, Scaling, design_of, standardised
from rate_torch.linalg.tolerances import precision
from rate_torch.models.screening import ColumnScreen, Screened

N_FOLDS = 5

#: A model that is not a kernel's reads at most so many calls, unless that leaves it fewer than so many markers.
_NETWORK_CALLS, _FEWEST_MARKERS = 2**26, 256

#: The group of inputs that holds the covariates, in a model that cannot adjust for them otherwise.
COVARIATES = "(covariates)"


@dataclass(frozen=True)
class Problem:
    """``fold`` numbers each row's fold. The number N_FOLDS stands for no fold, and so for training on all rows.

    ``is_narrowed`` says that the rows outside the first fold chose the features, so only that fold can test a model.
    """

    study: Study
    y: Tensor
    covariates: Tensor | None
    subject: Tensor
    fold: Tensor
    seed: int
    is_narrowed: bool = False

    @classmethod
    def of(cls, study: Study, covariates: Tensor | None, seed: int) -> "Problem":
        """Deal the subjects out to the folds in turn. Sorting them by class first puts each class in every fold."""
        y = study.y
        subject = torch.arange(len(y)) if study.subjects is None else study.subjects
        order = torch.randperm(int(subject.max()) + 1, generator=torch.Generator().manual_seed(seed))
        if study.classes:
            order = order[torch.zeros_like(order).scatter_reduce_(0, subject, y, "amax")[order].argsort(stable=True)]
        device = study.X.device
        fold = order.argsort()[subject] % N_FOLDS
        return cls(study, y.to(device), covariates, subject.to(device), fold.to(device), seed)

    def narrowed(self, needed: Collection[str]) -> "Problem":
        """If the genotypes are too many for a network to hold, keep those that go with y best, and the needed ones."""
        study = self.study
        n, p = study.X.shape
        if not isinstance(study.X, Markers) or n * p <= _NETWORK_CALLS:
            return self
        rows = self.training(0)
        outcomes = standardised(self.outcomes(rows).reshape(len(rows), -1)).float()
        blocks = (standardised(study.X[:, block][rows]) for block in torch.arange(p).split(block_length(n)))
        scores = concatenated(((block.T @ outcomes).norm(dim=1) for block in blocks), p).cpu()
        scores[torch.tensor([name in needed for name in study.names])] = torch.inf
        kept = scores.topk(min(max(_NETWORK_CALLS // n, _FEWEST_MARKERS), p)).indices.sort().values
        study.notes.append(
            f"RATE ranks the {len(kept):,} of {p:,} markers that go with the trait best. The rest get 0."
        )
        return replace(self, study=study.only(kept.numpy()), is_narrowed=True)

    @property
    def n_classes(self) -> int:
        return len(self.study.classes)

    @cached_property
    def inputs(self) -> Tensor:
        """The features, followed by any covariates."""
        X = self.study.X[:, :]
        return X if self.covariates is None else torch.cat([X, self.covariates], 1)

    @property
    def covariate_columns(self) -> range:
        width = self.study.X.shape[1]
        return range(width, width + (0 if self.covariates is None else self.covariates.shape[1]))

    def naming(self, *, with_covariates: bool) -> Naming:
        added = [f"(covariate {j + 1})" for j in range(len(self.covariate_columns) * with_covariates)]
        return Naming([*self.study.names, *added], self.study.groups | ({COVARIATES: added} if added else {}))

    def kernel_rows(self, rows: Tensor) -> Tensor:
        """Return the rows as the kernel models read them."""
        return (self.study.X if isinstance(self.study.X, Tensor) else self._coordinates)[rows]

    def kernel_design(self, rows: Tensor) -> Design:
        X = self.kernel_rows(rows)
        if isinstance(self.study.X, Tensor):
            return design_of(X)
        ones = X.new_ones(X.shape[1])
        return Design(X, Scaling.from_summary(0 * ones, ones, ones.bool(), standardise=False))

    @cached_property
    def _coordinates(self) -> Tensor:
        """At most n columns whose mean products are those of the standardised markers, so the file is read once."""
        X = self.study.X
        total = Gram(len(X), X.device, X.dtype)
        for block in torch.arange(X.shape[1]).split(block_length(len(X))):
            total.add(standardised(X[:, block]))
        squares, axes = leading_eigen(total.matrix().double(), relative=precision(X.dtype))
        return axes * (squares * len(squares) / X.shape[1]).sqrt()

    def screened(self, fold: int) -> Screened:
        """Return the columns of the inputs that the rows outside a fold point to."""
        return self._screened[fold]

    @cached_property
    def _screened(self) -> list[Screened]:
        screen = ColumnScreen(self.inputs, self.y, self.n_classes > 2)
        return [screen.of_rows(self.fold != fold) for fold in range(N_FOLDS + 1)]

    def training(self, fold: int, most: int = sys.maxsize) -> Tensor:
        rows = (self.fold != fold).nonzero()[:, 0]
        return rows[evenly(len(rows), most)]

    def held_out(self, n_folds: int) -> list[Tensor]:
        return [(self.fold == fold).nonzero()[:, 0] for fold in range(n_folds)]

    def covariates_at(self, rows: Tensor) -> Tensor | None:
        return None if self.covariates is None else self.covariates[rows]

    def outcomes(self, rows: Tensor) -> Tensor:
        """Return y on the scale of predictions: with more than two classes, an indicator for each."""
        return (functional.one_hot(self.y[rows], self.n_classes) if self.n_classes > 2 else self.y[rows]).double()
