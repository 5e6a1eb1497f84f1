"""Accumulated local effects (Apley and Zhu 2020).

For each step of the grid, move the rows that lie in it from its lower end to its upper one, and average the change in
f. The curve adds up those changes, and is centred over the rows.
"""

import torch
from torch import Tensor

from rate_torch._base.progress import Progress
from rate_torch.engine.explainer import Explainer
from rate_torch.engine.replacing import Evaluation
from rate_torch.inputs.features import Column
from rate_torch.linalg.intervals import Z95
from rate_torch.questions.curves.axis import Axis
from rate_torch.questions.curves.result import Curve

#: Wide rows are fewer, to keep to so many cells.
_MOST_ROWS, _MOST_CELLS = 20_000, 2**23

#: The rows of a curve at which all the draws are evaluated, and the fewest of a step. Their centre gets all the rows.
_DRAWN_ROWS, _FEWEST_ROWS = 256, 2

#: Values of the feature to keep for the rug.
_RUG = 200


def accumulated_effect(explainer: Explainer, feature: Column, by: Column | None, progress: Progress) -> Curve:
    features, layout = explainer.features, explainer.rows.layout
    X = explainer.held_rows(min(_MOST_ROWS, max(_MOST_CELLS // len(features.columns), 1000)))
    axis = Axis.of(feature, features, layout, X, "feature")
    split = None if by is None else Axis.of(by, features, layout, X, "by")
    if split is not None and split.columns == axis.columns:
        raise ValueError(f"by= must name another feature than {axis.name!r}.")
    parts = {"": torch.ones_like(axis.values, dtype=torch.bool)} if split is None else split.parts()
    steps = _Steps(explainer, X, axis)
    curves = []
    for rows in parts.values():
        curves.append(steps.curve(rows.nonzero()[:, 0]))
        progress(len(curves) / len(parts))
    mean, sd = (values.squeeze(2).cpu() for values in torch.stack(curves, 1))
    if split is None:
        mean, sd = mean[0], sd[0]
    ordered = axis.values.sort().values
    return Curve(
        feature=axis.name,
        x=steps.grid.cpu(),
        mean=mean,
        lower=mean - Z95 * sd,
        upper=mean + Z95 * sd,
        rug=ordered[torch.linspace(0, len(X) - 1, min(len(X), _RUG)).long()].cpu(),
        outputs=tuple(map(int, explainer.sampling.outputs or range(steps.centre.n_outputs))),
        levels=axis.labels,
        by=None if split is None else split.name,
        by_levels=() if split is None else tuple(parts),
    )


class _Steps:
    def __init__(self, explainer: Explainer, X: Tensor, axis: Axis) -> None:
        self.X = X
        self.grid = axis.grid()
        self.places = axis.chain(X) if axis.labels else torch.arange(len(self.grid), device=X.device)
        self.values = self.places[axis.values.long()].double() if axis.labels else axis.values
        self.mask = torch.zeros_like(X[0], dtype=torch.bool)
        self.mask[axis.columns] = True
        ordered, order = self.values.sort()
        self.donors = X[order[torch.searchsorted(ordered, self.grid)]]  # a real row with each value of the grid
        self.generator = torch.Generator().manual_seed(explainer.sampling.seed)
        centre = explainer.centre(X)
        self.centre = Evaluation(explainer, centre)
        self.deviations = Evaluation(explainer, explainer.deviations(centre))

    def curve(self, rows: Tensor) -> Tensor:
        """Return the mean and sd on some rows, shape (2, grid, C), with NaN beyond the values that those reach."""
        rows = rows[torch.randperm(len(rows), generator=self.generator)]
        values, order = self.values[rows].sort(stable=True)
        rows = rows[order]
        first = int(torch.searchsorted(self.grid, values[0], right=True)) - 1
        last = int(torch.searchsorted(self.grid, values[-1]))
        grid = self.grid[first : last + 1]
        whole = self.grid.new_full((2, len(self.grid), self.centre.n_outputs), torch.nan)
        if first == last:
            whole[:, first] = 0
            return whole[:, self.places]
        starts = torch.searchsorted(values, grid[:-1])
        stops = torch.searchsorted(values, grid[1:], right=True)
        is_empty = (stops == starts).long()  # such a step takes the nearest row on each side
        starts = starts - is_empty
        counts = stops + is_empty - starts
        few = (counts * _DRAWN_ROWS / counts.sum()).long().clamp(min=_FEWEST_ROWS).minimum(counts)
        main = self._accumulated(self.centre, rows, first, starts, counts, counts)
        rest = self._accumulated(self.deviations, rows, first, starts, counts, few)
        curves = torch.cat([main + rest[:1], rest[1:]])
        curves -= (_interpolation_weights(values, grid) @ curves)[:, None]
        sd = (curves[1:].square().sum(0) / max(len(curves) - 2, 1)).sqrt()
        whole[:, first : last + 1] = torch.stack([curves[0], sd])
        return whole[:, self.places]

    def _accumulated(
        self, f: Evaluation, rows: Tensor, first: int, starts: Tensor, counts: Tensor, used: Tensor
    ) -> Tensor:
        """Step k uses ``used[k]`` rows, spread evenly over the ``counts[k]`` from ``starts[k]`` on."""
        step = torch.repeat_interleave(used)
        turn = torch.arange(len(step), device=step.device) - (used.cumsum(0) - used)[step]
        moved = rows[starts[step] + (2 * turn + 1) * counts[step] // (2 * used[step])]
        ends = first + torch.stack([step, step + 1], 1)
        sums = self.grid.new_zeros(f.n_functions, len(used) + 1, f.n_outputs)
        for part in torch.arange(len(step), device=step.device).split(
            len(step) if f.is_joint_by_call else f.batch_size
        ):
            (values,) = f.replaced(self.X[moved[part], None], self.donors[ends[part]][None], self.mask)
            sums.index_add_(1, step[part] + 1, values[:, 0].diff(dim=2)[:, :, 0] / used[step[part], None])
        return sums.cumsum(1)


def _interpolation_weights(values: Tensor, grid: Tensor) -> Tensor:
    """Return the weights of the grid's points in the average, over the values, of a line drawn through them."""
    upper = torch.searchsorted(grid, values).clamp(min=1)
    share = (values - grid[upper - 1]) / (grid[upper] - grid[upper - 1])
    return torch.zeros_like(grid).index_add_(0, upper, share).index_add_(0, upper - 1, 1 - share) / len(values)
