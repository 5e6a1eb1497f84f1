"""``rate-torch fit``: from a data file to a ranking."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from rate_torch.cli import options as o
from rate_torch.cli.folder import Folder
from rate_torch.cli.importance import FILES, finish
from rate_torch.cli.terminal import command_line, device_named, step

if TYPE_CHECKING:
    from rate_torch.cli.workflow.problem import Problem
    from rate_torch.io.study import StudyRequest


class ModelName(StrEnum):
    bnn = "bnn"
    gp = "gp"
    bkrr = "bkrr"
    ndag = "ndag"


def fit(
    data: o.Data,
    target: o.Target,
    out: o.Out,
    pheno: o.Pheno = None,
    model: Annotated[ModelName | None, typer.Option(help="By default, the one that predicts better.")] = None,
    fdr: Annotated[float, typer.Option(help="The share of false discoveries to allow.")] = 0.1,
    subject: Annotated[
        str | None, typer.Option(help="A column that names each row's subject, if those repeat.")
    ] = None,
    method: o.MethodOption = o.MethodChoice.adaptive,
    rank: o.Rank = None,
    groups: o.Groups = None,
    covariates: o.Covariates = None,
    exclude: o.Exclude = None,
    categorical: o.Categorical = None,
    maf: o.Maf = 0.01,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
    force: o.Force = False,
) -> None:
    """Fit a Bayesian model to a file, then test, rank and draw its features.

    \b
    rate-torch fit patients.xlsx --target recovery --exclude notes --out results
    rate-torch fit mice.bed --pheno traits.csv --target hdl --covariates sex --out hdl
    """
    settings = {name: value for name, value in locals().items() if name not in ("data", "force")}
    folder = Folder(out, FILES, force)
    with step("Reading"):
        from rate_torch._base.checks import require_fdr
        from rate_torch.cli.workflow import findings, story
        from rate_torch.cli.workflow.accuracy import held_out_accuracy
        from rate_torch.cli.workflow.choice import choose
        from rate_torch.cli.workflow.models import Networks
        from rate_torch.cli.workflow.results import Findings
        from rate_torch.io.study import StudyRequest
        from rate_torch.views.narrative import Narrative

        require_fdr(fdr)
        columns = covariates or (), exclude or (), categorical or ()
        request = StudyRequest(data, target, pheno, groups, maf, *columns, subject=subject, to_predict=True)
        problem = _problem(request, device, seed, standardise=method == "paper")
        study = problem.study
    with step("Fitting, with each fold held out") as progress:
        networks = Networks(problem, progress)
        choice = choose(problem, model and model.value, networks, progress)
        accuracy = held_out_accuracy(problem, choice.predictions)
    with step("Ranking"):
        result = choice.fits.importance(method=method.value, rank=rank)
    found = Findings(result)
    top_k = None
    if not study.has_genotypes:
        with step("Testing features") as progress:
            networks.progress = progress
            discoveries = findings.discoveries_by_fold(networks, fdr, progress)
        found = findings.without_effects(result, discoveries)
        if not story.warning(accuracy, discoveries):
            with step("Tracing effects"):
                found = findings.with_effects(choice.fits, result, discoveries)
                top_k = story.top_k_table(*findings.accuracy_by_k(problem, networks), problem)

    n_features = len(result.names) - len(result.nullified)
    size = f"{n_features:,} features in {len(problem.y):,} rows"
    summary = [
        f"Explained {study.target} from {size}. {story.scale(problem, choice)}",
        f"Model: {choice.fits.title}, because {choice.reason}.",
        *story.accuracy_sentences(accuracy, problem),
    ]
    run = Narrative(
        f"What matters for {study.target}",
        story.warning(accuracy, found.discoveries),
        summary,
        [*study.notes, *story.model_notes(problem, choice)],
        {"command": command_line("fit", [data], settings), "seed": seed},
        top_k,
        story.row_names(problem, found.explained_rows),
        study.classes if len(study.classes) > 2 else (),
    )
    finish(found, study, run, folder)


def _problem(request: "StudyRequest", device: str, seed: int, *, standardise: bool) -> "Problem":
    from rate_torch.cli.workflow.problem import Problem
    from rate_torch.io.encoding import encode
    from rate_torch.io.study import load_study

    place = device_named(device)
    study = load_study(request).prepared(place, standardise=standardise)
    if standardise:
        study.notes.append("Standardised the features, as the paper does, so effects are per standard deviation.")
    if not study.covariates:
        return Problem.of(study, None, seed)
    encoded = encode(study.covariates)
    study.notes += [f"Adjusted for {', '.join(study.covariates)}.", *(n for n in encoded.notes if "Imputed" in n)]
    return Problem.of(study, encoded.X.double().to(place), seed)
