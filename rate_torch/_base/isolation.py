"""Using a model without leaving a trace on it or on the user's random numbers."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and restore them afterwards."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(int(seed))
        np.random.seed(seed % 2**32)
        # Not torch.manual_seed, which would also reseed a GPU that is first used later.
        for generator in (torch.default_generator, *torch.cuda.default_generators):
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(int(seed))
        if torch.backends.mps.is_available():
            restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(int(seed))
        yield


@contextmanager
def plain_inference() -> Iterator[None]:
    """Turn off gradients and autocast, and leave inference mode, whose tensors would break later training."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


@contextmanager
def evaluating(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Put modules in eval mode, along with any that they reach through closures, then restore every flag."""
    flags: dict[nn.Module, bool] = {}
    roots: list[nn.Module] = []
    thread = threading.get_ident()

    def enter(module: nn.Module, _: Any = None) -> None:
        if module not in flags and threading.get_ident() == thread:
            flags.update({part: part.training for part in module.modules() if part not in flags})
            roots.append(module)
            module.eval()

    hook = nn.modules.module.register_module_forward_pre_hook(enter)
    try:
        for module in modules:
            enter(module)
        yield
    finally:
        hook.remove()
        for root in roots:
            root.train(flags[root])
        for part, training in flags.items():
            part.training = training
