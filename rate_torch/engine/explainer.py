"""The explainer: a posterior with its draws fixed, the rows, and the features. Every question is asked of one."""

import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from rate_torch._base.arrays import float64_device
from rate_torch._base.checks import require_count
from rate_torch._base.isolation import plain_inference, seeded
from rate_torch._base.memory import require_memory
from rate_torch.core.moments import Moments
from rate_torch.core.sample import Sample, require_room, sample_size
from rate_torch.core.sums import RowSums
from rate_torch.engine.processes import Processes
from rate_torch.engine.sharing import Share, shared_example
from rate_torch.inputs.features import Features, Naming
from rate_torch.inputs.layout import require_same_layout
from rate_torch.inputs.rows import Rows, batch_size_for
from rate_torch.linalg.design import Scaling
from rate_torch.linalg.tolerances import DEPENDENCE
from rate_torch.posteriors.base import Posterior, Sampler

T = TypeVar("T")

#: Values of f to hold for one batch of rows.
_BATCH_VALUES = 2**22

#: A guess at the posterior mean is checked against so many draws at so many rows. Beyond their own error, it may miss
#: this share of the mean's variance.
_CENTRE_DRAWS, _CENTRE_ROWS, _CENTRE_GAP = 16, 256, 0.01


@dataclass(frozen=True)
class Sampling:
    """The options of :func:`rate_torch.explain` that say how to draw."""

    n_draws: int = 256
    seed: int = 0
    batch_size: int | None = None
    outputs: Sequence[int] | None = None

    def __post_init__(self) -> None:
        require_count("n_draws", self.n_draws)
        require_count("seed", self.seed, 0)
        require_count("batch_size", self.batch_size)

    def chosen(self, n_outputs: int) -> list[int]:
        chosen = list(range(n_outputs) if self.outputs is None else self.outputs)
        if not chosen or not set(chosen) <= set(range(n_outputs)) or len(set(chosen)) < len(chosen):
            raise ValueError(f"outputs must list distinct numbers from 0 to {n_outputs - 1}, but is {chosen}.")
        return chosen


@dataclass(frozen=True)
class Centre:
    """The average of some draws, as a sampler with one. ``is_exact`` says that more draws would add nothing."""

    draws: Sampler
    is_exact: bool

    def __call__(self, rows: Tensor) -> Tensor:
        values = self.draws(rows)
        return values if len(values) == 1 else values.mean(0, keepdim=True)


@contextmanager
def explaining(
    find: Callable[[], tuple[Posterior, Rows]], naming: Naming, sampling: Sampling, processes: Processes
) -> Iterator["Explainer"]:
    """Yield the explainer of what ``find`` returns. Afterwards the model and all global state are as they were."""
    with ExitStack() as stack:
        with seeded(sampling.seed), processes.together():
            posterior, rows = find()
            posterior.require_columns(rows.layout.labels)
            posterior = posterior.taking(rows.layout)
        stack.enter_context(plain_inference())
        stack.enter_context(seeded(sampling.seed))
        explainer = Explainer(posterior, rows, naming, sampling, processes)
        with processes.together():
            stack.enter_context(posterior.active())
        yield explainer


