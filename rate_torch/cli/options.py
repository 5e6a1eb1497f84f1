"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class MethodChoice(StrEnum):
    adaptive = "adaptive"
    paper = "paper"


#: Heads the options that are for genotypes in --help.
GENOTYPES = "For genotypes"

Data = Annotated[
    Path, Argument(help="A table (CSV, TSV, xlsx, Parquet), or genotypes (PLINK, VCF, HapMap, BIMBAM, R/qtl).")
]
Target = Annotated[str, Option(help="The column to explain.")]
Pheno = Annotated[Path | None, Option(help="A table with the target and covariates, joined to DATA by sample id.")]
Out = Annotated[Path, Option(help="The folder for the results.")]
Force = Annotated[bool, Option("--force", help="Replace results that are already in the folder.")]
MethodOption = Annotated[MethodChoice, Option(help="The default, or the published method to the letter.")]
Rank = Annotated[int | None, Option(min=1, help="Keep only this many singular values of the features.")]
Groups = Annotated[Path | None, Option(help="A table of feature and group, or of genes as intervals.")]
Covariates = Annotated[list[str] | None, Option(help="Columns to adjust for and not rank, as in sex,batch.")]
Exclude = Annotated[list[str] | None, Option(help="Columns to leave out, as in notes,date.")]
Categorical = Annotated[list[str] | None, Option(help="Columns whose numbers are codes for categories.")]
Maf = Annotated[
    float,
    Option(min=0, max=0.49, help="Keep markers with a minor allele frequency above this.", rich_help_panel=GENOTYPES),
]
CallRate = Annotated[
    float,
    Option(min=0, max=1, help="Keep markers that are called in this share of the samples.", rich_help_panel=GENOTYPES),
]
Covar = Annotated[Path | None, Option(help="A file of covariates, with or without a header, joined by sample id.")]
Keep = Annotated[Path | None, Option(help="A file of the samples to keep, by id or by FID and IID.")]
Extract = Annotated[Path | None, Option(help="A file of the markers to keep, by name.", rich_help_panel=GENOTYPES)]
Chromosomes = Annotated[
    list[str] | None, Option(help="The chromosomes to keep, as in 1-5,X.", rich_help_panel=GENOTYPES)
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds every random step.")]
Device = Annotated[str, Option(help="Where to compute: cpu, cuda or cuda:1.")]
