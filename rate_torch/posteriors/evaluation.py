"""Evaluating a network under many draws, and checking that it treats each row on its own."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from rate_torch._base.arrays import for_float64
from rate_torch.inputs.rows import Selector, select
from rate_torch.linalg.tolerances import precision
from rate_torch.posteriors.base import Sampler

#: Activations to aim for in one call, which keeps them in the CPU's cache. A GPU gets 64 times as many.
_TILE = 2**21

#: A row's output may move by this share of the outputs' sd, which cannot change a ranking, and by rounding: so many
#: times the dtype's, and on a GPU that of products in TF32.
_UNNOTICED, _ROUNDINGS, _TF32 = 0.02, 100, 1e-3


def tile_size(device: torch.device) -> int:
    return _TILE * (1 if device.type == "cpu" else 64)


def output_rows(output: Any, selector: Selector | None, n_rows: int) -> Tensor:
    """Return a network's output with shape (rows,) or (rows, C)."""
    if isinstance(selector, int) and isinstance(output, Tensor) and output.ndim > 1:
        output = output[:, selector]
    elif selector is not None:
        output = select(output, selector)
    elif isinstance(output, tuple) and all(getattr(extra, "ndim", None) == 0 for extra in output[1:]):
        output = output[0]  # such as an output with its KL term
    if not isinstance(output, Tensor):
        raise ValueError(
            f"The model returns a {type(output).__name__}, not a tensor. Say which part is f with output=, "
            "a position, a key or a function."
        )
    if output.shape[:1] != (n_rows,) and output.numel() != n_rows:
        raise ValueError(
            f"The model must return one row of output per row of X, but gave shape {tuple(output.shape)} "
            f"for {n_rows} rows."
        )
    return output.reshape(n_rows, -1).squeeze(1)


def over_draws(
    function: Callable[[dict[str, Tensor], Tensor], Tensor], draws: Mapping[str, Tensor], *, width: int, rows: int = 0
) -> Sampler:
    """Return the sampler that calls ``function(one draw, batch of rows)`` for every draw.

    Draws are vectorised, so that Python's overhead and the layers before the first random one are paid for
    once per chunk. Models that vmap cannot run, such as recurrent ones, are looped over.

    Args:
        width: About how many activations one row has under one draw.
        rows: The number of rows to pass at a time, if the function needs a certain number.
    """
    n_draws = len(next(iter(draws.values())))
    vectorise = True

    def chunk(start: int, stop: int, x: Tensor) -> Tensor:
        nonlocal vectorise
        if vectorise and stop - start > 1:
            try:
                with warnings.catch_warnings(action="ignore", category=UserWarning):  # about slow vmap rules
                    return torch.vmap(function, (0, None))({k: v[start:stop] for k, v in draws.items()}, x.clone())
            except (RuntimeError, ValueError):
                vectorise = False
        return torch.stack([function({k: v[t] for k, v in draws.items()}, x.clone()) for t in range(start, stop)])

    def sampler(X: Tensor) -> Tensor:
        cells = max(tile_size(X.device) // width, 1)
        # Products are quickest on many rows, but for large rows it pays more to share the first layers.
        fewest = min(max(2**17 // X[0].numel(), 16), 1024)
        parts = []
        for x in X.split(rows or (max(cells // n_draws, fewest) if vectorise else len(X))):
            step = max(cells // len(x), 1)
            parts.append(torch.cat([chunk(t, min(t + step, n_draws), x) for t in range(0, n_draws, step)]))
        return torch.cat(parts, 1)

    return sampler


def is_rowwise(function: Callable[[Tensor], Tensor], example: Tensor) -> bool:
    """Return whether a row's output stays the same when it moves to another place among other rows."""
    order = (len(example) - 1 - torch.arange(len(example), device=example.device)).clamp(min=len(example) // 2)
    first, second = (for_float64(function(rows)).double() for rows in (example.clone(), example[order]))
    tolerance = _UNNOTICED * first.std(0).max()
    rounding = _ROUNDINGS * precision(example.dtype if example.is_floating_point() else torch.float32)
    if example.device.type != "cpu":
        rounding += _TF32
    return not bool((first[order.to(first.device)] - second).abs().max() > tolerance + rounding * first.abs().max())


def require_rowwise(function: Callable[[Tensor], Tensor], example: Tensor) -> None:
    if not is_rowwise(function, example):
        raise ValueError(
            "The model's output for a row changes with the row's place or with the other rows in its batch, so "
            "one draw is not one function of x. Usual causes: it ignores its argument, uses batch statistics, or "
            "adds randomness of its own (such as F.dropout). Remove that, or pass your own draws to rate()."
        )
