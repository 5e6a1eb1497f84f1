"""The association study that ``fit`` makes of genotypes."""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from rate_torch._base.progress import Progress
from rate_torch.cli.workflow.problem import Problem
from rate_torch.io.genotypes.markers import Markers
from rate_torch.io.study import Study
from rate_torch.models.genetics.genome import Genome
from rate_torch.models.genetics.loci import Locus
from rate_torch.models.genetics.scan import MixedScan
from rate_torch.questions.importance.result import RateResult
from rate_torch.reports.genetics import AssociationStudy

#: A locus is drawn with so many more markers on each side of its region.
_MARGIN = 25


def scan_markers(problem: Problem, progress: Progress) -> MixedScan:
    """Test the chosen markers, with the kinship from all that passed quality control."""
    study = problem.study
    markers = _markers(study)
    table = markers.table
    return MixedScan(dominance=markers.genotypes.has_dominance, seed=problem.seed, progress=progress).fit(
        replace(study, X=replace(markers, device=problem.y.device)).held(if_tall=False).X,
        problem.y,
        problem.covariates,
        chromosomes=table["chromosome"],
        positions=table["position"],
        shared=_shared(study) or None,
        families=study.families,
        names=table.index.tolist(),
        tested=table.index.isin(study.names),
    )


def association_study(scan: MixedScan, study: Study, pair_markers: int | None, progress: Progress) -> AssociationStudy:
    """Find the loci and the pairs, and keep what their files and figures need."""
    signals = scan.signals[0]
    genome = signals.association.genome
    source = _markers(study)
    tests = {"score": scan.scores, "effect": scan.effect_size, "se": scan.se}
    markers = source.table.assign(**{name: values.cpu().numpy() for name, values in tests.items()})
    loci = scan.loci().join(markers["effect_allele"], on="lead")
    pairs = signals.pairs_table(signals.pairs(pair_markers, progress))
    trait = pd.Series(study.y.numpy(), name=f"Share of {study.classes[1]}" if study.classes else study.target)
    ends = (markers.index.get_indexer(pd.Index(names)) for names in pairs[["first", "second"]].to_numpy())
    return AssociationStudy(
        markers[markers["se"] > 0],
        scan.threshold,
        loci,
        [_around(locus, genome, markers) for locus in signals.loci],
        pairs,
        [pd.concat([_doses(source, markers, own), trait], axis=1) for own in ends],
        pairs.attrs["searched"],
        source.genotypes.unit,
        len(trait),
    )


def with_rate(found: AssociationStudy, result: RateResult) -> AssociationStudy:
    """Add each locus's share of RATE. A marker in several intervals counts for the lead that it follows best."""
    owner, column = result.membership
    shares = (result.rate / owner.bincount())[owner]
    by_marker = pd.Series(torch.zeros(len(result.columns)).double().index_add_(0, column, shares), result.columns)
    inside = [region["r2"][region["in_interval"] | region["in_set"]] for region in found.regions]
    nearest = pd.concat(inside, axis=1, ignore_index=True).idxmax(axis=1) if inside else pd.Series()
    rate = by_marker.groupby(nearest).sum().reindex(found.loci.index, fill_value=0.0)
    loci = found.loci.copy()
    loci.insert(list(loci.columns).index("markers"), "rate", rate)
    return replace(found, loci=loci)


def model_sentences(scan: MixedScan, study: Study) -> str:
    shares, errors = scan.signals[0].association.null.shares()
    scale = ", on the observed scale," if study.classes else ""
    parts = [f"The heritability{scale} is {shares[0]:.2f} ± {errors[0]:.2f} by REML"]
    parts += [f"{name} explains {shares[i]:.2f} ± {errors[i]:.2f}" for i, name in enumerate(_shared(study), 1)]
    unit = f"log odds of {study.classes[1]}" if study.classes else f"in the units of {study.target}"
    return f"{', and '.join(parts)}. Effects are {unit}, per copy of an allele."


def _markers(study: Study) -> Markers:
    assert study.markers is not None
    return study.markers


def _shared(study: Study) -> dict[str, list[object]]:
    shared: dict[str, pd.Series | Tensor] = {**study.shared}
    if study.subjects is not None and len(study.subjects.unique()) < len(study.subjects):
        shared["the subject"] = study.subjects
    return {name: labels.tolist() for name, labels in shared.items()}


def _around(locus: Locus, genome: Genome, markers: pd.DataFrame) -> pd.DataFrame:
    near = genome.widened(torch.cat([locus.region, locus.markers]), _MARGIN)
    marks = {"in_set": torch.isin(near, locus.markers), "in_interval": torch.isin(near, locus.interval)}
    columns = {"r2": genome.r2(locus.lead, near), **marks}
    table = markers.iloc[near.numpy()].assign(**{name: values.numpy() for name, values in columns.items()})
    return table[(table["se"] > 0) | table["in_set"]]


def _doses(source: Markers, markers: pd.DataFrame, pair: NDArray[Any]) -> pd.DataFrame:
    alleles = markers["effect_allele"].iloc[pair].fillna("the allele")
    names = [f"Copies of {allele} at {marker}" for marker, allele in alleles.items()]
    return pd.DataFrame(source.columns(torch.tensor(pair)).numpy(), columns=names)
