"""Finding the posterior in whatever the user passes."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pyro.contrib.gp.models import GPModel
from torch import nn

from rate_torch._base.arrays import Array
from rate_torch.inputs.rows import Selector
from rate_torch.posteriors.base import Model, Posterior
from rate_torch.posteriors.botorch_model import BoTorchModel
from rate_torch.posteriors.function import DrawFunction
from rate_torch.posteriors.gpytorch_gp import GPyTorchGP
from rate_torch.posteriors.laplace_torch import LaplaceTorch
from rate_torch.posteriors.pyro.gp import PyroGP
from rate_torch.posteriors.pyro.model import PyroModel
from rate_torch.posteriors.pyro.store import unwrapped
from rate_torch.posteriors.random_weights import NO_POSTERIOR, RandomWeights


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
        pyro_model: Any = getattr(model, "model", model) if hasattr(model, "guide") else model
        return PyroModel(pyro_model, guide, samples=samples, site=site, output=output)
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
    if isinstance(model, nn.Module):
        return RandomWeights(model, output=output)
    if callable(model):
        return DrawFunction(model)
    raise ValueError(NO_POSTERIOR.format(type(model).__name__))


def _search(
    thing: Any, path: str, site: str | None, output: Selector | None, seen: set[int]
) -> Iterator[tuple[Any, str, Posterior]]:
    """Yield each posterior with its path, and a key that is equal when two paths lead to the same one."""
    if id(thing) in seen:
        return
    seen.add(id(thing))
    if isinstance(thing, Posterior):
        yield thing, path, thing
    elif site is None and hasattr(thing, "own_posterior") and (own := thing.own_posterior()):
        yield thing, path, own
    elif isinstance(thing, GPModel):
        yield thing, path, PyroGP(thing)
    elif _is_a(thing, "botorch.models.model", "Model"):
        yield thing, path, BoTorchModel(thing)
    elif _is_a(thing, "laplace", "BaseLaplace"):
        yield thing, path, LaplaceTorch(thing)
    elif _is_a(thing, "sklearn.base", "BaseEstimator"):
        from rate_torch.posteriors.scikit_learn import from_scikit_learn

        if posterior := from_scikit_learn(thing):
            yield thing, path, posterior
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


def _is_a(thing: Any, module: str, name: str) -> bool:
    """Test for a class of an optional package, without importing it."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def _is_gpytorch(thing: Any) -> bool:
    """Return whether it is a GP, or a GPyTorch module around one, such as a deep kernel model."""
    gpytorch = sys.modules.get("gpytorch")
    return (
        gpytorch is not None
        and isinstance(thing, gpytorch.Module)
        and not isinstance(thing, gpytorch.mlls.MarginalLogLikelihood)
        and any(isinstance(part, gpytorch.models.GP) for part in thing.modules())
    )
