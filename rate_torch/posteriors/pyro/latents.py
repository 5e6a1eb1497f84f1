"""Drawing the latent variables of a Pyro model, from a guide or from stored MCMC samples."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoContinuous, AutoDelta, AutoGuide, AutoNormal
from pyro.infer.autoguide.effect import AutoMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn

from rate_torch._base.arrays import as_tensor
from rate_torch._base.memory import require_memory
from rate_torch.posteriors.base import UntrainedError
from rate_torch.posteriors.pyro.store import unwrapped

Latents = dict[str, Tensor]

#: A scale within this share of its initial value has only been through its constraint's transform and back.
_UNMOVED = 2e-6

_TRAIN_IT = "Train it first. To load saved weights, call the guide once with x and y, and load them afterwards."


def stored_draws(samples: Mapping[str, Any], n_draws: int) -> Latents:
    """Return at most ``n_draws`` of the samples, evenly spaced, and never one twice."""
    latents = {
        name: values.detach() if isinstance(values, Tensor) else as_tensor(values, f"samples[{name!r}]")
        for name, values in samples.items()
    }
    counts = {name: len(values) if values.ndim else 0 for name, values in latents.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise ValueError(
            f"Every entry of samples must have one row per draw, but their lengths are {counts}. "
            "Pass mcmc.get_samples() as it is."
        )
    count = max(counts.values())
    kept = torch.arange(min(count, n_draws)) * count // min(count, n_draws)
    return {name: values[kept.to(values.device)] for name, values in latents.items()}


def require_initialised(guide: Any) -> None:
    """Refuse a lazy guide. Calling it without y would make the likelihood one of its latents for good."""
    guide = unwrapped(guide)
    lazy = isinstance(guide, AutoGuide) and guide.prototype_trace is None
    if lazy or (isinstance(guide, AutoMessenger) and not list(guide.parameters())):
        raise UntrainedError(f"The guide is untrained: it has never been called, and has no parameters. {_TRAIN_IT}")


def require_trained(guide: Any) -> None:
    """Refuse an automatic guide whose scales all still have their initial value."""
    guide = unwrapped(guide)
    initial = getattr(guide, "_init_scale", None)
    if initial is None:
        return
    scales = [
        getattr(part, name).flatten()
        for path, part in guide.named_modules()
        for name in getattr(part, "_pyro_params", ())
        if f"{path}.{name}".removeprefix(".").split(".")[0] in ("scale", "scales")
    ]
    starts = (initial, initial * 0.5**0.5)  # a low-rank guide starts with half its variance on the diagonal
    if scales and any(((torch.cat(scales) / start - 1).abs() < _UNMOVED).all() for start in starts):
        raise UntrainedError(
            "The guide is untrained: its scales all still have their initial value. Train it first, and check "
            "that it was called once with x and y before the optimiser was given its parameters."
        )


class KnownParameters(Messenger):
    """Refuses to create a parameter: one that is missing from the store was never trained, or was cleared."""

    def _pyro_param(self, msg: Any) -> None:
        initial = msg["args"][1:]
        if initial and not isinstance(initial[0], nn.Parameter) and msg["name"] not in pyro.get_param_store():
            raise UntrainedError(
                f"The guide is untrained: the parameter {msg['name']!r} is not in Pyro's parameter store. "
                "Train it first, and do not clear the store before explaining."
            )


def guide_draw(guide: Any, call: Callable[[], Any]) -> Latents:
    """Return one joint draw of every site of the guide. ``call`` runs it with the model's arguments."""
    with _Recorder() as recorder, poutine.mask(mask=False), _likelihood_hidden(unwrapped(guide)):
        call()
    return recorder.values


def guide_draws(guide: Any, call: Callable[[], Any], first: Latents, n_draws: int) -> Latents:
    """Return ``n_draws`` draws of the sites in ``first``, stacked."""
    size = sum(value.nbytes for value in first.values())
    device = next(iter(first.values())).device
    require_memory(2 * n_draws * size, device, f"Holding {n_draws:,} draws of the weights", "Lower n_draws.")
    inner = unwrapped(guide)
    if isinstance(inner, AutoNormal | AutoContinuous | AutoDelta):  # these broadcast, so one call serves
        nesting = max(len(site["fn"].batch_shape) for _, site in inner.prototype_trace.iter_stochastic_nodes())
        with pyro.plate("_rate_torch_draws", n_draws, dim=-1 - nesting):
            drawn = guide_draw(guide, call)
        return {name: drawn[name].reshape(n_draws, *value.shape) for name, value in first.items()}
    stacked = {name: value.new_empty(n_draws, *value.shape) for name, value in first.items()}
    for t in range(n_draws):
        drawn = guide_draw(guide, call)
        for name, values in stacked.items():
            values[t] = drawn[name]
    return stacked


class _Recorder(Messenger):
    def __init__(self) -> None:
        self.values: Latents = {}

    def _pyro_post_sample(self, msg: Any) -> None:
        if not site_is_subsample(msg) and not msg["infer"].get("_rate_torch_hidden"):
            self.values[msg["name"]] = msg["value"]


class _Hide(Messenger):
    """Marks as observed the sites for which the guide has no parameter."""

    def __init__(self, parameters: Collection[str]) -> None:
        self.parameters = parameters

    def _pyro_sample(self, msg: Any) -> None:
        if not site_is_subsample(msg) and not any(name.endswith(f".{msg['name']}") for name in self.parameters):
            msg["infer"]["_rate_torch_hidden"] = True
            if not msg["is_observed"]:
                msg["value"] = msg["fn"].sample()
                msg["is_observed"] = True


@contextmanager
def _likelihood_hidden(guide: Any) -> Iterator[None]:
    """A messenger guide runs the model itself, and without y would make parameters for the likelihood site."""
    if not isinstance(guide, AutoMessenger):
        yield
        return
    model = guide._model
    names = [name.removesuffix("_unconstrained") for name, _ in guide.named_parameters()]
    guide._model = (_Hide(names)(model[0]),)
    try:
        yield
    finally:
        guide._model = model
