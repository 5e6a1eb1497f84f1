"""PLINK's .bed and .pgen files, which stay on disk, and its .raw files."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rate_torch.io.files import read_text, require_file
from rate_torch.io.genotypes.base import (
    FILTERED,
    MANY_ALLELES,
    Genotypes,
    fields,
    in_memory,
    labelled_doses,
    left_out,
    marker_table,
    numbered,
    with_gaps,
)

_SEXES = {"1": "male", "M": "male", "m": "male", "2": "female", "F": "female", "f": "female"}


def read_fam(path: Path) -> pd.DataFrame:
    fam = fields(read_text(path), path, 6)
    return numbered(fam.iloc[:, 5:], "pheno").assign(FID=fam[0], IID=fam[1], sex=fam[4].map(_SEXES))


def open_bed(path: Path) -> Genotypes:
    import bed_reader

    bed = _binary(path, ".bed")
    samples = read_fam(bed.with_suffix(".fam"))
    markers = _read_bim(bed.with_suffix(".bim"))
    with bed.open("rb") as file:
        if file.read(3) != b"\x6c\x1b\x01" or bed.stat().st_size != 3 + math.ceil(len(samples) / 4) * len(markers):
            raise ValueError(
                f"{bed} is cut off, or is not the PLINK 1 file of the {len(samples):,} samples and {len(markers):,} "
                "markers in its .fam and .bim files."
            )
    reader = bed_reader.open_bed(bed, iid_count=len(samples), sid_count=len(markers))
    return Genotypes(
        lambda rows, columns: reader.read(np.s_[rows, columns], "float32"), markers, samples, is_plink=True
    )


def open_pgen(path: Path) -> Genotypes:
    try:
        import pgenlib
    except ImportError as error:
        raise ValueError(f"Reading {path} needs pgenlib. Install it, or convert with plink2 --make-bed.") from error
    pgen = _binary(path, ".pgen")
    pvar = pgen.with_suffix(".pvar")
    if not pvar.exists() and Path(f"{pvar}.zst").exists():
        raise ValueError(f"{pvar}.zst is packed. Unpack it with: plink2 --zst-decompress {pvar}.zst {pvar}")
    psam = _headed(pgen.with_suffix(".psam"), "IID")
    samples = psam.drop(columns=["PAT", "MAT", "SID", "SEX"], errors="ignore")
    samples = samples.assign(sex=psam["SEX"].map(_SEXES)) if "SEX" in psam else samples
    variants = _headed(pvar, "POS", "ID", "REF", "ALT", "CHROM")
    n_alleles = variants["ALT"].str.count(",").to_numpy() + 2
    passes = variants["FILTER"].isin(["PASS", "."]).to_numpy() if "FILTER" in variants else np.True_
    kept = np.flatnonzero((n_alleles == 2) & passes).astype(np.uint32)
    offsets = np.r_[0, n_alleles.cumsum()].astype(np.uintp)
    damage = f"{pgen} is cut off, or does not belong to its .pvar and .psam files."

    def read(rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
        doses = np.empty((len(columns), len(samples)), np.float32)
        try:
            reader.read_dosages_list(kept[columns], doses)
        except RuntimeError as error:
            raise ValueError(f"{damage} ({error})") from error
        return with_gaps(doses.take(rows, 1).T)

    try:
        reader = pgenlib.PgenReader(bytes(pgen), len(samples), len(variants), allele_idx_offsets=offsets)
    except RuntimeError as error:
        raise ValueError(f"{damage} ({str(error).strip()})") from error
    markers = _markers(*(variants[name].iloc[kept] for name in ("ID", "CHROM", "POS", "ALT", "REF")))
    notes = left_out({MANY_ALLELES: int((n_alleles != 2).sum()), FILTERED: int(((n_alleles == 2) & ~passes).sum())})
    return Genotypes(read, markers, samples, notes, is_plink=True)


def open_raw(path: Path) -> Genotypes:
    """Its columns are named like rs1_A, or rs1_A(/G). A .bim file of the same name gives their places."""
    header, *lines = read_text(path).replace(",", " ").lstrip().splitlines()
    labels, doses = labelled_doses(lines, 6, path, "PLINK's .raw format, which --recode A writes")
    names = pd.Series(header.split()[6:], dtype=str)
    if len(names) != doses.shape[1] or header.split()[1] != "IID":
        raise ValueError(f"{path} lacks the header FID IID PAT MAT SEX PHENOTYPE, with a name for each marker.")
    is_dose = ~names.str.endswith("_HET").to_numpy()
    parts = names[is_dose].str.extract(r"^(.+?)(?:_([^_(]+)(?:\(/(.+)\))?)?$")
    bim = path.with_name(re.sub(r"(?i)raw(\.gz)?$", "bim", path.name))
    places = (_read_bim(bim) if bim.exists() else marker_table(*[[]] * 5)).reindex(parts[0]).set_axis(parts.index)
    other = parts[2].fillna(places["other_allele"].mask(places["other_allele"] == parts[1], places["effect_allele"]))
    markers = marker_table(parts[0], places["chromosome"], places["position"], parts[1], other)
    samples = pd.DataFrame({"PHENOTYPE": labels[5], "FID": labels[0], "IID": labels[1], "sex": labels[4].map(_SEXES)})
    return Genotypes(in_memory(doses.T[is_dose]), markers, samples, is_plink=True)


def _binary(path: Path, suffix: str) -> Path:
    if path.suffix == ".gz":
        raise ValueError(f"PLINK files are read in blocks, so unpack {path} and its two companions first.")
    require_file(path.with_suffix(suffix), None)
    return path.with_suffix(suffix)


def _read_bim(path: Path) -> pd.DataFrame:
    bim = fields(read_text(path), path, 6)
    return _markers(bim[1], bim[0], bim[3], bim[4], bim[5])


def _markers(names: pd.Series, chromosome: pd.Series, position: pd.Series, *alleles: pd.Series) -> pd.DataFrame:
    """PLINK writes 0 for an unknown place."""
    number = pd.to_numeric(position, errors="coerce")
    return marker_table(names, chromosome.mask(chromosome == "0"), number.where(number > 0), *alleles)


def _headed(path: Path, *needed: str) -> pd.DataFrame:
    """Read a .pvar or .psam file."""
    table = fields(re.sub(r"\A(##.*\n)*#?", "", read_text(path)), path, 1)
    if missing := sorted({*needed} - {*table.iloc[0]}):
        raise ValueError(f"{path} has no header line with {', '.join(missing)}. Write it with plink2 --make-pgen.")
    return table.iloc[1:].set_axis(table.iloc[0].tolist(), axis=1)
