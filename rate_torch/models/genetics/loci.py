"""From the markers that pass the threshold to independent signals, each with a credible set.

Without its chromosome in the kinship, a marker also picks up the small effects all along that chromosome. So each peak
is tested again in the guarded model, with only its own region left out, and given the stronger loci. SuSiE works on
that model, whitened.

Among relatives even one region's small effects add up to a peak. There the search is repeated with the region in the
kinship, at the variances that remain beside the first search's loci. A single cross cannot afford that: its regions are
so few that the background would explain any locus.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rate_torch.linalg.design import unit_columns
from rate_torch.models.genetics.association import Association
from rate_torch.models.genetics.departures import Departures
from rate_torch.models.genetics.genome import Genome, dominance
from rate_torch.models.genetics.null import Whitened
from rate_torch.models.linear.susie import SingleEffect, single_effects

_CREDIBLE, _MOST_EFFECTS = 0.95, 10

#: A locus reaches to the last marker that has this r² with its lead.
_IN_LOCUS = 0.5

#: The scan for dominance has this share of the additive scan's level.
_DOMINANCE_LEVEL = 0.2


@dataclass(frozen=True)
class Locus:
    """One signal.

    Attributes:
        markers: Its credible set, likeliest first.
        score: −log₁₀ p of the lead, given the other loci and the polygenic background.
        region: The markers around it, in the order of the map.
        r2: Theirs with the lead.
        is_additive: False if only its dominance passed.
    """

    markers: Tensor
    score: float
    region: Tensor
    r2: Tensor
    is_additive: bool

    @classmethod
    def of(cls, genome: Genome, region: Tensor, effect: SingleEffect, score: float, *, is_additive: bool) -> "Locus":
        markers = region[effect.credible_set(_CREDIBLE).cpu()]
        return cls(markers, score, region, genome.r2(int(markers[0]), region), is_additive)

    @property
    def lead(self) -> int:
        return int(self.markers[0])

    @property
    def interval(self) -> Tensor:
        """The markers that it spans. The cause may be untyped, so they include the next linked one on each side."""
        inside = ((self.r2 >= _IN_LOCUS) | torch.isin(self.region, self.markers)).nonzero()[:, 0]
        return self.region[max(int(inside[0]) - 1, 0) : int(inside[-1]) + 2]


def leads_of(loci: list[Locus]) -> Tensor:
    return torch.tensor([locus.lead for locus in loci], dtype=torch.long)


def merged(loci: list[Locus]) -> list[Locus]:
    """Join the signals whose leads are close copies. An untyped cause between two markers shows in both."""
    kept: list[Locus] = []
    for locus in loci:
        for i, earlier in enumerate(kept):
            if locus.lead in earlier.region[earlier.r2 >= _IN_LOCUS]:
                added = locus.markers[~torch.isin(locus.markers, earlier.markers)]
                kept[i] = replace(earlier, markers=torch.cat([earlier.markers, added]))
                break
        else:
            kept.append(locus)
    return kept


def additive_loci(association: Association) -> list[Locus]:
    loci = _search(association, association.guarded.whitened().without)
    if not loci or not association.genome.has_relatives:
        return loci
    model = replace(association.guarded, variances=association.given(leads_of(loci)).variances).whitened()
    return _search(association, lambda _: model)


def _search(association: Association, model_of: Callable[[Tensor], Whitened]) -> list[Locus]:
    """Go through the regions of the peaks, from the highest down."""
    genome = association.genome
    needed = -math.log10(association.threshold)
    scores = association.tests.scores.cpu()
    peaks = (scores > needed).nonzero()[:, 0]
    peaks = peaks[scores[peaks].argsort(descending=True, stable=True)]
    loci: list[Locus] = []
    while len(peaks):
        region = genome.region(int(peaks[0]))
        peaks = peaks[~torch.isin(peaks, region)]
        model = model_of(region).given(genome.doses(leads_of(loci)))
        region = region[torch.isin(region, association.tested)]
        signals = _signals(model, genome.doses(region), needed)
        loci += [Locus.of(genome, region, effect, score, is_additive=True) for effect, score in signals]
    return loci


def _signals(model: Whitened, doses: Tensor, needed: float) -> list[tuple[SingleEffect, float]]:
    """Return the effects whose leads pass when each is tested given the others, with their scores."""
    whitened = model.columns(doses)
    best = float(model.test(doses, whitened).scores.max())
    if best <= needed:
        return []
    columns = unit_columns(whitened.double())[0]
    effects = single_effects(columns, model.y.double(), model.degrees, _MOST_EFFECTS)
    while effects:
        leads = doses[:, [int(effect.alpha.argmax()) for effect in effects]]
        others = (model.given(torch.cat([leads[:, :i], leads[:, i + 1 :]], 1)) for i in range(len(effects)))
        scores = [float(own.test(leads[:, i, None]).scores) for i, own in enumerate(others)]
        if min(scores) > needed:
            return sorted(zip(effects, scores, strict=True), key=lambda signal: -signal[1])
        del effects[max(range(len(effects)), key=lambda i: (-scores[i], i))]
    return [(effect, best) for effect in single_effects(columns, model.y.double(), model.degrees, 1)]


def dominant_loci(association: Association, departures: Departures, additive: list[Locus]) -> list[Locus]:
    """Return the loci, away from the additive ones, at which heterozygotes depart from the homozygotes' mean."""
    genome = association.genome
    markers = association.tested
    markers = markers[~torch.isin(markers, torch.cat([markers[:0], *(locus.region for locus in additive)]))]
    if not len(markers):
        return []
    residual = departures.residual

    def screen(block: Tensor) -> Tensor:
        parts = dominance(genome.doses(block)).mul_(residual[:, None])
        return (parts.sum(0) / torch.linalg.vector_norm(parts, dim=0)).abs().nan_to_num(0).cpu()

    z = torch.cat(association.processes.dealt(screen, list(genome.blocks(markers)), markers.device)).double()
    needed = torch.full_like(z, -math.log10(_DOMINANCE_LEVEL * association.threshold))
    model = departures.own
    loci = []
    for marker, test in departures.independent(markers, z, needed, genome.codes, lambda _: True):
        region = genome.region(int(marker))
        region = region[torch.isin(region, markers)]
        columns = unit_columns(model.columns(genome.codes(region)[1].T).double())[0]
        for effect in single_effects(columns, model.y.double(), model.degrees, 1):
            loci.append(Locus.of(genome, region, effect, float(test.scores), is_additive=False))
        model = model.given(genome.codes(marker[None])[:, 0].T)
    return loci
