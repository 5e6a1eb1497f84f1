"""How the network sees its inputs: each as a straight line, and as a basis for curves."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rate_torch._base.arrays import for_float64
from rate_torch.core.sample import evenly
from rate_torch.linalg.summary import usual_range
from rate_torch.linalg.tolerances import precision

#: A value this many ranges beyond the others is an outlier. Any value is cut off half a range beyond the usual ones.
_WILD, _MARGIN = 3.0, 0.5

_BUMPS = 9

#: Gives the first principal code a variance of about 1.
_CURVE_GAIN = 3.0

#: The values of codes from which their principal axes are taken.
_MEASURED_CELLS = 2**23


@dataclass(frozen=True)
class Codes:
    """n rows of p inputs. A curve is a combination of the k functions ``rotation @ basis − offset``.

    Attributes:
        line: The standardised inputs, shape (p, n).
        basis: Shape (p, k, n).
        rotation: Shape (p, k, k), or None for no rotation and no offset.
        offset: Shape (p, k, 1).
    """

    line: Tensor
    basis: Tensor
    rotation: Tensor | None = None
    offset: Tensor | None = None

    def rotated(self) -> "Codes":
        if self.rotation is None or self.offset is None:
            return self
        return Codes(self.line, torch.baddbmm(-self.offset, self.rotation, self.basis))

    def combined(self, weights: Tensor, result: str) -> Tensor:
        """Return the curves with weights (…, p, k, c): apart if ``result`` is "pc", or summed if it is "c"."""
        if self.rotation is None or self.offset is None:
            return torch.einsum(f"...pkc,pkn->...{result}n", weights, self.basis)
        # Rotating the weights costs far less than rotating the rows.
        folded = torch.einsum("...pkc,pkb->...pbc", weights, self.rotation)
        shift = torch.einsum(f"...pkc,pkn->...{result}n", weights, self.offset)
        return torch.einsum(f"...pkc,pkn->...{result}n", folded, self.basis) - shift


class QuantileBins(nn.Module):
    """Piecewise linear codes on each input's quantiles (Gorishniy, Rubachev and Babenko 2022).

    A code rises from 0 to 1 across its bin, so curves follow sharp and skewed effects and stay level beyond the data.
    The codes are rotated to their principal axes. That leaves an isotropic prior as it is, and makes the weights'
    posterior nearly independent, as a mean-field one must be.
    """

    shift: Tensor
    scale: Tensor
    bounds: Tensor
    slopes: Tensor
    intercepts: Tensor
    rotation: Tensor
    offset: Tensor

    def __init__(self, n_inputs: int, n_codes: int) -> None:
        super().__init__()
        self.n_codes = n_codes
        self.register_buffer("shift", torch.zeros(n_inputs, 1))
        self.register_buffer("scale", torch.ones(n_inputs, 1))
        self.register_buffer("bounds", torch.zeros(2, n_inputs, 1))
        for name in ("slopes", "intercepts", "offset"):
            self.register_buffer(name, torch.zeros(n_inputs, n_codes, 1))
        self.register_buffer("rotation", torch.zeros(n_inputs, n_codes, n_codes))

    def fit(self, X: Tensor) -> None:
        """Measure some training rows."""
        X = for_float64(X).double()
        low, high = usual_range(X, _WILD)
        X = X.clamp(low, high)
        sd, mean = torch.std_mean(X, 0, correction=0)
        scale = torch.where(sd > precision(self.shift.dtype) * mean.abs(), 1 / sd, 0)
        self.shift.copy_(mean[:, None].to(self.shift.dtype))
        self.scale.copy_(scale[:, None].to(self.scale.dtype))
        margin = _MARGIN * (high - low)
        bounds = (torch.stack([low - margin, high + margin]) - mean) * scale
        self.bounds.copy_(bounds[:, :, None].to(self.bounds.dtype))
        knots = _knots(((X - mean) * scale).T, self.n_codes)
        widths = knots.diff()
        slopes = torch.where(widths > 0, 1 / widths, 0) * ((widths > 0).sum(1, keepdim=True) > 1)  # one bin is the line
        self.slopes.copy_(slopes[:, :, None].to(self.slopes.dtype))
        self.intercepts.copy_((-slopes * knots[:, :-1])[:, :, None].to(self.slopes.dtype))

        sample = X[evenly(len(X), max(_MEASURED_CELLS // self.slopes.numel(), 256))]
        basis = for_float64(self(sample.to(self.shift.dtype).to(self.shift.device)).basis).double()
        means = basis.mean(2, keepdim=True)
        _, axes = torch.linalg.eigh((basis - means) @ (basis - means).mT)
        rotation = axes.mT / self.n_codes**0.5 * _CURVE_GAIN
        self.rotation.copy_(rotation.to(self.rotation.dtype))
        self.offset.copy_((rotation @ means).to(self.offset.dtype))

    def keep(self, inputs: Tensor) -> None:
        """Drop all but the marked inputs."""
        for name, values in list(self.named_buffers()):
            setattr(self, name, values[:, inputs] if name == "bounds" else values[inputs])

    def forward(self, x: Tensor) -> Codes:
        line = ((x.T - self.shift) * self.scale).to(self.scale.dtype).contiguous().clamp(*self.bounds)
        basis = nn.functional.hardtanh_(torch.addcmul(self.intercepts, self.slopes, line[:, None]), 0, 1)
        return Codes(line, basis, self.rotation, self.offset)


def _knots(values: Tensor, n_bins: int) -> Tensor:
    """Return quantiles of each row of ``values``, or all its distinct values if they are few enough."""
    ordered = values.sort().values
    quantiles = ordered[:, torch.linspace(0, values.shape[1] - 1, n_bins + 1).round().long()]
    number = nn.functional.pad(ordered.diff() > 0, (1, 0)).cumsum(1)
    wanted = torch.arange(n_bins + 1, device=values.device).minimum(number[:, -1:])
    return torch.where(number[:, -1:] <= n_bins, ordered.gather(1, torch.searchsorted(number, wanted)), quantiles)


class Bumps(nn.Module):
    """The codes of networks in checkpoints of format 1: Gaussian bumps between −2 and 2 standard deviations."""

    n_codes = _BUMPS

    def forward(self, standardised: Tensor) -> Codes:
        line = standardised.T
        distances = line[:, None] - torch.linspace(-2, 2, _BUMPS, dtype=line.dtype, device=line.device)[:, None]
        # The clamp keeps denormal numbers, which are slow, out of the products.
        return Codes(line, (-3 * distances.square()).clamp(min=-15).exp())
