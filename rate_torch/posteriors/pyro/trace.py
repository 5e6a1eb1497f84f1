"""Running a Pyro model on given latents: how to call it, and where in it f is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_factor, site_is_subsample
from torch import Tensor

from rate_torch.inputs.layout import Layout, signature_of
from rate_torch.posteriors.pyro.latents import Latents
from rate_torch.posteriors.pyro.likelihood import bare

#: The name that Pyro gives to a model's return value.
RETURN = "_RETURN"


def caller(function: Any, layout: Layout) -> Callable[[Tensor, Tensor | None], Any]:
    """Return a callable of the rows and y for a model or guide that may take fewer arguments, or give y a default."""
    parameters = list(signature_of(function).parameters.values())
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    open_ended = any(p.kind == p.VAR_POSITIONAL for p in parameters)

    def call(rows: Tensor, y: Tensor | None) -> Any:
        if not positional and not open_ended:
            return function()
        args, kwargs = layout.arguments(function, rows)
        rest = [p for p in positional[len(args) :] if p.name not in kwargs]
        wants_y = y is not None and (open_ended or bool(rest))
        n_filled = max(sum(p.default is p.empty for p in rest), wants_y)
        if kwargs:
            return function(**kwargs, **{p.name: y for p in rest[:n_filled]})
        return function(*args, *[y] * n_filled)

    return call


class PlateSizes(Messenger):
    """Notes the size of each plate, and makes a subsampling plate take the first rows instead of random ones."""

    def __init__(self) -> None:
        self.sizes: set[tuple[int, int | None]] = set()

    def _pyro_sample(self, msg: Any) -> None:
        if site_is_subsample(msg) and msg["value"] is None:
            plate = msg["fn"]
            self.sizes.add((plate.size, plate.subsample_size))
            msg["value"] = torch.arange(min(plate.size, plate.subsample_size or plate.size), device=plate.device)


@dataclass(frozen=True)
class Site:
    """A site that is not a supplied latent."""

    distribution: Any
    value: Tensor
    deterministic: bool
    observed: bool
    plates: dict[str, int]


class _Reached(BaseException):
    """Ends a run of the model at the site that holds f. The model's own handlers must not catch it."""


class Replay(Messenger):
    """Gives the latent sites their values and records the others. The run stops at the site ``until``.

    Without ``until``, unsupplied sites are sampled. With it, they are known not to affect f, and get zeros.
    """

    def __init__(self, latents: Latents, until: str | None = None) -> None:
        self.latents, self.until = latents, until
        self.sites: dict[str, Site] = {}
        self.used: dict[str, dict[str, int]] = {}  # each latent's plates, with their sizes

    def run(self, model: Callable[[], Any]) -> Any:
        try:
            with self:
                return model()
        except _Reached:
            return None

    def _pyro_sample(self, msg: Any) -> None:
        name = msg["name"]
        distribution = msg["fn"]
        if site_is_subsample(msg) or (msg["is_observed"] and site_is_factor(msg)):
            return
        deterministic = bool(msg["infer"].get("_deterministic"))
        plates = {frame.name: frame.size for frame in msg["cond_indep_stack"] if frame.vectorized}
        if name in self.latents and not msg["is_observed"]:
            value = self.latents[name]
            shape = distribution.shape()
            msg["value"] = value.reshape(shape) if value.numel() == shape.numel() else value
            self.used[name] = plates
            return
        if msg["value"] is None and name != self.until:
            msg["value"] = distribution.sample() if self.until is None else _zeros(distribution)
        self.sites[name] = Site(distribution, msg["value"], deterministic, msg["is_observed"], plates)
        if name == self.until:
            raise _Reached


def _zeros(distribution: Any) -> Tensor:
    parameters = (value for value in vars(bare(distribution)).values() if isinstance(value, Tensor))
    parameter = next(parameters, torch.zeros(()))
    dtype = torch.long if isinstance(bare(distribution), torch.distributions.Categorical) else parameter.dtype
    return torch.zeros(distribution.shape(), dtype=dtype, device=parameter.device)


def choose_site(sites: dict[str, Site], wanted: str | None, n_rows: int) -> str:
    """Return the name of the site that holds f: the wanted one, else the only one with a value for each row."""
    if wanted is not None:
        if wanted not in (*sites, RETURN):
            raise ValueError(f"The model has no likelihood or deterministic site {wanted!r}. It has {list(sites)}.")
        return wanted
    random = [name for name, site in sites.items() if not site.deterministic]
    # obs_mask splits a site in two with one distribution.
    random = [name for name in random if f"{name.removesuffix('_unobserved')}_observed" not in sites]
    candidates = [name for name in random if n_rows in sites[name].distribution.shape()]
    if len(candidates) > 1:
        raise ValueError(
            f"The model has several sites that could be its likelihood: {candidates}. Choose one with site=."
        )
    return candidates[0] if candidates else RETURN
