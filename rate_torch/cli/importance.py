"""The files and the table with which ``fit`` and ``score`` end."""

from typing import TYPE_CHECKING

from rate_torch.cli.terminal import Folder, say, step

if TYPE_CHECKING:
    from rate_torch.io.study import Study
    from rate_torch.questions.importance.result import RateResult
    from rate_torch.views.narrative import Narrative

FILES = ("importance.csv", "report.html", "result.safetensors")


def finish(result: "RateResult", study: "Study", run: "Narrative", folder: Folder) -> None:
    from rate_torch.views.tables import write_csv

    table = result.to_frame()
    table = table[~table["feature"].isin(result.nullified)]
    if len(study.classes) > 2:
        table = table.rename(columns={f"rate_{c}": f"rate_{label}" for c, label in enumerate(study.classes)})
    if study.positions is not None:
        table = table.join(study.positions.convert_dtypes(), on="feature")
    with step("Writing"), folder.writing() as (csv, report, saved):
        write_csv(table, csv)
        result.to_html(report, positions=study.positions, run=run)
        result.save(saved)
    if run.warning:
        say(run.warning, style="bold red")
    say(*run.summary, *run.notes, "", repr(result))
    if study.positions is not None:
        top = table.head(10)["chromosome"].value_counts()
        say("Top ten by chromosome: " + ", ".join(f"{count} on {name}" for name, count in top.items()))
    folder.announce()
