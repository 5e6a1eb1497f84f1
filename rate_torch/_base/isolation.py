"""Using a model without leaving a trace on it or on the user's random numbers."""

import copy
import random
import threading
import warnings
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
    """Put modules in eval mode, along with any that they reach through closures, then put back every attribute.

    The flags are set directly, because ``train`` and ``eval`` may be overridden to do anything. Meanwhile each module
    has copies of its dicts and buffers, so that what a forward pass caches or draws there is thrown away.
    """
    originals: dict[nn.Module, dict[str, Any]] = {}
    flags: dict[nn.Module, bool] = {}
    thread = threading.get_ident()

    def enter(module: nn.Module, _: Any = None) -> None:
        if module not in originals and threading.get_ident() == thread:
            for part in module.modules():
                if part not in originals:
                    originals[part] = dict(vars(part))
                    flags[part] = part.training
                    _borrow(vars(part))
                    part.training = False

    hook = nn.modules.module.register_module_forward_pre_hook(enter)
    try:
        for module in modules:
            enter(module)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")
            yield
    finally:
        hook.remove()
        for part, attributes in originals.items():
            for added in vars(part).keys() - attributes.keys():
                del vars(part)[added]
            vars(part).update(attributes)
            part.training = flags[part]  # TorchScript keeps it apart


def _borrow(attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if isinstance(value, dict) and "_hooks" not in name:
            attributes[name] = copy.copy(value)
    if isinstance(buffers := attributes["_buffers"], dict):
        buffers.update({name: buffer.clone() for name, buffer in buffers.items() if buffer is not None})
    # Compiled code would skip the hooks that draw, and be compiled again for each shape.
    attributes.pop("_compiled_call_impl", None)
    if "_orig_mod" in attributes["_modules"]:
        attributes["forward"] = attributes["_modules"]["_orig_mod"]
    elif hasattr(attributes.get("forward"), "_torchdynamo_orig_callable"):
        attributes["forward"] = attributes["forward"]._torchdynamo_orig_callable
