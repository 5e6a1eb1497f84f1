"""Reading Pyro modules without changing the global parameter store, or being changed by it."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyro
from pyro.nn import PyroModule
from pyro.poutine.messenger import Messenger
from torch import nn


def unwrapped(function: Any) -> Any:
    """Return the model or guide inside partial applications and handlers such as ``poutine.scale``."""
    while isinstance(function, functools.partial):
        handled = len(function.args) == 2 and isinstance(function.args[0], Messenger)
        function = function.args[1] if handled else function.func
    return function


def modules_of(*functions: Any) -> list[nn.Module]:
    """Return the torch modules that the callables are, or are methods of."""
    owners = (getattr(inner, "__self__", inner) for inner in map(unwrapped, functions))
    return [owner for owner in owners if isinstance(owner, nn.Module)]


@contextmanager
def own_parameters(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Work on a copy of the store that lacks the modules' names.

    Pyro shares parameters by name, so the store may hold another model's values under them, and a module
    would take those over on its next call.
    """
    owned = {
        f"{part._pyro_name}.{name}".removeprefix(".").removesuffix("_unconstrained")
        for module in modules
        for part in module.modules()
        if isinstance(part, PyroModule)
        for name, _ in part.named_parameters(recurse=False)
    }
    store = pyro.get_param_store()
    state = store.get_state()
    for name in owned & state["params"].keys():
        del state["params"][name], state["constraints"][name]
    with store.scope(state):
        yield
