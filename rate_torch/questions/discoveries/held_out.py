"""The rows on which features are tested."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rate_torch._base.arrays import Array, as_tensor
from rate_torch._base.checks import require_finite
from rate_torch.core.sample import evenly
from rate_torch.engine.explainer import Explainer
from rate_torch.inputs.categories import group_codes
from rate_torch.inputs.rows import Rows, Selector
from rate_torch.linalg.source import require_finite_rows
from rate_torch.posteriors.base import stands_among

#: The most rows on which to learn how the features depend on each other.
MOST_FITTED_ROWS = 4096

#: With fewer rows or subjects than this, a mean is too far from normal to test.
FEWEST_UNITS = 10

#: The values of background rows to search for copies of the held-out rows.
_COMPARED_CELLS = 2**24

_SEEN = (
    "X holds rows that the model was trained on, where it fits the noise too, so every feature could look real. "
    "Pass held-out rows as X, and the training rows as background=."
)


@dataclass(frozen=True)
class HeldOut:
    """n held-out rows, followed in X by any background rows.

    Attributes:
        y: Shape (n,) or (n, C).
        fold: For each held-out row, the number of the model that has not seen it.
        subject: For each, the number of its subject. Different subjects are independent.
    """

    X: Tensor
    y: Tensor
    fold: Tensor
    subject: Tensor

    @classmethod
    def read(
        cls,
        explainer: Explainer,
        y: Array | None,
        targets: Selector | None,
        background: Rows | None,
        subjects: Array | None,
    ) -> "HeldOut":
        """Read and check the explainer's rows, for its one model."""
        device = explainer.device
        batches = explainer.rows.with_targets(explainer.batch_size(1), None if y is None else _numbers(y), targets)
        X, y = (torch.cat(parts).to(device) for parts in zip(*batches, strict=True))
        X = X.flatten(1)
        require_finite_rows(X)
        require_finite(y, "y", "Drop the rows without a target.")
        if (y == y[0]).all():
            raise ValueError("y is the same in all held-out rows, so nothing can be tested. Hold out more rows.")
        subject = torch.arange(len(X)) if subjects is None else _subject_numbers(subjects, len(X))
        if (n_units := int(subject.max()) + 1) < FEWEST_UNITS:
            units = "rows" if subjects is None else "subjects"
            raise ValueError(f"At least {FEWEST_UNITS} held-out {units} are needed, but there are {n_units}.")
        if explainer.posterior.has_seen(X):
            raise ValueError(_SEEN)
        if background is not None:
            training = explainer.held_rows(max(_COMPARED_CELLS // X.shape[1], MOST_FITTED_ROWS), background)
            if stands_among(X, training):
                raise ValueError(_SEEN)
            X = torch.cat([X, training[evenly(len(training), MOST_FITTED_ROWS)]])
        return cls(X, y.reshape(len(y), -1).squeeze(1), subject.new_zeros(len(y), device=device), subject.to(device))

    def outcomes(self, n_outputs: int) -> Tensor:
        """Return y with a column for each output. Class numbers become indicators."""
        y = self.y
        if y.shape[1:].numel() == n_outputs:
            return y.reshape(len(y), -1).double()
        if y.ndim > 1 or not torch.isin(y.double(), torch.arange(n_outputs, device=y.device)).all():
            raise ValueError(
                f"The model has {n_outputs} output(s), so y must have as many columns, or hold class numbers from 0 "
                f"to {n_outputs - 1}. If only one output predicts y, say which with output=."
            )
        return functional.one_hot(y.long(), n_outputs).double()


def _numbers(y: Array) -> Tensor:
    try:
        return as_tensor(y, "y")
    except ValueError as error:
        raise ValueError(f"{error}. Number any classes from 0, in the order of the model's outputs.") from error


def _subject_numbers(subjects: Array, n_rows: int) -> Tensor:
    numbers = group_codes(subjects, n_rows, "subjects")
    if (numbers < 0).any():
        raise ValueError("subjects has missing labels. Give each such row a label of its own, or drop it.")
    return numbers
