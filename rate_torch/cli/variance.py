"""``rate-torch variance``: how much of a trait is additive."""

from pathlib import Path
from typing import Annotated

import typer

from rate_torch.cli import options as o
from rate_torch.cli.folder import Folder
from rate_torch.cli.terminal import device_named, say, step


def variance(
    data: o.Data,
    target: o.Target,
    pheno: o.Pheno = None,
    shared: Annotated[str | None, typer.Option(help="A column, such as cage, that adds a shared component.")] = None,
    covariates: o.Covariates = None,
    exclude: o.Exclude = None,
    categorical: o.Categorical = None,
    maf: o.Maf = 0.01,
    out: Annotated[Path | None, typer.Option(help="A folder to write variance.csv to.")] = None,
    device: o.Device = "cpu",
    force: o.Force = False,
) -> None:
    """Split a trait's variance into additive, pairwise and third-order parts.

    \b
    rate-torch variance mice.bed --pheno traits.csv --target hdl --shared cage
    """
    folder = out and Folder(out, ["variance.csv"], force)
    with step("Reading"):
        from rate_torch.io.encoding import encode
        from rate_torch.io.study import StudyRequest, load_study
        from rate_torch.io.tables import find_column
        from rate_torch.models import variance_components
        from rate_torch.models.covariates import Covariates
        from rate_torch.views.tables import write_csv

        place = device_named(device)
        grouping = [shared] if shared else []
        extras = [*(covariates or ()), *grouping], exclude or (), [*(categorical or ()), *grouping]
        study = load_study(StudyRequest(data, target, pheno, None, maf, *extras))
        if len(study.classes) > 2:
            raise ValueError(f"The target {study.target!r} has {len(study.classes)} classes. It must be a number.")
        study, y = study.prepared(place, standardise=False), study.y.double()
        labels = study.covariates.pop(find_column(shared, study.covariates, "--shared")) if shared else None
        if study.covariates:
            y = Covariates(encode(study.covariates).X, len(y), y.device).adjusted(y[:, None])
            study.notes.append(f"Regressed {', '.join(study.covariates)} out of the target first.")
    with step("Estimating"):
        table = variance_components(study.X, y, groups=labels).to_frame()
    say(*study.notes, "", table.to_string(index=False, float_format="{:.3f}".format), "")
    say(f"pve is the proportion of the variance of {study.target}. It can be negative: read it with se.")
    say("share comes from the fit that allows no negative component.")
    if folder:
        with folder.writing() as staging:
            write_csv(table, staging / "variance.csv")
        folder.announce()
