"""The mixed-model scan, as users call it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from rate_torch._base.arrays import Array, as_tensor
from rate_torch._base.checks import require_count, require_error_rate
from rate_torch._base.progress import Progress, part_of, progress_bar
from rate_torch.engine.processes import Processes
from rate_torch.linalg.source import Matrix
from rate_torch.models.genetics.association import Association, scan_markers
from rate_torch.models.genetics.genome import Genome
from rate_torch.models.genetics.null import NullModel
from rate_torch.models.genetics.relatedness import relatedness_of
from rate_torch.models.genetics.signals import Signals
from rate_torch.models.genetics.traits import covariate_basis, family_levels, shared_levels, trait_columns


class MixedScan:
    """Tests each marker in a mixed model whose kinship leaves out that marker's chromosome.

    The variances are estimated once, by REML, and their common scale anew for each marker. A trait with two values is
    one of cases and controls: its effects are log odds of the larger value. With several traits, each attribute has a
    first axis of traits. It holds three n × n matrices, or X itself if that is much smaller, in the precision of X.

    Args:
        level: The chance that any marker passes ``threshold`` if none matters and the model holds. Among
            relatives, :meth:`loci` keeps that level where the markers alone do not. The same level is used for pairs.
        dominance: Whether :meth:`loci` and :meth:`pairs` also test heterozygosity. Inbred lines whose gaps were filled
            in need False.
        seed: Seeds the null traits behind the threshold.
        progress: Whether to show a bar during long work, or a function that hears what share is done.
        distributed: Under torch.distributed, share the markers among the processes. All must make the same calls.

    Attributes:
        scores: −log₁₀ p of each marker. One that does not vary gets 0.
        effect_size: The effect of one more copy of the allele.
        se: Its standard error.
        p_value: Of the two-sided test.
        threshold: The genome-wide threshold on the p-values, from null traits at these markers.
        significant: Whether each p-value is below it.
        heritability: The kinship's share of the variance that the covariates leave.
        heritability_se: Its standard error.
        signals: For each trait, what lies behind :meth:`loci` and :meth:`pairs`.

    >>> from rate_torch.data import simulate_genotypes
    >>> X = simulate_genotypes(400, 60)
    >>> scan = MixedScan().fit(X, X[:, 7] + torch.randn(400), chromosomes=[1] * 30 + [2] * 30)
    >>> scan.loci()["lead"][0]
    'x7'
    """

    def __init__(
        self,
        level: float = 0.05,
        *,
        dominance: bool = True,
        seed: int = 0,
        progress: bool | Progress = True,
        distributed: bool = True,
    ) -> None:
        require_error_rate(level)
        self.level = level
        self.dominance = dominance
        self.seed = seed
        self.progress = progress
        self.distributed = distributed
        self.signals: list[Signals] = []

    def fit(
        self,
        X: Array | Matrix,
        y: Array,
        covariates: Array | None = None,
        *,
        chromosomes: Array | None = None,
        positions: Array | None = None,
        shared: Array | Mapping[str, Any] | None = None,
        families: Array | None = None,
        names: Sequence[str] | None = None,
        tested: Array | None = None,
    ) -> Self:
        """Test the markers.

        Args:
            X: Allele counts or doses with no gaps, shape (n, p).
            y: The trait, shape (n,), or several, shape (n, traits). A trait leaves out the rows where it is NaN.
            covariates: Fixed effects, shape (n, k). Text is one-hot encoded.
            chromosomes: A label for each marker. With fewer than two, ten stretches of the columns take their place.
            positions: Each marker's place on its chromosome. By default the columns are in the order of the map.
            shared: A label for each row, such as its cage, whose levels get random effects. Or a table of several.
            families: A label for each row, which only :meth:`loci` and :meth:`pairs` take as a shared environment.
            names: A name for each marker. By default a DataFrame's own, or x0, x1, …
            tested: A mask of the markers to test. The kinship still comes from all.
        """
        genome = Genome.of(X, chromosomes, positions, names)
        n, p = genome.X.shape
        device = genome.X.device
        chosen = torch.ones(p, dtype=torch.bool) if tested is None else as_tensor(tested, "tested").bool().cpu()
        if chosen.shape != (p,) or not chosen.any():
            raise ValueError(f"tested must be a mask of the {p:,} markers, and mark at least one.")
        basis = covariate_basis(covariates, n, device)
        traits = trait_columns(y, basis)
        levels = list(shared_levels(shared, n, device).values())
        kin = family_levels(families, n, device)
        processes = Processes.met() if self.distributed else Processes()
        self.signals = []
        with progress_bar("Testing markers", self.progress) as progress:
            relatedness = relatedness_of(genome, levels, processes)
            for i, (trait, has_cases) in enumerate(traits):
                null = NullModel.of(relatedness, basis, trait, logistic=has_cases)
                own = part_of(progress, i / len(traits), (i + 1) / len(traits))
                tests, threshold = scan_markers(null, chosen, self.level, self.seed, processes, own)
                association = Association(null, basis, kin, trait, tests, self.level, threshold, processes)
                self.signals.append(Signals(association, self.dominance))
        self._collect([signals.association for signals in self.signals])
        return self

    def loci(self, trait: int = 0) -> pd.DataFrame:
        """Return a row for each independent signal of a trait, strongest first.

        ``markers`` is its 95% credible set, and ``start`` and ``end`` its interval. ``p_value``, ``effect`` and ``se``
        are the scan's at the ``lead``. ``conditional_p_value`` is given the other loci and the rest of the chromosome.
        """
        return self._signals(trait).loci_table()

    def pairs(self, trait: int = 0, *, most: int | None = None) -> pd.DataFrame:
        """Return the pairs of unlinked markers that interact, each tested given the loci and the pairs above it.

        If there are more than ``most`` markers, it searches those with the strongest effects of their own. The default
        takes about ten seconds. ``attrs["searched"]`` says in words what was searched.
        """
        require_count("most", most, 2)
        signals = self._signals(trait)
        with progress_bar("Testing pairs", self.progress) as progress:
            return signals.pairs_table(signals.pairs(most, progress))

    def _signals(self, trait: int) -> Signals:
        if not 0 <= trait < len(self.signals):
            raise ValueError(f"There is no trait {trait}: this scan has {len(self.signals)}. Call fit(X, y) first.")
        return self.signals[trait]

    def _collect(self, traits: list[Association]) -> None:
        def stacked(values: Iterable[Any]) -> Any:
            """Return one trait's value as it is, and several along a first axis."""
            first, *others = values
            if not others:
                return first
            return (
                torch.stack([first, *others])
                if isinstance(first, Tensor)
                else torch.tensor([first, *others], dtype=torch.float64)
            )

        self.scores, self.effect_size, self.se = map(stacked, zip(*(trait.tests for trait in traits), strict=True))
        self.p_value = 10**-self.scores
        self.threshold = stacked(trait.threshold for trait in traits)
        self.significant = stacked(10**-trait.tests.scores < trait.threshold for trait in traits)
        self.heritability = stacked(float(trait.null.shares()[0][0]) for trait in traits)
        self.heritability_se = stacked(float(trait.null.shares()[1][0]) for trait in traits)


def heritability(
    X: Array | Matrix, y: Array, covariates: Array | None = None, *, shared: Array | Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """Estimate by REML the share of a trait's variance that the kinship explains, and that of any shared environment.

    The arguments are those of :meth:`MixedScan.fit`. The shares are of the variance that the covariates leave, and for
    cases and controls on the observed scale.

    Returns:
        The columns ``component``, ``share`` and ``se``, with the heritability first.

    >>> X = torch.randn(300, 50)
    >>> bool(heritability(X, X.sum(1) + torch.randn(300))["share"][0] > 0.9)
    True
    """
    genome = Genome.of(X)
    n, device = len(genome.X), genome.X.device
    basis = covariate_basis(covariates, n, device)
    traits = trait_columns(y, basis)
    if len(traits) > 1:
        raise ValueError(f"y holds {len(traits)} traits. Pass one, or use MixedScan.")
    levels = shared_levels(shared, n, device)
    relatedness = relatedness_of(genome, list(levels.values()), Processes())
    shares, errors = NullModel.of(relatedness, basis, traits[0][0], logistic=traits[0][1]).shares()
    return pd.DataFrame(
        {"component": ["heritability", *levels], "share": shares[:-1].numpy(), "se": errors[:-1].numpy()}
    )
