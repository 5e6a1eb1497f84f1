"""What a trait's scan leads to: its loci and its pairs, found on request, and their tables."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from rate_torch._base.progress import Progress
from rate_torch.models.genetics.association import Association
from rate_torch.models.genetics.departures import Departures
from rate_torch.models.genetics.genome import dominance
from rate_torch.models.genetics.loci import Locus, additive_loci, dominant_loci, leads_of, merged
from rate_torch.models.genetics.pairs import PairSearch, search_pairs

LOCUS_COLUMNS = (
    *("chromosome", "lead", "start", "end", "p_value", "markers", "position", "effect", "se"),
    *("conditional_p_value", "test", "dominance", "dominance_se", "dominance_p_value"),
)
PAIR_COLUMNS = (
    *("first", "second", "p_value", "kind", "effect", "se"),
    *("first_chromosome", "first_position", "second_chromosome", "second_position"),
)


@dataclass
class Signals:
    association: Association
    with_dominance: bool

    @cached_property
    def loci(self) -> list[Locus]:
        """The additive loci, and then those that only dominance shows."""
        return merged(self._additive) + self._dominant

    def pairs(self, most: int | None, progress: Progress) -> PairSearch:
        departures = self._given_dominance(self._additive + self._dominant) if self.with_dominance else self._departures
        return search_pairs(self.association, departures, most, self.with_dominance, progress)

    def loci_table(self) -> pd.DataFrame:
        places = self.association.genome.places
        rows = []
        for locus in self.loci:
            score, effect, se = (float(values[locus.lead]) for values in self.association.tests)
            span = places["position"].iloc[locus.interval.numpy()]
            rows.append(
                {
                    **{name: places[name].iloc[locus.lead] for name in ("chromosome", "position")},
                    "lead": places.index[locus.lead],
                    "start": span.min(),
                    "end": span.max(),
                    "p_value": 10 ** -(score if locus.is_additive else locus.score),
                    "markers": tuple(places.index[locus.markers.numpy()]),
                    "effect": effect,
                    "se": se,
                    "conditional_p_value": 10**-locus.score,
                    "test": "additive" if locus.is_additive else "dominance",
                    **self._dominance_at(locus),
                }
            )
        return pd.DataFrame(rows, columns=list(LOCUS_COLUMNS))

    def pairs_table(self, search: PairSearch) -> pd.DataFrame:
        places = self.association.genome.places
        rows = []
        for pair in search.pairs:
            ends = places.iloc[list(pair.markers)]
            kind = " × ".join("dominance" if is_dominant else "additive" for is_dominant in pair.dominant)
            score, effect, se = map(float, pair.test)
            rows.append([*ends.index, 10**-score, kind, effect, se, *ends.to_numpy().ravel()])
        table = pd.DataFrame(rows, columns=list(PAIR_COLUMNS))
        table.attrs["searched"] = _searched(search, len(self.association.tested))
        return table

    @cached_property
    def _additive(self) -> list[Locus]:
        return additive_loci(self.association)

    @cached_property
    def _dominant(self) -> list[Locus]:
        if not self.with_dominance:
            return []
        return dominant_loci(self.association, self._given_dominance(self._additive), self._additive)

    @cached_property
    def _departures(self) -> Departures:
        return Departures.of(self.association, leads_of(self._additive))

    def _given_dominance(self, loci: list[Locus]) -> Departures:
        return self._departures.given(dominance(self.association.genome.doses(leads_of(loci))))

    def _dominance_at(self, locus: Locus) -> dict[str, float]:
        if not self.with_dominance:
            return {}
        score, effect, se = map(float, self._departures.test(self.association.genome.codes(locus.markers[:1])))
        return {"dominance": effect, "dominance_se": se, "dominance_p_value": 10**-score} if se else {}


def _searched(search: PairSearch, n_markers: int) -> str:
    among = f"all pairs of the {n_markers:,} markers"
    if search.n_markers < n_markers:
        among = (
            f"a subset: all pairs of the {search.n_markers:,} markers with the strongest effects of their own, of "
            f"{n_markers:,} in all,"
        )
    kinds = "additive and dominance interactions" if search.with_dominance else "additive × additive interactions"
    return f"Searched {among} for {kinds}, at a threshold of {search.threshold:.2g}. Linked markers are not paired."
