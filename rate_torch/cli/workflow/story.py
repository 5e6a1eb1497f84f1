"""What ``fit`` says of its run."""

from collections.abc import Mapping, Sequence

from rate_torch.cli.workflow.accuracy import BOOSTED_COLUMNS, Accuracy
from rate_torch.cli.workflow.choice import Choice
from rate_torch.cli.workflow.models import Networks
from rate_torch.cli.workflow.networks import ALL_READ
from rate_torch.cli.workflow.problem import N_FOLDS, Problem
from rate_torch.questions.discoveries.result import Discoveries

NO_LOCUS = (
    "No locus and no pair passes the genome-wide test, so this ranking means nothing on its own: chance or relatedness "
    "can put its leaders there."
)


def accuracy_sentences(accuracy: Accuracy, problem: Problem) -> list[str]:
    measure = "accuracy" if problem.n_classes else "R²"
    sentences = [f"Held-out {measure} on {accuracy.n_rows:,} rows: {_beside(accuracy.scores, _form(problem))}."]
    if accuracy.aucs:
        sentences.append(f"Held-out AUC: {_beside(dict(list(accuracy.aucs.items())[:-1]), '.3f')}.")
    return sentences


def warning(accuracy: Accuracy, discoveries: Discoveries | None) -> str:
    if accuracy.is_informative or (discoveries is not None and discoveries.sets):
        return ""
    nothing = "" if discoveries is None else " and no feature is discovered,"
    baseline = list(accuracy.scores)[-1]
    verdict = f"On held-out rows the model predicts no better than {baseline}, beyond chance,{nothing}"
    return f"{verdict} so this ranking means nothing."


def top_k_table(scores: Mapping[str, float], n_rows: int, problem: Problem) -> tuple[dict[str, str], str]:
    sentence = (
        f"To see how few features will do, gradient boosting was fitted to the leading ones alone. This is its "
        f"{'accuracy' if problem.n_classes else 'R²'} on {n_rows:,} rows that neither ranking nor fit saw."
    )
    return {label: f"{score:{_form(problem)}}" for label, score in scores.items()}, sentence


def _form(problem: Problem) -> str:
    return ".1%" if problem.n_classes else ".3f"


def _beside(scores: Mapping[str, float], form: str) -> str:
    own, *others = (f"{score:{form}}" + f" for {name}" * (name != "model") for name, score in scores.items())
    return f"{own}, beside " + " and ".join(filter(None, [", ".join(others[:-1]), others[-1]]))


def scale(problem: Problem, choice: Choice) -> str:
    """Say what the model's output is."""
    classes = problem.study.classes
    if not classes:
        return f"The model's output f is in the units of {problem.study.target}."
    unit = "log odds" if isinstance(choice.fits, Networks) else "probability"
    f = "the centred log probability of each" if len(classes) > 2 else f"the {unit} of {classes[1]}"
    return f"Its classes are {', '.join(classes)}, and the model's output f is {f}."


def model_notes(problem: Problem, choice: Choice) -> list[str]:
    p = problem.study.X.shape[1]
    is_network = isinstance(choice.fits, Networks)
    notes = []
    if is_network and p > ALL_READ:
        kept = len(problem.screened(N_FOLDS).columns)
        notes.append(f"A screen, repeated inside each fold, gave the network {kept:,} of the {p:,} columns.")
    if not problem.study.has_genotypes:
        notes += ["Boosting was given the screened columns."] * (p > BOOSTED_COLUMNS)
        notes += ["The features were tested with a network for each fold."] * (not is_network)
    return notes


def row_names(problem: Problem, rows: Sequence[int]) -> list[str]:
    study = problem.study
    kinds = ("Most certain", "Middle", "Least certain") if len(study.classes) > 2 else ("Highest", "Middle", "Lowest")
    targets = [study.classes[int(study.y[i])] if study.classes else f"{study.y[i]:.4g}" for i in rows]
    return [
        f"{kind}: row {study.file_rows[i]}, with {study.target} = {y}"
        for kind, i, y in zip(kinds, rows, targets, strict=False)
    ]
