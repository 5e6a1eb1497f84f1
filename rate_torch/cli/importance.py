"""The files and the table with which ``fit`` and ``score`` end."""

from typing import TYPE_CHECKING

from rate_torch.cli.folder import Folder
from rate_torch.cli.terminal import say, step

if TYPE_CHECKING:
    import pandas as pd

    from rate_torch.cli.workflow.results import Findings
    from rate_torch.io.study import Study
    from rate_torch.views.narrative import Narrative

FILES = (
    "importance.csv",
    "discoveries.csv",
    "pairs.csv",
    "report.html",
    "report_figures/",
    "result.safetensors",
    "discoveries.safetensors",
)


def finish(findings: "Findings", study: "Study", run: "Narrative", folder: Folder) -> None:
    from rate_torch.views.tables import write_csv

    result, discoveries, pairs = findings.result, findings.discoveries, findings.pairs
    table = _table(findings, study)
    with step("Writing"), folder.writing() as staging:
        write_csv(table, staging / "importance.csv")
        result.save(staging / "result.safetensors")
        if discoveries is not None:
            write_csv(discoveries.to_frame(), staging / "discoveries.csv")
            discoveries.save(staging / "discoveries.safetensors")
        if pairs is not None:
            write_csv(pairs.clear().to_frame(), staging / "pairs.csv")
        result.to_html(
            staging / "report.html",
            discoveries=discoveries,
            curves=findings.curves,
            pairs=pairs if findings.curves else None,
            attributions=findings.attributions,
            positions=study.positions,
            run=run,
            figures=staging / "report_figures",
        )
    if run.warning:
        say(run.warning, style="bold red")
    if discoveries is not None:
        say(repr(discoveries), "")
    say(*run.summary, *run.notes, "", repr(result))
    if study.positions is not None:
        top = table.head(10)["chromosome"].value_counts()
        say("Top ten by chromosome: " + ", ".join(f"{count} on {name}" for name, count in top.items()))
    folder.announce()


def _table(findings: "Findings", study: "Study") -> "pd.DataFrame":
    result = findings.result
    table = result.to_frame()
    table = table[~table["feature"].isin(result.nullified)]
    place = {name: j for j, name in enumerate(result.columns)}
    if "effect_size" not in table and result.effect_size.ndim == 1 and table["feature"].isin(place).all():
        columns = [place[name] for name in table["feature"]]  # the only groups are columns with their gaps
        table = table.assign(
            effect_size=result.effect_size[columns].numpy(), effect_sd=result.effect_sd[columns].numpy()
        )
    if len(study.classes) > 2:
        table = table.rename(columns={f"rate_{c}": f"rate_{label}" for c, label in enumerate(study.classes)})
    if findings.discoveries is not None:
        table = table.assign(p_value=findings.discoveries.p_value[table.index.tolist()].numpy())
    return table if study.positions is None else table.join(study.positions.convert_dtypes(), on="feature")
