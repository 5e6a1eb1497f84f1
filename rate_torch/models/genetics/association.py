"""One trait's test of every marker, and the threshold that a genome of such markers needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from rate_torch._base.progress import Progress
from rate_torch.engine.processes import Processes
from rate_torch.linalg.tolerances import TINY
from rate_torch.models.genetics.genome import Genome
from rate_torch.models.genetics.null import NullModel, Tests
from rate_torch.models.linear.scan import log10_p_values

#: The fewest null traits behind the threshold, which put a level of 5% within 1% of that, and the most.
_FEWEST_TRAITS, _MOST_TRAITS = 500, 4000

#: Between those numbers, null traits × samples × markers stays below this.
_NULL_WORK = 2**34

#: So few traits say little about a lower level than this. Its threshold is scaled down instead.
_LOWEST_LEVEL = 0.05


@dataclass(frozen=True)
class Association:
    """A trait, scanned.

    Attributes:
        covariates: A basis of the intercept and the covariates.
        families: Further shared environments, for the guarded model.
        y: The trait, with NaN for a gap.
        tests: Those of all markers.
        threshold: The p-value that the best of the tested markers passes, with probability ``level``, if none matters.
    """

    null: NullModel
    covariates: Tensor
    families: Sequence[Tensor]
    y: Tensor
    tests: Tests
    level: float
    threshold: float
    processes: Processes

    @property
    def genome(self) -> Genome:
        return self.null.relatedness.genome

    @cached_property
    def guarded(self) -> NullModel:
        """The model that loci and pairs must pass. Kinship alone takes up only a part of what families share."""
        relatedness = self.null.relatedness.guarded(self.families)
        if relatedness.n_components == self.null.relatedness.n_components:
            return self.null
        return NullModel.of(relatedness, self.covariates, self.y, logistic=self.null.odds is not None)

    def given(self, markers: Tensor, y: Tensor | None = None) -> NullModel:
        """Fit the guarded model anew, with some markers as fixed effects. ``y`` is the trait on another scale."""
        null = self.guarded
        if y is None and not len(markers):
            return null
        covariates = torch.cat([self.covariates, self.genome.doses(markers).double()], 1)
        logistic = y is None and null.odds is not None
        trait = self.y if y is None else y
        return NullModel.of(null.relatedness, covariates, trait, logistic=logistic, start=null.variances)

    @cached_property
    def tested(self) -> Tensor:
        return (self.tests.se > 0).nonzero()[:, 0].cpu()


def scan_markers(
    null: NullModel, chosen: Tensor, level: float, seed: int, processes: Processes, progress: Progress
) -> tuple[Tests, float]:
    """Test the markers that a mask has chosen, each without its chromosome in the kinship. Return the threshold too."""
    genome = null.relatedness.genome
    whole = null.whitened()
    null_traits = _null_traits(null, whole.y, seed)
    parts = {number: part[chosen[part]] for number, part in enumerate(genome.parts) if chosen[part].any()}

    def scan(number: int) -> tuple[Tensor, Tensor]:
        model = whole.without(genome.left_out(number))
        best = null_traits.new_zeros(len(null_traits))
        results = []
        for block in genome.blocks(parts[number]):
            doses = genome.doses(block)
            whitened = model.columns(doses)
            results.append(torch.stack(model.test(doses, whitened), 1))
            norms = torch.linalg.vector_norm(whitened, dim=0)
            best = best.maximum((null_traits @ whitened).div_(norms).nan_to_num_(0).abs_().amax(1))
        progress((list(parts).index(number) + 1) / len(parts))
        return torch.cat(results), best

    results, correlations = zip(*processes.dealt(scan, list(parts), genome.X.device), strict=True)
    table = results[0].new_zeros(len(chosen), 3)
    table[torch.cat(list(parts.values()))] = torch.cat(results)
    measured = max(level, _LOWEST_LEVEL)
    r = torch.stack(correlations).amax(0).double().quantile(1 - measured)
    threshold = 10 ** float(log10_p_values((1 - r[None] ** 2).clamp(min=TINY), null_traits.shape[1] - 1))
    return Tests(*table.T.contiguous()), min(threshold, measured) * level / measured


def _null_traits(null: NullModel, residuals: Tensor, seed: int) -> Tensor:
    """Return rows of norm 1 that are drawn from the whitened residuals, and so keep their skew and their outliers.

    The tests of cases are already corrected for those, and get normal draws.
    """
    n, p = null.relatedness.genome.X.shape
    shape = min(max(_NULL_WORK // (n * max(p, 1000)), _FEWEST_TRAITS), _MOST_TRAITS), len(residuals)
    generator = torch.Generator().manual_seed(seed)
    if null.odds is None:
        pool = residuals[: len(null.known)][null.known]
        draws = pool[torch.randint(len(pool), shape, generator=generator, dtype=torch.int32)]
    else:
        draws = torch.randn(shape, generator=generator, dtype=torch.float32).to(residuals)
    return functional.normalize(draws)
