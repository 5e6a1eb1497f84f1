"""Training the networks of all folds, and that of all rows, as one batch."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rate_torch._base.progress import Progress
from rate_torch.cli.workflow.problem import N_FOLDS, Problem
from rate_torch.core.sample import evenly
from rate_torch.linalg.blocks import block_length
from rate_torch.models.bnn.encoding import Codes
from rate_torch.models.bnn.network import BETAS, MeanFieldNetwork, cosine_decay, phased_in, training_summary

_HIDDEN = (48, 48)
_LEARNING_RATE = 0.02

#: Large first weights bend the units from the start, without which a pure product gives almost no gradient.
_GAIN = 1.5

#: Training takes a step for each row, between these numbers of steps.
_STEPS = (300, 700)

#: A larger table gets this many passes over its rows, in at most so many steps.
_EPOCHS, _MOST_STEPS = 20, 8000

#: As shares of the steps: when the KL term has its full weight, and when the columns that the screen doubts join in.
_WARM_UP, _OPENING = 0.5, 0.3

#: The KL term counts in full up to so many rows, and half from twice as many on. In full, a mean-field posterior prunes
#: weak interactions that the rows do show.
_UNTEMPERED_ROWS = 500

#: With more columns than this, those that the screen passes over are left out.
ALL_READ = 64

#: Float32 cannot hold the small differences in a column this many sd from zero, such as a time stamp.
_FAR = 1e4

#: The rows' codes are computed once if they have at most this many values.
_HELD_CODES = 2**26


def train_networks(problem: Problem, progress: Progress) -> list[MeanFieldNetwork]:
    """Return a network for each fold, which has seen none of its targets, and then one for all rows."""
    X, y, n_classes = problem.inputs, problem.y, problem.n_classes
    training = problem.fold != torch.arange(N_FOLDS + 1, device=X.device)[:, None]
    first, later = _read_columns(problem)
    columns = later.any(0).nonzero()[:, 0]
    batch = _untrained(X, y, n_classes, columns.tolist(), first.sum(1).tolist())
    early, late = (batch.perceptron.of_inputs(mask[:, columns].to(batch.loc)) for mask in (first, later))
    size = min(max(len(X) // 24, 96), 1024)
    n_steps = max(min(max(len(X), _STEPS[0]), _STEPS[1]), min(_EPOCHS * len(X) // size, _MOST_STEPS))
    optimiser = _Adam(batch.rate_factors())
    encoded = _encoder(batch, X)
    temper = min(max(_UNTEMPERED_ROWS / len(X), 0.5), 1)
    for step, rows in zip(range(n_steps), _minibatches(len(X), size, X.device), strict=False):
        if step == int(_OPENING * n_steps):
            batch.open(late > early)
        weights = training[:, rows]
        misfits = batch.misfits(encoded(rows), y[rows], early if step < _OPENING * n_steps else late)
        misfit = (misfits * weights).sum(1) / weights.sum(1).clamp(min=1)
        loss = misfit + temper * phased_in(step, int(_WARM_UP * n_steps)) * batch.divergence() / training.sum(1)
        optimiser.step(loss.sum(), _LEARNING_RATE * cosine_decay(step, n_steps))
        progress(step / n_steps)
    return [batch.member(k, later[k, columns], int(training[k].sum())) for k in range(len(training))]


class _Adam:
    """torch's Adam without its Optimizer class, whose first use takes seconds to import the compiler."""

    def __init__(self, factors: dict[nn.Parameter, float]) -> None:
        self.factors = factors
        self.moments = {
            p: (torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=p.device)) for p in factors
        }

    def step(self, loss: Tensor, rate: float) -> None:
        gradients = torch.autograd.grad(loss, list(self.factors), materialize_grads=True)
        fixed: dict[str, Any] = {"amsgrad": False, "maximize": False, "weight_decay": 0, "eps": 1e-8, "fused": True}
        for (p, factor), gradient in zip(self.factors.items(), gradients, strict=True):
            mean, square, count = self.moments[p]
            adam(
                [p.data],
                [gradient.contiguous()],
                [mean],
                [square],
                [],
                [count],
                lr=rate * factor,
                beta1=BETAS[0],
                beta2=BETAS[1],
                **fixed,
            )


def _read_columns(problem: Problem) -> tuple[Tensor, Tensor]:
    """Mark, for each network, the columns that it reads from the start, and all that it reads."""
    p = problem.inputs.shape[1]
    first, later = masks = torch.zeros(2, N_FOLDS + 1, p, dtype=torch.bool, device=problem.inputs.device)
    for k in range(N_FOLDS + 1):
        found = problem.screened(k)
        later[k, found.columns if p > ALL_READ else slice(None)] = True
        first[k, found.columns[: found.n_clear] if found.n_clear else later[k].clone()] = True
    masks[:, :, list(problem.covariate_columns)] = True
    return first, later


def _untrained(X: Tensor, y: Tensor, n_classes: int, columns: list[int], n_open: list[int]) -> MeanFieldNetwork:
    count = len(n_open)
    blocks = zip(*(values.split(block_length(X.shape[1])) for values in (X, y)), strict=True)
    summary = training_summary(blocks)
    is_far = (summary.varies & (summary.mean.abs() > _FAR * summary.sd)).any()
    batch = MeanFieldNetwork()
    batch.build(X.shape[1], "classification" if n_classes else "regression", n_classes or 2, _HIDDEN, columns)
    batch.loc = nn.Parameter(torch.stack([batch.perceptron.initial_weights(n, _GAIN) for n in n_open]))
    batch.log_scale = nn.Parameter(batch.log_scale.detach().repeat(count, 1))
    batch.log_noise = nn.Parameter(batch.log_noise.detach().repeat(count, 1))
    batch.to(X.device, torch.float64 if is_far else torch.float32)
    batch.measure(X[evenly(len(X), 2**14)], summary)
    return batch


def _encoder(network: MeanFieldNetwork, X: Tensor) -> Callable[[Tensor], Codes]:
    if len(X) * network.widths[0] * network.encoding.n_codes > _HELD_CODES:
        return lambda rows: network.encoded(X[rows])
    codes = network.encoded(X).rotated()
    line, basis = codes.line.T.contiguous(), codes.basis.permute(2, 0, 1).contiguous()
    return lambda rows: Codes(line[rows].T.contiguous(), basis[rows].permute(1, 2, 0).contiguous())


def _minibatches(n_rows: int, size: int, device: torch.device) -> Iterator[Tensor]:
    while True:
        yield from torch.randperm(n_rows).to(device).tensor_split(max(n_rows // size, 1))
