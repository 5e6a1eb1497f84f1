"""``rate-torch fit``: from a data file to a ranking."""

from enum import StrEnum
from typing import Annotated

import typer

from rate_torch.cli import options as o
from rate_torch.cli.folder import RANKING_FILES, Folder
from rate_torch.cli.ranks import is_first, own_device
from rate_torch.cli.terminal import command_line, device_named, reading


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
    covar: o.Covar = None,
    keep: o.Keep = None,
    shared: Annotated[
        list[str] | None,
        typer.Option(help="Columns such as cage that get random effects.", rich_help_panel=o.GENOTYPES),
    ] = None,
    chr: o.Chromosomes = None,
    extract: o.Extract = None,
    maf: o.Maf = 0.01,
    call_rate: o.CallRate = 0.8,
    pair_markers: Annotated[
        int | None,
        typer.Option(
            min=2, help="The most markers to pair. By default, ten seconds' worth.", rich_help_panel=o.GENOTYPES
        ),
    ] = None,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
    force: o.Force = False,
) -> None:
    """Fit a Bayesian model to a file, then test, rank and draw its features. Genotypes get loci and pairs.

    \b
    rate-torch fit patients.xlsx --target recovery --exclude notes --out results
    rate-torch fit mice.bed --pheno traits.csv --target hdl --out hdl
    """
    settings = {name: value for name, value in locals().items() if name not in ("data", "force")}
    folder = Folder(out, RANKING_FILES, force)
    with reading():
        from rate_torch._base.checks import require_fdr
        from rate_torch.cli.workflow import runs
        from rate_torch.io.study import StudyRequest

        require_fdr(fdr)
        request = StudyRequest(
            data,
            target,
            pheno=pheno,
            covar=covar,
            groups=groups,
            covariates=covariates or (),
            exclude=exclude or (),
            categorical=categorical or (),
            shared=shared or (),
            subject=subject,
            keep=keep,
            extract=extract,
            chromosomes=chr or (),
            min_maf=maf,
            min_call_rate=call_rate,
            to_predict=True,
        )
        repeat = {"command": command_line("fit", [data], settings), "seed": seed}
        run = runs.Run(model and model.value, method.value, rank, seed, folder, repeat)
        problem = run.problem(request, device_named(own_device(device)))
    if problem.study.has_genotypes:
        run.of_genotypes(problem, pair_markers)
    elif is_first():
        run.of_table(problem, fdr)
