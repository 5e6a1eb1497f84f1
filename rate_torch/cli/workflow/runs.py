"""The steps of ``fit``, for a table and for genotypes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from rate_torch.cli import ranks
from rate_torch.cli.folder import Folder
from rate_torch.cli.terminal import step
from rate_torch.cli.workflow import association, findings, story
from rate_torch.cli.workflow.accuracy import Accuracy, held_out_accuracy
from rate_torch.cli.workflow.choice import Choice, choose, kernel_suits
from rate_torch.cli.workflow.models import KINDS, KernelRidge, Networks
from rate_torch.cli.workflow.output import Findings, finish, finish_association
from rate_torch.cli.workflow.problem import Problem
from rate_torch.io.encoding import encode
from rate_torch.io.loading import load_study
from rate_torch.io.study import StudyRequest
from rate_torch.models.genetics.relatedness import require_room
from rate_torch.models.inputs import require_dense
from rate_torch.questions.importance.result import RateResult
from rate_torch.reports.genetics import AssociationStudy
from rate_torch.views.narrative import Narrative


@dataclass(frozen=True)
class _Ranked:
    problem: Problem
    networks: Networks
    choice: Choice
    accuracy: Accuracy
    result: RateResult


@dataclass(frozen=True)
class Run:
    """``repeat`` is what the report lists for repeating the run."""

    model: str | None
    method: str
    rank: int | None
    seed: int
    folder: Folder
    repeat: Mapping[str, Any]

    def problem(self, request: StudyRequest, device: torch.device) -> Problem:
        def admit(n_samples: int, n_markers: int) -> None:
            require_room(n_samples, n_markers, torch.float32, device)
            if self.model and issubclass(KINDS[self.model], KernelRidge):
                require_dense(n_samples, device, f"--model {self.model}")

        standardise = self.method == "paper"
        study = load_study(replace(request, admit=admit)).prepared(device, standardise=standardise)
        if standardise:
            units = "" if study.has_genotypes else ", so effects are per standard deviation"
            study.notes.append(f"Standardised the features, as the paper does{units}.")
        if not study.covariates:
            return Problem.of(study, None, self.seed)
        encoded = encode(study.covariates)
        study.notes += [f"Adjusted for {', '.join(study.covariates)}.", *(n for n in encoded.notes if "Imputed" in n)]
        return Problem.of(study, encoded.X.double().to(device), self.seed)

    def of_table(self, problem: Problem, fdr: float) -> None:
        ranked = self._ranked(problem)
        with step("Testing features") as progress:
            discoveries = findings.discoveries_by_fold(ranked.networks, fdr, progress)
        warning = story.warning(ranked.accuracy, discoveries)
        found = Findings(ranked.result, discoveries, pairs=findings.no_pairs(ranked.result))
        top_k = None
        if not warning:
            with step("Tracing effects"):
                found = findings.with_effects(ranked.choice.fits, ranked.result, discoveries)
                top_k = story.top_k_table(*findings.accuracy_by_k(problem, ranked.networks), problem)
        rows = story.row_names(problem, found.explained_rows)
        finish(
            found, problem.study, replace(self._narrative(ranked, warning), top_k=top_k, row_names=rows), self.folder
        )

    def of_genotypes(self, problem: Problem, pair_markers: int | None) -> None:
        """Any other processes share the association study, and then leave the ranking to the first."""
        study = problem.study
        found, sentences = self._associated(problem, pair_markers) if problem.n_classes <= 2 else (None, "")
        if not ranks.is_first():
            return
        if not kernel_suits(problem, self.model):
            problem = problem.narrowed(() if found is None else {*found.pairs["first"], *found.pairs["second"]})
        ranked = self._ranked(replace(problem, study=problem.study.held()))
        if found is None:
            study.notes.append("Loci and pairs need a number or two classes, so there is only the ranking.")
            run = self._narrative(ranked, story.warning(ranked.accuracy, None))
            finish(Findings(ranked.result), study, run, self.folder)
            return
        run = self._narrative(ranked, story.NO_LOCUS if found.loci.empty and found.pairs.empty else "")
        size = f"{len(found.markers):,} markers in {found.n_samples:,} samples"
        summary = [f"Tested {size}. {sentences}", " ".join(_on_the_model(ranked, "RATE's model"))]
        run = replace(run, title=f"Loci for {study.target}", summary=summary)
        finish_association(association.with_rate(found, ranked.result), ranked.result, study, run, self.folder)

    def _associated(self, problem: Problem, pair_markers: int | None) -> tuple[AssociationStudy, str]:
        with ranks.together():
            with step("Testing markers") as progress:
                scan = association.scan_markers(problem, progress)
            with step("Finding loci and pairs") as progress:
                found = association.association_study(scan, problem.study, pair_markers, progress)
        return found, association.model_sentences(scan, problem.study)

    def _ranked(self, problem: Problem) -> _Ranked:
        networks = Networks(problem)
        with step("Fitting, with each fold held out") as progress:
            choice = choose(problem, self.model, networks, progress)
            accuracy = held_out_accuracy(problem, choice.predictions)
        with step("Ranking"):
            result = choice.fits.importance(method=self.method, rank=self.rank)
        return _Ranked(problem, networks, choice, accuracy, result)

    def _narrative(self, ranked: _Ranked, warning: str) -> Narrative:
        problem, choice, result = ranked.problem, ranked.choice, ranked.result
        study = problem.study
        size = f"{len(result.names) - len(result.nullified):,} features in {len(problem.y):,} rows"
        summary = [
            f"Explained {study.target} from {size}. {story.scale(problem, choice)}",
            *_on_the_model(ranked, "Model"),
        ]
        notes = [*study.notes, *story.model_notes(problem, choice)]
        classes = study.classes if len(study.classes) > 2 else ()
        return Narrative(f"What matters for {study.target}", warning, summary, notes, self.repeat, output_names=classes)


def _on_the_model(ranked: _Ranked, label: str) -> list[str]:
    chosen = f"{label}: {ranked.choice.fits.title}, because {ranked.choice.reason}."
    return [chosen, *story.accuracy_sentences(ranked.accuracy, ranked.problem)]
