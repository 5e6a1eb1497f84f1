"""From a posterior and a source of rows to fitted effect sizes, on one process or several."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rate_torch.core.inputs import require_count
from rate_torch.core.memory import require_memory
from rate_torch.core.moments import Moments
from rate_torch.core.pipeline import Fit, fit_outputs
from rate_torch.core.stream import Plan, RowSums, fit_moments, require_room, sample_index, sample_size
from rate_torch.isolation import plain_inference, seeded
from rate_torch.posteriors import Posterior
from rate_torch.processes import Processes
from rate_torch.rows import Rows, batch_size_for
from rate_torch.scoring import Options

#: Values of f to hold for one batch of rows.
_BATCH_VALUES = 2**22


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

    @contextmanager
    def using(self, posterior: Posterior) -> Iterator[None]:
        with plain_inference(), seeded(self.seed), posterior.active():
            yield

    def rows_per_batch(self, example: Tensor, values_per_row: int) -> int:
        return self.batch_size or min(batch_size_for(example), max(_BATCH_VALUES // values_per_row, 64))

    def chosen(self, n_outputs: int) -> list[int]:
        chosen = list(range(n_outputs) if self.outputs is None else self.outputs)
        if not chosen or not set(chosen) <= set(range(n_outputs)) or len(set(chosen)) < len(chosen):
            raise ValueError(f"outputs must list distinct numbers from 0 to {n_outputs - 1}, but is {chosen}.")
        return chosen


def all_rows(rows: Rows, example: Tensor) -> Tensor:
    return torch.cat(list(rows.batches(batch_size_for(example))) or [example[:0]])


def draw_rows(posterior: Posterior, rows: Rows, sampling: Sampling, *, noise: bool) -> Tensor:
    """Return joint draws at all the rows, on the rows' device."""
    posterior.require_columns(rows.labels)
    with sampling.using(posterior):
        example = rows.example()
        cast = posterior.cast(example)
        joint = posterior.needs_all_rows(cast)
        with seeded(sampling.seed):
            sampler = (posterior.noisy_sampler if noise else posterior.sampler)(sampling.n_draws, cast)

        def draws_at(x: Tensor) -> Tensor:
            draws = sampler(posterior.cast(x))
            return (draws if noise else posterior.finished(draws)).to(example.device)

        if joint:
            X = all_rows(rows, example)
            posterior.require_room(len(X), cast.device)
            return draws_at(X)
        per_row = draws_at(example[:2])[:, 0]
        size = 2 * per_row.nbytes * (rows.count or 0)
        require_memory(size, example.device, "Holding every draw", "Lower n_draws, or use explain(), which streams.")
        return torch.cat([draws_at(x) for x in rows.batches(sampling.rows_per_batch(example, per_row.numel()))], 1)


class Evaluation:
    """A posterior with its draws fixed, ready to give the moments of f at any rows. Use it inside ``using``."""

    def __init__(self, posterior: Posterior, example: Tensor, n_rows: int | None, sampling: Sampling) -> None:
        self.posterior, self.sampling, self.example = posterior, sampling, example
        cast = posterior.cast(example)
        self.joint = posterior.needs_all_rows(cast)
        posterior.require_room(n_rows or 0, cast.device)
        with seeded(sampling.seed):  # the same draws on every process, whatever it has read
            self._moments: Callable[[Tensor], Moments] = posterior.moments(sampling.n_draws, cast)
        self.max_rank: int | None = None
        if not self.joint:
            trial = self._moments(cast[:2])
            n_outputs, n_factors, _ = trial.factor.shape
            self.max_rank = n_factors - (trial.n_draws is not None)
            kept = len(sampling.chosen(n_outputs))
            self.batch_size = sampling.rows_per_batch(example, n_outputs * n_factors)
            self.sample_size = sample_size(example[0].numel(), kept * n_factors)
            require_room(n_rows or self.sample_size, example[0].numel(), kept, n_factors, example.device)

    def moments(self, x: Tensor) -> Moments:
        moments = self._moments(self.posterior.cast(x))
        if self.sampling.outputs is not None:
            moments = moments.of_outputs(self.sampling.chosen(len(moments.mean)))
        return moments.to(x.device)

    def joined(self, X: Tensor, processes: Processes) -> Moments:
        """Return the moments at rows that every process holds. Each evaluates a share of them."""
        with processes.together():
            share = X.tensor_split(processes.count)[processes.rank]
            batches = share.split(self.batch_size)
            mine = Moments.join(map(self.moments, batches), len(share)) if len(share) else None
        return Moments.join(filter(None, processes.gather(mine, X.device)), len(X))


