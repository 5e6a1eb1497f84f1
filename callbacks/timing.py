"""When other callbacks look at the metrics, and whether the weights have changed."""

import time
from typing import Any

import torch
from torch import nn


def monitors(trainer: Any) -> list[Any]:
    """Return the callbacks that monitor one of our metrics."""
    return [callback for callback in trainer.callbacks if str(getattr(callback, "monitor", None)).startswith("rate/")]


def checks_after_this_step(trainer: Any, monitor: Any) -> bool:
    """Return whether a checkpoint that goes by steps or by the clock is about to read its metric."""
    if steps := getattr(monitor, "_every_n_train_steps", 0):
        return (
            trainer.global_step % steps == 0
            and trainer.global_step != monitor._last_global_step_saved
            and not trainer.fit_loop._should_accumulate()
        )
    if interval := getattr(monitor, "_train_time_interval", None):
        return trainer.strategy.broadcast(time.monotonic() - monitor._last_time_checked >= interval.total_seconds())
    return False


def checksum(module: nn.Module) -> list[int]:
    """Add up the bits of each parameter, which gives the same on every device."""
    return [
        int(p.detach().flatten().view(torch.int16).sum())
        for p in module.parameters()
        if p.is_floating_point() and not nn.parameter.is_lazy(p)
    ]
