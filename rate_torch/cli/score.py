"""``rate-torch score``: a ranking from draws that were made elsewhere."""

from pathlib import Path
from typing import Annotated

import typer

from rate_torch.cli import options as o
from rate_torch.cli.folder import RANKING_FILES, Folder
from rate_torch.cli.terminal import command_line, device_named, reading, step


def score(
    x: Annotated[Path, typer.Argument(metavar="X", help="The features: a table, genotypes, .npy or safetensors.")],
    draws: Annotated[Path, typer.Argument(help="Draws of the noise-free f, one a row, at the rows of X in order.")],
    out: o.Out,
    variable: Annotated[str | None, typer.Option(help="Which variable or tensor in DRAWS is f.")] = None,
    method: o.MethodOption = o.MethodChoice.adaptive,
    rank: o.Rank = None,
    groups: o.Groups = None,
    exclude: o.Exclude = None,
    categorical: o.Categorical = None,
    maf: o.Maf = 0.01,
    call_rate: o.CallRate = 0.8,
    device: o.Device = "cpu",
    force: o.Force = False,
) -> None:
    """Rank features from posterior draws made elsewhere, such as in R or Stan.

    \b
    rate-torch score X.csv draws.npy --out results
    rate-torch score X.csv stan_output.csv --variable f --method paper --out results
    """
    settings = {name: value for name, value in locals().items() if name not in ("x", "draws", "force")}
    folder = Folder(out, RANKING_FILES, force)
    with reading():
        from rate_torch.api.importance import rate
        from rate_torch.cli.workflow.output import Findings, finish
        from rate_torch.io.draws import read_draws
        from rate_torch.io.loading import load_study
        from rate_torch.io.study import StudyRequest
        from rate_torch.views.narrative import Narrative

        place = device_named(device)
        request = StudyRequest(
            x, groups=groups, min_maf=maf, min_call_rate=call_rate, exclude=exclude or (), categorical=categorical or ()
        )
        study = load_study(request, need_header=False).prepared(place, standardise=False).held()
        values, notes = read_draws(draws, len(study.X), variable, study.ids)
    with step("Ranking"):
        result = rate(values, study.X, method=method.value, rank=rank, names=study.names, groups=study.groups)
    summary = [f"Ranked {len(result.names):,} features from {result.n_draws:,} draws at {result.n_rows:,} rows."]
    repeat = {"command": command_line("score", [x, draws], settings)}
    finish(Findings(result), study, Narrative(summary=summary, notes=[*study.notes, *notes], settings=repeat), folder)