class Explainer:
    """Evaluates the same draws of f at any rows. Under several processes, all must make the same calls."""

    def __init__(
        self, posterior: Posterior, rows: Rows, naming: Naming, sampling: Sampling, processes: Processes
    ) -> None:
        self.posterior = posterior
        self.rows = rows
        self.naming = naming
        self.sampling = sampling
        self.processes = processes
        self.example = shared_example(rows, processes)

    @cached_property
    def features(self) -> Features:
        return self.naming.features(self.example.shape[1:], self.rows.layout)

    @cached_property
    def needs_all_rows(self) -> bool:
        return self.posterior.needs_all_rows(self.posterior.cast(self.example))

    def draws(self, x: Tensor) -> Tensor:
        """Return the draws of f at the rows x, shape (T, rows) or (T, rows, C)."""
        return self.posterior.finished(self._sampler(self.posterior.cast(x))).to(x.device)

    def moments(self, x: Tensor) -> Moments:
        """Return the moments of the chosen outputs at the rows x: exact ones, or those of the draws."""
        moments = self._moments(self.posterior.cast(x))
        if self.sampling.outputs is not None:
            moments = moments.of_outputs(self.sampling.chosen(len(moments.mean)))
        return moments.to(x.device)

    def mean_draws(self, n_draws: int) -> Sampler:
        """Return the map from flat rows to a few draws of f, shape (T, rows, C), that average to the posterior mean."""
        return self._of_flat_rows(self._drawn(self.posterior.mean, min(n_draws, self.sampling.n_draws)))

    def centre(self, X: Tensor) -> Centre:
        """Return the cheapest single function that is near the posterior mean at the flat rows X."""
        draws = self.mean_draws(_CENTRE_DRAWS)
        x = X[:: math.ceil(len(X) / min(self.batch_size(1), _CENTRE_ROWS))]
        values = draws(x).double()
        if len(values) == 1:
            return Centre(draws, is_exact=True)
        mean = values.mean(0)
        variance = mean.var(0, correction=0).sum()
        own_error = (values - mean).var(1, correction=0).mean(0).sum() / (len(values) - 1)
        try:
            guess = self._of_flat_rows(self._drawn(self.posterior.centre, len(values)))
            guessed = guess(x)
        except (ValueError, RuntimeError):  # an average of latents need not meet their constraints
            guess, guessed = draws, values
        gap = (guessed.mean(0) - mean).square().mean(0).sum()
        spread = (guessed.mean(0) - mean).var(0, correction=0).sum()
        is_near = spread <= 2 * own_error + _CENTRE_GAP * variance
        is_exact = self.needs_all_rows or (len(guessed) == 1 and bool(gap <= DEPENDENCE * variance))
        return Centre(guess if is_near else draws, is_exact)

    def deviations(self, centre: Centre) -> Sampler:
        """Return the map to what the centre lacks of the posterior mean, followed by each draw less that mean.

        If :attr:`needs_all_rows`, the draws are joint only within a call.
        """
        draws = self._of_flat_rows(self._drawn(self.posterior.joint_sampler))

        def deviations(rows: Tensor) -> Tensor:
            values = draws(rows)
            mean = values.mean(0, keepdim=True)
            return torch.cat([torch.zeros_like(mean) if centre.is_exact else mean - centre(rows), values - mean])

        return deviations

    def _of_flat_rows(self, sampler: Sampler) -> Sampler:
        posterior = self.posterior

        def draws(x: Tensor) -> Tensor:
            f = posterior.centred(sampler(posterior.cast(x.reshape(-1, *self.example.shape[1:])))).to(x.device)
            f = f.reshape(*f.shape[:2], -1)
            return f if self.sampling.outputs is None else f[:, :, self.sampling.chosen(f.shape[2])]

        return draws

    def held_rows(self, size: int, rows: Rows | None = None) -> Tensor:
        """Return up to ``size`` flat rows, spread evenly over the explainer's own or over others of the same layout."""
        example = self.example if rows is None else rows.example()
        if rows is not None:
            require_same_layout(self.rows.layout, self.example, rows.layout, example)
        X, _ = Share.of(rows or self.rows, self.example, self.processes).sample(size, example, self.processes)
        return X.flatten(1).to(self.device)

    @cached_property
    def device(self) -> torch.device:
        """Where to compute: on the model's device, if that has float64."""
        tensors = (t for module in self.posterior.modules for t in (*module.parameters(), *module.buffers()))
        return float64_device(next(tensors, self.example).device)

    @cached_property
    def _sampler(self) -> Sampler:
        return self._drawn(self.posterior.sampler)

    @cached_property
    def _moments(self) -> Callable[[Tensor], Moments]:
        return self._drawn(self.posterior.moments)

    def _drawn(self, draw: Callable[[int, Tensor], T], n_draws: int | None = None) -> T:
        with seeded(self.sampling.seed):  # the same draws for every use and on every process, whatever it has read
            return draw(n_draws or self.sampling.n_draws, self.posterior.cast(self.example))

    def batch_size(self, values_per_row: int) -> int:
        return self.sampling.batch_size or min(batch_size_for(self.example), max(_BATCH_VALUES // values_per_row, 64))

    def all_draws(self, *, noise: bool = False) -> Tensor:
        """Return joint draws of f, or with ``noise`` of y, at all of this process's rows."""
        posterior, example = self.posterior, self.example
        draws = self.draws
        if noise:
            noisy = self._drawn(posterior.noisy_sampler)
            draws = lambda x: noisy(posterior.cast(x)).to(x.device)  # noqa: E731
        if self.needs_all_rows:
            X = torch.cat(list(self.rows.batches(batch_size_for(example))))
            posterior.require_room(len(X), posterior.cast(example).device)
            return draws(X)
        per_row = draws(example[:2])[:, 0]
        size = 2 * per_row.nbytes * (self.rows.count or 0)
        require_memory(size, example.device, "Holding every draw", "Lower n_draws, or use explain(), which streams.")
        return torch.cat([draws(x) for x in self.rows.batches(self.batch_size(per_row.numel()))], 1)

    def trial(self, n_rows: int | None) -> Moments | None:
        """Refuse a problem that cannot fit. Return the moments at two rows, unless the posterior needs all rows."""
        example, moments_at = self.example, self._moments
        self.posterior.require_room(n_rows or 0, self.posterior.cast(example).device)
        if self.needs_all_rows:
            return None
        moments = moments_at(self.posterior.cast(example[:2]))
        n_outputs, n_factors, _ = moments.factor.shape
        require_room(n_rows or 0, example[0].numel(), len(self.sampling.chosen(n_outputs)), n_factors, example.device)
        return moments

    def sample(self) -> Sample:
        """Read the rows once, and return those to hold. X and f are always paired within one pass."""
        processes, example = self.processes, self.example
        share = Share.of(self.rows, example, processes)
        with processes.together():
            trial = self.trial(share.n_rows)
        if trial is None:
            X, _ = share.sample(sys.maxsize, example, processes)
            self.posterior.require_room(len(X), X.device)
            return Sample.of(X.flatten(1), self.moments(X))
        n_outputs, n_factors, _ = trial.factor.shape
        batch_size = self.batch_size(n_outputs * n_factors)
        size = sample_size(example[0].numel(), len(self.sampling.chosen(n_outputs)) * n_factors)
        X, summary = share.sample(size, example, processes)

        def moments_at(rows: slice) -> Moments:
            return Moments.join(map(self.moments, X[rows].split(batch_size)), len(X[rows]))

        moments = Moments.join(processes.shared(moments_at, len(X), X.device), len(X))

        def add_all(sums: RowSums) -> RowSums:
            sums = processes.gather(sums, X.device)[0]  # so that rounding cannot give the processes different terms
            with processes.together():
                for x in share.rows.batches(batch_size):
                    sums.add(x.flatten(1), self.moments(x))
            return functools.reduce(RowSums.merge, processes.gather(sums, X.device))

        columns = Scaling.from_summary(summary.mean, summary.sd, summary.varies, standardise=True)
        return Sample(X.flatten(1), moments, summary.n_rows, columns, add_all)