def fit_posterior(
    posterior: Posterior, rows: Rows, sampling: Sampling, options: Options, processes: Processes, example: Tensor
) -> Iterator[Fit]:
    """Return a fit for each output.

    Up to a sample's worth of rows are held in memory. More are read twice: to pick the sample, and to add up
    the sums. X and f are always paired within one pass.
    """
    posterior.require_columns(rows.labels)
    rows, offset, n_rows = _own_rows(rows, example, processes)
    with sampling.using(posterior):
        with processes.together():
            evaluation = Evaluation(posterior, example, n_rows, sampling)
            if evaluation.joint:
                mine = all_rows(rows, example)
            else:
                sample = _Sample.of(rows, evaluation, offset)
        if evaluation.joint:
            X = torch.cat(processes.gather(mine, example.device))
            posterior.require_room(len(X), X.device)
            return fit_moments(evaluation.moments(X), X.flatten(1), options.method, options.rank)

        sample = _Sample.merged(processes.gather(sample, example.device), evaluation.sample_size)
        X, moments = sample.X.flatten(1), evaluation.joined(sample.X, processes)
        if sample.n_seen == len(X):
            return fit_outputs(moments, X, options.method, options.rank)
        with processes.together():
            plan = Plan.of(moments, X, options.method, options.rank) if processes.rank == 0 else None
        del X, moments, sample
        sums = RowSums(next(filter(None, processes.gather(plan, example.device))))
        with processes.together():
            for x in rows.batches(evaluation.batch_size):
                sums.add(x.flatten(1), evaluation.moments(x))
    total, *others = processes.gather(sums, example.device)
    for other in others:
        total.merge(other)
    return total.fits()


def shared_example(rows: Rows, processes: Processes) -> Tensor:
    """Return a few rows, the same on every process."""
    with plain_inference(), seeded(0), processes.together():
        example = rows.example()
    return processes.gather(example, example.device)[0]


def _own_rows(rows: Rows, example: Tensor, processes: Processes) -> tuple[Rows, int, int | None]:
    """Return this process's rows, the position of the first among all rows, and the number of all rows.

    If every process was given the same data, each takes a share. Otherwise each was given its share.
    """
    if processes.count == 1:
        return rows, 0, rows.count
    with plain_inference(), seeded(0), processes.together():
        size = batch_size_for(example)
        # A stream may come in any order, so only a sum over all of it tells whether two are the same.
        batches = rows.batches(size) if rows.count is None else [next(rows.batches(size), example)]
        sums = [(len(x), x.double().square().sum(0)) for x in batches]
        summary = (rows.count or sum(n for n, _ in sums), sum((s for _, s in sums), torch.zeros(())))
    summaries = processes.gather(summary)
    if all(n == summaries[0][0] and total.allclose(summaries[0][1], rtol=1e-10, atol=0) for n, total in summaries):
        rows = rows.share(processes.rank, processes.count)
        counts = processes.gather(rows.count or 0)
        return rows, sum(counts[: processes.rank]), summaries[0][0]
    counts = [n for n, _ in summaries]
    return rows, sum(counts[: processes.rank]), sum(counts)


@dataclass(frozen=True)
class _Sample:
    """The rows with the smallest keys, in order. They depend on neither the batch size nor the sharding."""

    X: Tensor
    positions: Tensor
    n_seen: int

    @classmethod
    def of(cls, rows: Rows, evaluation: Evaluation, offset: int) -> "_Sample":
        example, size = evaluation.example, evaluation.sample_size
        parts = [cls(example[:0], torch.arange(0, device=example.device), 0)]
        for x in rows.batches(batch_size_for(example)):
            parts.append(cls(x, torch.arange(offset, offset + len(x), device=x.device), len(x)))
            offset += len(x)
            if sum(len(part.X) for part in parts) > 2 * size:
                parts = [cls.merged(parts, size)]
        return cls.merged(parts, size)

    @classmethod
    def merged(cls, parts: Sequence["_Sample"], size: int) -> "_Sample":
        whole = cls(
            torch.cat([part.X for part in parts]),
            torch.cat([part.positions for part in parts]),
            sum(part.n_seen for part in parts),
        )
        if len(whole.X) <= size:
            return whole
        kept = sample_index(whole.positions, size)
        return replace(whole, X=whole.X[kept], positions=whole.positions[kept])
