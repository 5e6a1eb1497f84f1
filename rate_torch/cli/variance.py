"""``rate-torch variance``: how much of a trait is additive."""

from pathlib import Path
from typing import Annotated

import typer

from rate_torch.cli import options as o
from rate_torch.cli.folder import Folder
from rate_torch.cli.terminal import device_named, reading, say, step


def variance(
    data: o.Data,
    target: o.Target,
    pheno: o.Pheno = None,
    shared: Annotated[str | None, typer.Option(help="A column, such as cage, that adds a shared component.")] = None,
    covariates: o.Covariates = None,
    exclude: o.Exclude = None,
    categorical: o.Categorical = None,
    covar: o.Covar = None,
    keep: o.Keep = None,
    chr: o.Chromosomes = None,
    extract: o.Extract = None,
    maf: o.Maf = 0.01,
    call_rate: o.CallRate = 0.8,
    out: Annotated[Path | None, typer.Option(help="A folder to write the two tables to.")] = None,
    device: o.Device = "cpu",
    force: o.Force = False,
) -> None:
    """Estimate a trait's heritability, and split its variance into additive, pairwise and third-order parts.

    \b
    rate-torch variance mice.bed --pheno traits.csv --target hdl --shared cage
    """
    folder = out and Folder(out, ["heritability.csv", "variance.csv"], force)
    with reading():
        from rate_torch.io.encoding import encode
        from rate_torch.io.loading import load_study
        from rate_torch.io.study import StudyRequest
        from rate_torch.models import heritability, variance_components
        from rate_torch.models.covariates import Covariates
        from rate_torch.models.inputs import require_dense
        from rate_torch.views.tables import write_csv

        place = device_named(device)
        request = StudyRequest(
            data,
            target,
            pheno=pheno,
            covar=covar,
            covariates=covariates or (),
            exclude=exclude or (),
            categorical=categorical or (),
            shared=[shared] if shared else [],
            keep=keep,
            extract=extract,
            chromosomes=chr or (),
            min_maf=maf,
            min_call_rate=call_rate,
            admit=lambda n_samples, _: require_dense(n_samples, place, "The split"),
        )
        study = load_study(request).prepared(place, standardise=False).held(if_tall=False)
        if len(study.classes) > 2:
            raise ValueError(f"The target {study.target!r} has {len(study.classes)} classes. It must be a number.")
        if len(study.shared) > 1:
            raise ValueError(f"--shared takes one column here, not {list(study.shared)}.")
        y = study.y.double()
        fixed = encode(study.covariates).X if study.covariates else None
    with step("Estimating"):
        shares = heritability(study.X, y, fixed, shared=study.shared or None)
        if fixed is not None:
            y = Covariates(fixed, len(y), y.device).adjusted(y[:, None])
            study.notes.append(f"Adjusted for {', '.join(study.covariates)}.")
        table = variance_components(study.X, y, groups=next(iter(study.shared.values()), None)).to_frame()
    say(*(f"{name}: {share:.2f} ± {se:.2f} of the variance, by REML" for name, share, se in shares.to_numpy()), "")
    say("The split by the method of moments, which is far less precise:")
    say(table.to_string(index=False, float_format="{:.3f}".format), "")
    say(f"pve is the proportion of the variance of {study.target}. It can be negative: read it with se.")
    say("share comes from the fit that allows no negative component.", *study.notes)
    if folder:
        with folder.writing() as staging:
            write_csv(shares, staging / "heritability.csv")
            write_csv(table, staging / "variance.csv")
        folder.announce()
