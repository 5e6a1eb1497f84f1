"""``rate-torch network``: which columns act on which."""

from pathlib import Path
from typing import Annotated

import typer

from rate_torch.cli import options as o
from rate_torch.cli.folder import Folder
from rate_torch.cli.terminal import command_line, device_named, reading, say, step


def network(
    data: Annotated[Path, typer.Argument(help="A table with one numeric column for each node.")],
    out: o.Out,
    order: Annotated[list[str] | None, typer.Option(help="The nodes, causes first. By default as in the file.")] = None,
    exclude: o.Exclude = None,
    scans: Annotated[int, typer.Option(min=4, help="Scans to keep in each of the four chains.")] = 200,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
    force: o.Force = False,
) -> None:
    """Find a network of linear and nonlinear effects among columns whose order you know.

    \b
    rate-torch network expression.csv --out network
    rate-torch network cells.csv --exclude condition --order raf,mek,erk --out network
    """
    settings = {name: value for name, value in locals().items() if name not in ("data", "force")}
    folder = Folder(out, ("edges.csv", "network.graphml", "report.html"), force)
    with reading():
        from rate_torch.io.loading import load_study, named_columns
        from rate_torch.io.study import StudyRequest
        from rate_torch.models import NDAG
        from rate_torch.reports.network import network_report
        from rate_torch.views.narrative import Narrative
        from rate_torch.views.tables import write_csv

        place = device_named(device)
        study = load_study(StudyRequest(data, exclude=exclude or (), complete_rows=True))
        if study.groups:
            raise ValueError(
                f"The nodes must be numeric, but {list(study.groups)} hold text. Leave them out with --exclude."
            )
        nodes = named_columns(order, study.names, "--order") if order else None
    with step("Sampling") as progress:
        model = NDAG(n_scans=scans, seed=seed, progress=progress)
        model.fit(study.X[:, :].to(place), names=study.names, order=nodes)
    mixing = f"The largest R-hat is {model.diagnostics()['r_hat'].max():.2f}, and two chains differ by at most "
    summary = [*repr(model).split("\n"), f"{mixing}{model.disagreement:.2f} on an edge's probability."]
    run = Narrative(
        "Network", "", summary, study.notes, {"command": command_line("network", [data], settings), "seed": seed}
    )
    edges = model.to_frame()
    with step("Writing"), folder.writing() as staging:
        write_csv(edges, staging / "edges.csv")
        model.to_graphml(staging / "network.graphml")
        (staging / "report.html").write_text(network_report(model, run), encoding="utf-8")
    say(*summary, *study.notes, "", edges.head(10).iloc[:, :4].to_string(index=False, float_format="{:.2f}".format))
    folder.announce()
