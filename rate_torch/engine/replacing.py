"""The step that every question shares: replace some features in some rows, and evaluate the same draws there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rate_torch.engine.explainer import Explainer
from rate_torch.inputs.rows import EXAMPLE_ROWS
from rate_torch.posteriors.base import Sampler

#: On a CPU, a batch of so many cells stays in the cache. It may still have so many rows.
_CACHED_CELLS, _FEWEST_ROWS = 2**19, 512


def mixed(rows: Tensor, donors: Tensor, masks: Tensor) -> Tensor:
    """Return the rows with the donors' values where the masks are 1."""
    if rows.dtype != donors.dtype or rows.dtype not in (torch.float32, torch.float64):
        return torch.where(masks.bool(), donors, rows)
    return torch.lerp(rows, donors, masks.to(rows.dtype))  # exact at 0 and 1, and many times faster than where


@dataclass(frozen=True)
class Swaps:
    """Swap i gives ``rows[row[i]]`` the values of ``donors[donor[i]]`` in the columns ``masks[mask[i]]``."""

    rows: Tensor
    donors: Tensor
    masks: Tensor
    row: Tensor
    donor: Tensor
    mask: Tensor

    def __getitem__(self, index: slice) -> "Swaps":
        return replace(self, row=self.row[index], donor=self.donor[index], mask=self.mask[index])

    def __len__(self) -> int:
        return len(self.row)

    def applied(self) -> Tensor:
        return mixed(self.rows[self.row], self.donors[self.donor], self.masks[self.mask])


class AlteredRowsError(ValueError):
    """The model cannot be evaluated at rows other than those that it was given."""


class Evaluation:
    """A function of flat rows, evaluated in batches at rows that take some columns from donors."""

    def __init__(self, explainer: Explainer, f: Sampler) -> None:
        self.f = f
        self.n_functions, _, self.n_outputs = f(explainer.example.flatten(1)).shape
        self.batch_size = explainer.batch_size(self.n_functions * self.n_outputs)
        if explainer.device.type == "cpu":
            self.batch_size = min(self.batch_size, max(_CACHED_CELLS // explainer.example[0].numel(), _FEWEST_ROWS))
        self.is_joint_by_call = explainer.needs_all_rows and self.n_functions > 1

    def __call__(self, rows: Tensor) -> Tensor:
        """Return the values at rows (…, p), shape (T, …, C)."""
        flat = rows.flatten(0, -2)
        values = torch.cat([self.f(x) for x in flat.split(len(flat) if self.is_joint_by_call else self.batch_size)], 1)
        if not values.sum().isfinite() and not values.isfinite().all():
            raise AlteredRowsError(
                "The model gives NaN or infinity at some rows. Check that its training did not diverge. If some "
                "features are valid only together, such as a start and an end, join them with groups=."
            )
        return values.unflatten(1, rows.shape[:-1]).double()

    def replaced(self, rows: Tensor, donors: Tensor, masks: Tensor) -> Iterator[Tensor]:
        """Yield the values where the masked columns come from the donors, in batches along the first axis.

        The three arguments broadcast to one shape (items, …, p). The rows of an item share their draws.
        """
        masks = masks.to(rows.dtype) if masks.numel() < _CACHED_CELLS and rows.is_floating_point() else masks
        rows, donors, masks = torch.broadcast_tensors(rows, donors, masks)
        step = 1 if self.is_joint_by_call else max(self.batch_size // rows.shape[1:-1].numel(), 1)
        for part in zip(rows.split(step), donors.split(step), masks.split(step), strict=True):
            yield self(mixed(*part))


class Replacer:
    """Evaluates a few draws, whose average is the posterior mean, at some rows and at altered copies of them."""

    def __init__(self, explainer: Explainer, n_draws: int, rows: Tensor) -> None:
        self.processes = explainer.processes
        self.rows = rows
        with self.processes.together():
            self.f = explainer.mean_draws(n_draws)
            try:
                self.batch_size = explainer.batch_size(self.f(rows[:EXAMPLE_ROWS])[:, 0].numel())
            except Exception as error:
                if not explainer.needs_all_rows:
                    raise
                raise AlteredRowsError(f"it fails on a part of the rows with {error!r}") from error
        self.values = self._joined(lambda part: self.f(rows[part]), len(rows), axis=1)
        # Such a function draws anew for each row's place in a call. Two calls of one length share that noise.
        self.in_pairs = explainer.needs_all_rows and len(self.values) > 1

    def changes(self, swaps: Swaps, summary: Callable[[Tensor], Tensor]) -> Tensor:
        """Return a summary (swaps, …) of the changes in f, which it is given in batches of shape (T, swaps, C).

        A swap may take a row out of the model's domain. It then counts as no change, unless most of them do.
        """

        def summarised(part: slice) -> Tensor:
            batch = swaps[part]
            before = self.f(self.rows[batch.row]) if self.in_pairs else self.values[:, batch.row]
            try:
                after = self.f(batch.applied())
            except (MemoryError, torch.cuda.OutOfMemoryError):
                raise
            except Exception:  # such as a distribution's check of its parameters, or an index out of range
                after = torch.full_like(before, torch.nan)
            return summary((after - before).double())

        summaries = self._joined(summarised, len(swaps), axis=0)
        failed = ~summaries.reshape(len(swaps), -1).isfinite().all(1)
        if 2 * failed.sum() > len(swaps):
            raise AlteredRowsError("it fails or has no finite value at most of the altered rows")
        summaries[failed] = 0
        return summaries

    def gradients(self, n_rows: int) -> Tensor | None:
        """Return the mean's gradient at the first rows, shape (rows, C, p), or None if the model has none."""

        def at(part: slice) -> Tensor:
            x = self.rows[part].to(torch.promote_types(self.rows.dtype, torch.float32), copy=True)
            try:
                with torch.enable_grad():
                    totals = self.f(x.requires_grad_()).mean(0).sum(0)
                    return torch.stack([torch.autograd.grad(total, x, retain_graph=True)[0] for total in totals], 1)
            except Exception:  # NumPy, indices, or a step with no backward
                return x.new_full((len(x), self.values.shape[2], x.shape[1]), torch.nan)

        gradients = self._joined(at, n_rows, axis=0)
        return gradients if gradients.isfinite().all() else None

    def _joined(self, work: Callable[[slice], Tensor], length: int, axis: int) -> Tensor:
        def in_batches(part: slice) -> Tensor:
            starts = range(part.start, part.stop, self.batch_size)
            return torch.cat([work(slice(start, min(start + self.batch_size, part.stop))) for start in starts], axis)

        return torch.cat(self.processes.shared(in_batches, length, self.rows.device), axis)
