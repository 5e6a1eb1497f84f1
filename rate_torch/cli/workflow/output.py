"""What a command has found, and the files and the words with which it ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from rate_torch.cli.folder import Folder
from rate_torch.cli.terminal import say, step
from rate_torch.io.genotypes.sumstats import write_sumstats
from rate_torch.io.study import Study
from rate_torch.questions.attributions.result import Attributions
from rate_torch.questions.curves.result import Curve
from rate_torch.questions.discoveries.result import Discoveries
from rate_torch.questions.importance.result import RateResult
from rate_torch.questions.pairs.result import Pairs
from rate_torch.questions.result import SHOWN
from rate_torch.reports.genetics import AssociationStudy, write_report
from rate_torch.views.narrative import Narrative
from rate_torch.views.tables import write_csv
from rate_torch.views.text import text_table


@dataclass(frozen=True)
class Findings:
    result: RateResult
    discoveries: Discoveries | None = None
    curves: Sequence[Curve] = ()
    pairs: Pairs | None = None
    attributions: Attributions | None = None
    explained_rows: Sequence[int] = ()


def finish(findings: Findings, study: Study, run: Narrative, folder: Folder) -> None:
    result, discoveries, pairs = findings.result, findings.discoveries, findings.pairs
    table = _ranking(result, study)
    if discoveries is not None:
        table = table.assign(p_value=discoveries.p_value[table.index.tolist()].numpy())
    with step("Writing"), folder.writing() as staging:
        _write_ranking(table, result, staging)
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
    _tell([] if discoveries is None else [repr(discoveries), ""], repr(result), table, run, folder)


def finish_association(
    found: AssociationStudy, result: RateResult, study: Study, run: Narrative, folder: Folder
) -> None:
    """``study`` has all the chosen markers, of which the result may rank a part."""
    table = _with_tests(_ranking(result, study), found.markers)
    loci, pairs = found.loci, found.pairs
    with step("Writing"), folder.writing() as staging:
        _write_ranking(table, result, staging)
        write_csv(_whole(loci.assign(markers=[";".join(names) for names in loci["markers"]])), staging / "loci.csv")
        write_csv(_whole(pairs), staging / "pairs.csv")
        write_sumstats(found.markers, found.n_samples, found.unit, staging / "sumstats.tsv")
        write_report(found, result, table, run, staging / "report.html", staging / "report_figures")
    listed = loci[["chromosome", "lead", "p_value", "effect", "se", "rate"]].assign(set=loci["markers"].map(len))
    parts = [f"Loci: {len(loci)}, at a genome-wide threshold of {found.threshold:.2g}", text_table(listed, SHOWN)]
    parts += [f"\nPairs: {len(pairs)}. {found.searched}", text_table(pairs.iloc[:, :4], SHOWN)]
    leaders = text_table(table.filter(["feature", "rate", "chromosome", "p_value"]), SHOWN)
    _tell([*filter(None, parts), ""], f"By RATE:\n{leaders}", table, run, folder)


def _ranking(result: RateResult, study: Study) -> pd.DataFrame:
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
    if len(result.columns) < len(study.names):
        grouped = {name for members in study.groups.values() for name in members}
        features = pd.Index([*study.groups, *(name for name in study.names if name not in grouped)])
        unranked = pd.DataFrame({"feature": features.difference(table["feature"].tolist(), sort=False)})
        unranked = unranked.assign(rate=0.0, kld=0.0, selected=False).set_axis(len(result.names) + unranked.index)
        table = pd.concat([table, unranked])
    return table if study.positions is None else table.join(study.positions.convert_dtypes(), on="feature")


def _with_tests(table: pd.DataFrame, markers: pd.DataFrame) -> pd.DataFrame:
    """Put each marker's own test in place of the projection's effect, which is shrunken and shared among neighbours."""
    tests = markers.reindex(table["feature"]).set_axis(table.index)
    return table.assign(effect_size=tests["effect"], effect_sd=tests["se"], p_value=10 ** -tests["score"])


def _whole(table: pd.DataFrame) -> pd.DataFrame:
    """Write base pairs without a decimal point."""
    places = table.filter(regex="^start$|^end$|position$").astype(float).convert_dtypes()
    return table.assign(**{str(name): column for name, column in places.items()})


def _write_ranking(table: pd.DataFrame, result: RateResult, staging: Path) -> None:
    write_csv(table, staging / "importance.csv")
    result.save(staging / "result.safetensors")


def _tell(first: Sequence[str], ranking: str, table: pd.DataFrame, run: Narrative, folder: Folder) -> None:
    if run.warning:
        say(run.warning, style="bold red")
    say(*first, *run.summary, *run.notes, "", ranking)
    if "chromosome" in table:
        top = table.head(10)["chromosome"].value_counts()
        say("Top ten by chromosome: " + ", ".join(f"{count} on {name}" for name, count in top.items()))
    folder.announce()
