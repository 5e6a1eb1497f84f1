"""The page for an association study."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from rate_torch.questions.importance.result import RateResult
from rate_torch.reports.importance import settings_of
from rate_torch.reports.page import Gallery, records, render
from rate_torch.views.genetics import LOG_P, SMALL_SIZE, inflation, plot_genotypes, plot_qq, plot_region
from rate_torch.views.manhattan import MANHATTAN_SIZE, plot_manhattan
from rate_torch.views.narrative import Narrative

#: The most loci and pairs to draw, and features to list.
_DRAWN, _ROWS = 30, 50


@dataclass(frozen=True)
class AssociationStudy:
    """What the mixed model found.

    Attributes:
        markers: For each tested one, its place, its alleles, ``frequency``, ``score``, ``effect`` and ``se``.
        regions: For each locus, the markers around it, with ``r2``, ``in_set`` and ``in_interval``.
        genotypes: For each pair, the samples' two doses and their trait.
        searched: Which pairs were searched, in words.
        unit: That of the positions.
    """

    markers: pd.DataFrame
    threshold: float
    loci: pd.DataFrame
    regions: Sequence[pd.DataFrame]
    pairs: pd.DataFrame
    genotypes: Sequence[pd.DataFrame]
    searched: str
    unit: str
    n_samples: int


def write_report(
    study: AssociationStudy, result: RateResult, ranking: pd.DataFrame, run: Narrative, path: Path, folder: Path
) -> None:
    """``ranking`` has each feature's ``rate``, and its place if that is known, best first."""
    gallery = Gallery()
    line = -math.log10(study.threshold)
    markers = study.markers.reset_index()
    scores = functools.partial(plot_manhattan, _placed(markers), line, column="score", label=LOG_P)
    rates = functools.partial(plot_manhattan, _placed(ranking), result.drawn_threshold)
    loci = records(study.loci)
    regions = [
        gallery.add(
            f"locus_{i}",
            functools.partial(plot_region, region, line, study.unit),
            SMALL_SIZE,
            f"{i}. {locus['lead']}" + (f", chromosome {locus['chromosome']}" if locus["chromosome"] else ""),
        )
        for i, (locus, region) in enumerate(zip(loci[:_DRAWN], study.regions, strict=False), 1)
    ]
    genotypes = [
        gallery.add(f"pair_{i}", functools.partial(plot_genotypes, own), SMALL_SIZE, f"{first} × {second}")
        for i, (first, second, own) in enumerate(
            zip(study.pairs["first"], study.pairs["second"], study.genotypes[:_DRAWN], strict=False), 1
        )
    ]
    top = _placed(ranking.head(_ROWS), None).join(study.markers[["score", "effect", "se"]], on="feature")
    page = render(
        "genetics.html",
        run,
        settings_of(result),
        study=study,
        result=result,
        has_groups=result.membership.shape[1] > len(result.names),
        loci=loci,
        pairs=records(study.pairs),
        rows=records(top.assign(p_value=10 ** -top["score"])),
        p_values=gallery.add("manhattan_p", scores, MANHATTAN_SIZE, "The p-value of every marker along the genome"),
        rate=gallery.add("manhattan", rates, MANHATTAN_SIZE, "RATE of every marker along the genome"),
        qq=gallery.add("qq", functools.partial(plot_qq, markers["score"]), SMALL_SIZE, "A QQ plot of the p-values"),
        inflation=inflation(markers["score"]),
        regions=regions,
        genotypes=genotypes,
    )
    gallery.write(page, path, folder)


def _placed(table: pd.DataFrame, unknown: str | None = "unknown") -> pd.DataFrame:
    table = table.reindex(columns=table.columns.union(["chromosome", "position"]))
    chromosome = table["chromosome"].astype(object)
    return table.assign(
        chromosome=chromosome.where(chromosome.notna(), unknown), position=table["position"].astype(float)
    )
