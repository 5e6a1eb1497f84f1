"""Choosing the model, by its held-out fit."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch._base.memory import free_memory
from rate_torch._base.progress import Progress
from rate_torch.cli.workflow.models import KINDS, Fits, KernelRidge, Networks
from rate_torch.cli.workflow.problem import N_FOLDS, Problem
from rate_torch.models.inputs import dense_bytes, require_dense

#: With fewer rows than this, a model that is fitted fold by fold is tested on all folds. Otherwise on one.
_FEW_ROWS = 1000

#: The kernel model's time grows with the cube of its rows, so its trial is on at most so many.
_TRIAL_ROWS = 1600

#: For the same reason, it is never chosen for more rows than this.
_KERNEL_ROWS = 15_000


@dataclass(frozen=True)
class Choice:
    """A model, the reason for it, and its predictions in the first folds."""

    fits: Fits
    reason: str
    predictions: list[Tensor]


def kernel_suits(problem: Problem, asked: str | None) -> bool:
    if asked is not None:
        return issubclass(KINDS[asked], KernelRidge)
    n = len(problem.y)
    return problem.n_classes <= 2 and n <= _KERNEL_ROWS and dense_bytes(n) <= free_memory(problem.y.device)


def choose(problem: Problem, asked: str | None, networks: Networks, progress: Progress) -> Choice:
    n, p = problem.study.X.shape

    def tested(fits: Fits, reason: str) -> Choice:
        fits.train(progress)
        folds = problem.held_out(N_FOLDS if (fits is networks or n < _FEW_ROWS) and not problem.is_narrowed else 1)
        return Choice(fits, reason, [fits.predict(k, rows).to(rows.device).double() for k, rows in enumerate(folds)])

    if asked is not None:
        fits = networks if asked == networks.name else KINDS[asked](problem)
        if isinstance(fits, KernelRidge):
            require_dense(n, problem.y.device, f"--model {asked}")
        return tested(fits, "--model asked for it")
    if problem.n_classes > 2:
        return tested(networks, "the target has several classes")
    if not kernel_suits(problem, asked):
        return tested(networks, "there are too many rows for a kernel model")
    if problem.study.has_genotypes and n < 5 * p:
        return tested(KernelRidge(problem), "there are few samples for this many markers")
    network = tested(networks, "it predicted held-out rows better than a kernel model")
    kernel = tested(KernelRidge(problem, _TRIAL_ROWS), "it predicted held-out rows better than a network")
    truth = problem.outcomes(torch.cat(problem.held_out(len(kernel.predictions))))
    return min(network, kernel, key=lambda c: float((torch.cat(c.predictions)[: len(truth)] - truth).square().sum()))
