"""``rate-torch fit``: from a data file to a ranking."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from rate_torch.cli import options as o
from rate_torch.cli.importance import FILES, finish
from rate_torch.cli.terminal import Folder, command_line, device_named, step

if TYPE_CHECKING:
    from rate_torch.cli.workflow.accuracy import Accuracy
    from rate_torch.io.study import Study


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
    model: Annotated[ModelName | None, typer.Option(help="By default, one that suits the data.")] = None,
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
    """Fit a Bayesian model to a file, and rank its features.

    \b
    rate-torch fit patients.xlsx --target recovery --exclude notes --out results
    rate-torch fit mice.bed --pheno traits.csv --target hdl --covariates sex --out hdl
    """
    settings = {name: value for name, value in locals().items() if name not in ("data", "force")}
    folder = Folder(out, FILES, force)
    with step("Reading"):
        from rate_torch.cli.workflow.accuracy import held_out_accuracy
        from rate_torch.cli.workflow.choice import KERNEL_MODELS, TITLES, Fitter, choose_model
        from rate_torch.io.encoding import encode
        from rate_torch.io.study import StudyRequest, load_study
        from rate_torch.views.narrative import Narrative

        place = device_named(device)
        study = load_study(
            StudyRequest(data, target, pheno, groups, maf, covariates or (), exclude or (), categorical or ())
        )
        n = len(study.X)
        p = study.X.shape[1]
        n_classes = len(study.classes)
        kind, reason = (model.value, "--model asked for it") if model else choose_model(n, p, n_classes)
        study = study.prepared(place, standardise=method == "paper", in_memory=kind not in KERNEL_MODELS)
        y = study.y.to(place)
        fixed = None
        if method == "paper":
            study.notes.append("Standardised the features, as the paper does, so effects are per standard deviation.")
        if study.covariates:
            encoded = encode(study.covariates)
            fixed = encoded.X.to(place)
            study.notes += [
                f"Adjusted for {', '.join(study.covariates)}.",
                *(n for n in encoded.notes if "Imputed" in n),
            ]
    with step("Testing on held-out rows") as progress:
        fitter = Fitter(kind, n_classes, seed, progress)
        fitter.check(study.X)
        accuracy = held_out_accuracy(fitter, study.rows, y, fixed)
    with step("Fitting all rows and ranking") as progress:
        choices = {"method": method.value, "rank": rank, "names": study.names, "groups": study.groups}
        result = Fitter(kind, n_classes, seed, progress).importance(study.X, y, fixed, **choices)

    warning, verdict = _verdict(accuracy, study)
    classes = f" Its classes are {', '.join(study.classes)}." if study.classes else ""
    summary = [
        f"Explained {study.target} from {len(result.names) - len(result.nullified):,} features in {n:,} rows.{classes}",
        f"Model: {TITLES[kind]}, because {reason}.",
        verdict,
    ]
    repeat = {"command": command_line("fit", [data], settings | {"model": kind}), "seed": seed}
    finish(result, study, Narrative(f"What matters for {study.target}", warning, summary, study.notes, repeat), folder)


def _verdict(accuracy: "Accuracy", study: "Study") -> tuple[str, str]:
    """Return the warning, if one is due, and the sentence on accuracy."""
    baseline = "the covariates alone" if study.covariates else "a constant"
    measure, form = ("accuracy", ".1%") if study.classes else ("R²", ".3f")
    sentence = (
        f"Held-out {measure} on {accuracy.n_rows:,} rows: {accuracy.model:{form}}, beside {accuracy.linear:{form}} for "
        f"a linear model and {accuracy.baseline:{form}} for {baseline}."
    )
    warning = (
        f"On held-out rows the model predicts no better than {baseline}, beyond chance, so this ranking means nothing."
    )
    return "" if accuracy.informative else warning, sentence
