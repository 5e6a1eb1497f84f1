"""A data set whose causal features are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rate_torch.linalg.design import standardised


@dataclass(frozen=True)
class Problem:
    """``owner`` numbers the feature of each column of X, and ``causal`` marks features. Regression has 0 classes.

    The networks are not given the columns ``unread``, and embed the first ``n_codes``.
    """

    X: Tensor
    y: Tensor
    causal: Tensor
    owner: Tensor
    n_classes: int
    unread: Sequence[int] = ()
    n_codes: int = 0

    @property
    def groups(self):
        """The features as RATE takes them, or None if each is one column."""
        if len(self.causal) == len(self.owner):
            return None
        return {f"f{j}": (self.owner == j).nonzero()[:, 0].tolist() for j in range(len(self.causal))}

    def loss(self, outputs, y):
        if self.n_classes > 2:
            return functional.cross_entropy(outputs, y)
        loss = functional.binary_cross_entropy_with_logits if self.n_classes else functional.mse_loss
        return loss(outputs[:, 0], y.float())


def marked(X, y, causal, n_classes, *, owner=None, **options):
    owner = torch.arange(X[0].numel()) if owner is None else owner
    is_causal = torch.isin(torch.arange(int(owner.max()) + 1), torch.as_tensor(causal))
    return Problem(X.float(), y, is_causal, owner, n_classes, **options)


def regression(X, f, causal, *, explained=0.6, **options):
    """Add the noise that leaves f the share ``explained`` of y's variance."""
    y = explained**0.5 * standardised(f) + (1 - explained) ** 0.5 * torch.randn(len(f))
    return marked(X, y.float(), causal, 0, **options)


def classification(X, logits, causal, *, owner=None):
    """Draw the classes from logits (n, classes), or from the log odds (n,) of class 1."""
    logits = torch.stack([0 * logits, logits], 1) if logits.ndim == 1 else logits
    return marked(X, torch.multinomial(logits.softmax(1), 1)[:, 0], causal, logits.shape[1], owner=owner)
