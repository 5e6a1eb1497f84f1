"""Finding the posterior in whatever the user passes."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pyro.contrib.gp.models import GPModel
from torch import nn

from rate_torch._base.arrays import Array
from rate_torch.inputs.rows import Selector
from rate_torch.posteriors.base import Model, Posterior
from rate_torch.posteriors.function import DrawFunction
from rate_torch.posteriors.gpytorch_gp import GPyTorchGP
from rate_torch.posteriors.pyro.gp import PyroGP
from rate_torch.posteriors.pyro.model import PyroModel
from rate_torch.posteriors.pyro.store import unwrapped


def as_posterior(
    model: Model,
    *,
    guide: Callable[..., Any] | None = None,
    samples: Mapping[str, Array] | None = None,
    site: str | None = None,
    output: Selector | None = None,
) -> Posterior:
    """Return the one posterior that ``model`` is or holds, or that it forms with a guide or samples.

    The arguments are those of :func:`rate_torch.explain`.

    Returns:
        The posterior that ``explain`` would use.

    >>> type(as_posterior(lambda x: x.T)).__name__
    'DrawFunction'
    """
    if isinstance(model, GPModel):
        return PyroGP(model, samples=samples)
    if guide is not None or samples is not None:
        if isinstance(model, Posterior):
            raise ValueError(f"A {type(model).__name__} is a posterior already, and takes no guide= or samples=.")
        held = getattr(model, "model", None) if hasattr(model, "guide") else None
        return PyroModel(model if held is None else held, guide, samples=samples, site=site, output=output)
    found: dict[Any, tuple[str, Posterior]] = {}
    for key, path, posterior in _search(model, type(model).__name__, site, output, set()):
        found.setdefault(key, (path, posterior))
    if len(found) == 1:
        return next(iter(found.values()))[1]
    if found:
        raise ValueError(
            f"Found several posteriors: {[path for path, _ in found.values()]}. Pass the one to explain "
            "(to the callback, as posterior=)."
        )
    if callable(model) and not isinstance(model, nn.Module):
        return DrawFunction(model)
    raise ValueError(
        f"Found no posterior in this {type(model).__name__}: no Pyro model with its guide (attributes `model` and "
        "`guide`, or an ELBOModule) and no Gaussian process. Pass guide= or samples= with a Pyro model, or wrap a "
        "plain network in MCDropout, Ensemble or LastLayerLaplace from rate_torch.posteriors. The callback takes "
        "any of them as posterior=."
    )


def holds_posterior(module: nn.Module) -> bool:
    return any(_search(module, "", None, None, set()))


def _search(
    thing: Any, path: str, site: str | None, output: Selector | None, seen: set[int]
) -> Iterator[tuple[Any, str, Posterior]]:
    """Yield each posterior with its path, and a key that is equal when two paths lead to the same one."""
    if id(thing) in seen:
        return
    seen.add(id(thing))
    if isinstance(thing, Posterior):
        yield thing, path, thing
    elif isinstance(thing, GPModel):
        yield thing, path, PyroGP(thing)
    elif _is_gpytorch(thing):
        yield thing, path, GPyTorchGP(thing)
    elif callable(getattr(thing, "model", None)) and callable(getattr(thing, "guide", None)):
        owner = getattr(unwrapped(thing.model), "__self__", None)
        if isinstance(owner, GPModel):
            yield owner, path, PyroGP(owner)
        else:
            yield unwrapped(thing.guide), path, PyroModel(thing.model, thing.guide, site=site, output=output)
    elif isinstance(thing, nn.Module):
        plain = {name: value for name, value in vars(thing).items() if not name.startswith("_")}
        for name, part in (*thing.named_children(), *plain.items()):
            yield from _search(part, f"{path}.{name}", site, output, seen)


def _is_gpytorch(thing: Any) -> bool:
    """Return whether it is a GP, or a GPyTorch module around one, such as a deep kernel model."""
    gpytorch = sys.modules.get("gpytorch")
    return (
        gpytorch is not None
        and isinstance(thing, gpytorch.Module)
        and not isinstance(thing, gpytorch.mlls.MarginalLogLikelihood)
        and any(isinstance(part, gpytorch.models.GP) for part in thing.modules())
    )
