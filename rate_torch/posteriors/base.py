"""The protocol that every kind of model follows."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from rate_torch._base.arrays import for_float64
from rate_torch._base.checks import require_finite
from rate_torch._base.isolation import evaluating
from rate_torch.core.moments import Moments
from rate_torch.inputs.layout import Layout
from rate_torch.linalg.blocks import block_length

#: Maps a batch of b rows to draws of shape (T, b) or (T, b, C).
Sampler = Callable[[Tensor], Tensor]


#: This share of held-out rows may be copies of training rows, as real tables have a few.
_STRAY_COPIES = 0.05


class UntrainedError(ValueError):
    """The model has no posterior yet."""


class Posterior(ABC):
    """A posterior over functions f. A new kind of model needs only :meth:`sampler`.

    Its methods run inside :meth:`active`, with gradients off and the random generators seeded, so they may
    use torch's global generator.

    Attributes:
        modules: The torch modules behind f. They decide the dtype and device of the rows.
        logits: Whether the outputs are class logits, which are then centred over the classes.
        layout: If X is a tuple or a dict, the rows come as one matrix. ``layout.call(network, rows)`` takes it apart.
    """

    modules: Sequence[nn.Module] = ()
    logits: bool = False
    layout: Layout = Layout()

    @abstractmethod
    def sampler(self, n_draws: int, example: Tensor) -> Sampler:
        """Draw functions, and return the callable that evaluates those same functions at any rows.

        ``example`` is a few rows of X. A posterior that holds a fixed number of draws may return fewer.
        """

    def noisy_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        """Like :meth:`sampler`, but with the likelihood's noise: draws of y."""
        raise ValueError(f"{type(self).__name__} knows no likelihood, so it cannot add noise. Leave noise=True out.")

    def moments(self, n_draws: int, example: Tensor) -> Callable[[Tensor], Moments]:
        """Return the callable that gives the moments of f at any rows. Override it where they are exact."""
        sampler = self.sampler(n_draws, example)
        return lambda rows: Moments.from_draws(self.finished(sampler(rows)))

    def mean(self, n_draws: int, example: Tensor) -> Sampler:
        """Return a sampler whose draws average to the posterior mean. Override it where one exact draw will do."""
        return self.sampler(n_draws, example)

    def centre(self, n_draws: int, example: Tensor) -> Sampler:
        """Like :meth:`mean`, but it may be a cheaper guess, such as f at the mean weights. Its users check it."""
        return self.mean(n_draws, example)

    def joint_sampler(self, n_draws: int, example: Tensor) -> Sampler:
        """Like :meth:`sampler`, but if :meth:`needs_all_rows`, each call may draw anew."""
        return self.sampler(n_draws, example)

    def reads(self, n_columns: int) -> Tensor:
        """Mark the columns that f may depend on."""
        return torch.ones(n_columns, dtype=torch.bool)

    def has_seen(self, X: Tensor) -> bool:
        """Return True if the flat rows X are known to be training rows. A module with this method is asked."""
        parts: Iterator[Any] = (part for module in self.modules for part in module.modules())
        return any(part.has_seen(X) for part in parts if hasattr(part, "has_seen"))

    def taking(self, layout: Layout) -> "Posterior":
        """Return this posterior for rows with the given layout."""
        if not (layout.parts or self.layout.parts or layout.levels or layout.device):
            return self
        other = copy.copy(self)
        other.layout = layout
        return other

    @property
    def embeds(self) -> bool:
        return embeds(self.modules)

    def needs_all_rows(self, example: Tensor) -> bool:
        """Return True if the callables are joint only within one call, so that rows cannot be batched."""
        return False

    def require_room(self, n_rows: int, device: torch.device) -> None:  # noqa: B027
        """Raise MemoryError if the model itself cannot be evaluated at this many rows."""

    def require_columns(self, labels: Sequence[str] | None) -> None:  # noqa: B027
        """Raise if a DataFrame's column labels are not those that the model was fitted to."""

    def require_fitted_to(self, n_rows: int) -> None:  # noqa: B027
        """Raise if the model is known to hold only a part of its ``n_rows`` training rows."""

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put the model in the state for prediction, and leave it as it was found."""
        with evaluating(self.modules):
            yield

    def finished(self, draws: Tensor) -> Tensor:
        """Check what a sampler returned, and centre class logits."""
        require_finite(draws, "The model's output", "Check that its training did not diverge, and the scale of X.")
        return self.centred(draws)

    def centred(self, draws: Tensor) -> Tensor:
        draws = for_float64(draws)
        return draws - draws.mean(2, keepdim=True) if self.logits and draws.shape[2:].numel() > 1 else draws

    def cast(self, rows: Tensor) -> Tensor:
        """Return the rows on the model's device and in its dtype. Indices for an embedding stay integers."""
        return cast_for(rows, self.modules, self.layout)


class Estimator(Protocol):
    """A model of scikit-learn."""

    def predict(self, X: Any) -> Any: ...


#: What can be explained: a posterior, a module that is or holds a model, a Pyro model, or a function that draws.
Model = Posterior | nn.Module | Estimator | Callable[..., Any]


def stands_among(X: Tensor, training: Tensor) -> bool:
    """Return whether clearly more rows of X stand among the training rows than those repeat among themselves."""
    if X[0].numel() != training[0].numel():
        return False
    both = torch.cat([for_float64(rows).cpu().reshape(len(rows), -1).float() for rows in (X, training)])
    if len(X) == len(training) and both[: len(X)].equal(both[len(X) :]):
        return True
    factors = torch.randint(2**62, (both.shape[1],), generator=torch.Generator().manual_seed(0))
    hashes = [(block.view(torch.int32) * factors).sum(1) for block in both.split(block_length(len(factors)))]
    _, kinds = torch.cat(hashes).unique(return_inverse=True)
    own, theirs = kinds.tensor_split([len(X)])
    counts = theirs.bincount(minlength=len(both))
    found = (counts[own] > 0).double().mean()
    by_chance = (counts[theirs] > 1).double().mean()
    chance_sd = (by_chance * (1 - by_chance) * (1 / len(X) + 2 / len(training))).sqrt()
    return bool(found - by_chance > _STRAY_COPIES + 4 * chance_sd)


def cast_for(rows: Tensor, modules: Sequence[nn.Module], layout: Layout) -> Tensor:
    tensors = (t for module in modules for t in itertools.chain(module.parameters(), module.buffers()))
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), None)
    return rows.to(layout.device or rows.device) if like is None else cast_like(rows, like, modules)


def embeds(modules: Sequence[nn.Module]) -> bool:
    return any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for module in modules for part in module.modules())


def cast_like(rows: Tensor, like: Tensor, modules: Sequence[nn.Module]) -> Tensor:
    are_indices = not rows.is_floating_point() and embeds(modules)
    # A copy, because a model may change its input in place.
    return rows.to(torch.long if are_indices else like.dtype, copy=True).to(like.device)
