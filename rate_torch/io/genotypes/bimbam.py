"""BIMBAM's mean genotypes, as GEMMA reads them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from rate_torch.io.files import read_text
from rate_torch.io.genotypes.base import Genotypes, fields, in_memory, labelled_doses, marker_table, numbered
from rate_torch.io.genotypes.plink import read_fam

_FORM = "BIMBAM's mean genotype format: a name, two alleles, then one dose for each sample"


def open_bimbam(path: Path) -> Genotypes | None:
    """The format has no sample ids. NAME.pheno.txt belongs to it, row for row, as NAME.anno.txt and NAME.fam do.

    An underscore may stand for the first dot, but a file named so that has a header is a plain table.
    """
    lines = _blank_separated(path).lstrip().splitlines()
    first = lines[0].split()
    if "_geno." in path.name.lower() and not (first[3:] and re.fullmatch(r"[0-2](\.\d*)?|NA", first[-1])):
        return None
    labels, doses = labelled_doses(lines, 3, path, _FORM)
    stem = re.sub(r"(?i)[._](geno|bimbam)(\.txt)?(\.gz)?$", "", path.name)

    def beside(*suffixes: str) -> Path | None:
        names = (f"{stem}{mark}{suffix}{packed}" for suffix in suffixes for mark in "._" for packed in ("", ".gz"))
        return next(filter(Path.exists, map(path.with_name, names)), None)

    samples = pd.DataFrame(index=range(1, doses.shape[1] + 1))
    fam = beside("fam")
    for companion, read in ((fam, read_fam), (beside("pheno.txt"), _traits)):
        if companion is not None:
            table = read(companion)
            if len(table) != len(samples):
                raise ValueError(f"{companion} has {len(table):,} rows, but {path} has {len(samples):,} samples.")
            samples = samples.assign(**{str(name): column for name, column in table.items()})
    places = pd.DataFrame(np.nan, labels[0], [1, 2])
    if annotation := beside("anno.txt", "snps.txt"):
        places = fields(_blank_separated(annotation), annotation, 3).drop_duplicates(0).set_index(0).reindex(labels[0])
    position = pd.to_numeric(places[1], errors="coerce")
    markers = marker_table(labels[0], places[2].replace("NA", None), position, labels[1], labels[2])
    return Genotypes(in_memory(doses), markers, samples, is_plink=fam is not None and beside("pheno.txt") is None)


def _traits(path: Path) -> pd.DataFrame:
    text = _blank_separated(path)
    if re.search(r"\d\t[^\n]*\d,\d|\d,\d+\t", read_text(path)):
        raise ValueError(f"{path} seems to have decimal commas. BIMBAM's traits need decimal points.")
    return numbered(fields(text, path, 1), "pheno")


def _blank_separated(path: Path) -> str:
    return read_text(path).replace(",", " ")
