"""Genotype files: PLINK, VCF, BIMBAM and R/qtl's csv."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rate_torch.io.files import MAX_BYTES, read_text, require_file


@dataclass(frozen=True)
class Genotypes:
    """A genotype file, opened.

    Attributes:
        read: Maps positions of samples and of markers to float32 allele counts, with NaN for a missing call.
        markers: ``chromosome`` and ``position``, indexed by distinct names.
        samples: A row for each sample, with any ``IID``, ``FID`` and traits that the format holds.
    """

    read: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]
    markers: pd.DataFrame
    samples: pd.DataFrame
    notes: tuple[str, ...] = ()


def open_genotypes(path: Path) -> Genotypes | None:
    """Open the file, or return None if its name is that of no genotype format."""
    name = path.name.lower().removesuffix(".gz")
    if name.endswith((".bed", ".bim", ".fam")) or (not path.exists() and Path(f"{path}.bed").exists()):
        return _plink(path)
    if name.endswith((".vcf", ".bcf", ".vcf.bgz")):
        return _vcf(path)
    return _bimbam(path) if name.endswith((".geno", ".geno.txt", ".bimbam")) else None


def _markers(names: Any, chromosome: Any, position: Any) -> pd.DataFrame:
    table = pd.DataFrame({"chromosome": pd.array(chromosome, "string"), "position": np.asarray(position, float)})
    names = pd.Series(list(names), dtype="string").fillna(".")
    names = names.mask(names == ".", table["chromosome"] + ":" + table["position"].map("{:.0f}".format))
    repeat = names.groupby(names).cumcount()
    return table.set_axis(pd.Index(names.mask(repeat > 0, names + "#" + (repeat + 1).astype(str)), name="feature"))


def _fields(path: Path, width: int, *, commas: bool = False) -> pd.DataFrame:
    text = read_text(path).replace(",", " ") if commas else read_text(path)
    try:
        table = pd.read_csv(io.StringIO(text), sep=r"\s+", header=None, dtype=str, keep_default_na=False)
    except pd.errors.ParserError as error:
        raise ValueError(f"{path} has rows of different lengths. ({str(error).strip()})") from error
    if table.shape[1] < width or (table.iloc[:, -1].fillna("") == "").any():
        raise ValueError(f"{path} is cut off, or has rows with too few columns. It needs at least {width}.")
    return table.set_axis(range(1, len(table) + 1))


def _traits(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis([f"pheno{i + 1}" for i in range(table.shape[1])], axis=1)


def _fam(path: Path) -> pd.DataFrame:
    fam = _fields(path, 6)
    traits = _traits(fam.iloc[:, 5:])
    if set(traits["pheno1"]) <= {"0", "1", "2", "-9", "NA"} and "2" in set(traits["pheno1"]):
        traits["pheno1"] = traits["pheno1"].replace("0", "NA")  # PLINK's controls are 1 and its cases 2
    return traits.assign(FID=fam[0], IID=fam[1], sex=fam[4].map({"1": "male", "2": "female"}))


def _plink(path: Path) -> Genotypes:
    from bed_reader import open_bed

    if path.suffix == ".gz":
        raise ValueError(f"PLINK files are read in blocks, so unpack {path} and its two companions first.")
    stem = path.with_suffix("") if path.exists() or path.suffix in (".bed", ".bim", ".fam") else path
    bed = Path(f"{stem}.bed")
    require_file(bed, None)
    samples = _fam(Path(f"{stem}.fam"))
    bim = _fields(Path(f"{stem}.bim"), 6)
    with bed.open("rb") as file:
        if file.read(3) != b"\x6c\x1b\x01" or bed.stat().st_size != 3 + math.ceil(len(samples) / 4) * len(bim):
            raise ValueError(
                f"{bed} is cut off, or is not the PLINK 1 file of the {len(samples):,} samples and {len(bim):,} "
                "markers in its .fam and .bim files."
            )
    position = pd.to_numeric(bim[3], errors="coerce")
    reader = open_bed(bed, iid_count=len(samples), sid_count=len(bim))
    markers = _markers(bim[1], bim[0].mask(bim[0] == "0"), position.where(position > 0))
    return Genotypes(lambda rows, columns: reader.read(np.s_[rows, columns], "float32"), markers, samples)


def _in_memory(by_marker: NDArray[Any]) -> Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]:
    """Read from calls of shape (markers, samples), where a negative one is missing."""

    def read(rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
        block = by_marker[columns][:, rows].T.astype(np.float32)
        return np.where(block < 0, np.float32("nan"), block)

    return read


def _vcf(path: Path) -> Genotypes:
    try:
        import cyvcf2
    except ImportError as error:
        raise ValueError("Reading VCF needs the extra `vcf`. In the checkout, run: pip install '.[vcf]'") from error
    require_file(path, None)
    calls, records, skipped = [], [], 0
    try:
        cyvcf2.cyvcf2.set_htslib_log_level(0)
        file = cyvcf2.VCF(str(path), gts012=True, strict_gt=True)
        for variant in file:
            skipped += len(variant.ALT) != 1
            if len(variant.ALT) == 1:
                calls.append(np.where(variant.gt_types == 3, -1, variant.gt_types).astype(np.int8))
                records.append((variant.ID, variant.CHROM, variant.POS))
            if len(calls) * len(file.samples) > 2 * MAX_BYTES:
                raise MemoryError(f"{path} has over 2 billion calls. Convert it with plink --make-bed.")
    except MemoryError:
        raise
    except Exception as error:  # cyvcf2 raises plain Exception
        raise ValueError(f"{path} is cut off or is not a valid VCF file. ({error})") from error
    if not calls or not file.samples:
        raise ValueError(f"{path} has no biallelic marker with genotypes.")
    notes = (f"Left out {skipped:,} markers that do not have exactly two alleles.",) if skipped else ()
    samples = pd.DataFrame({"IID": file.samples}, index=range(1, len(file.samples) + 1))
    return Genotypes(_in_memory(np.stack(calls)), _markers(*zip(*records, strict=True)), samples, notes)


def _bimbam(path: Path) -> Genotypes:
    """The format has no sample ids. NAME.pheno.txt belongs to it, row for row, as NAME.anno.txt and NAME.fam do."""
    rows = [line.replace(",", " ").split(None, 3) for line in read_text(path).splitlines() if line.strip()]
    try:
        calls = np.loadtxt([row[3].replace("NA", "nan") for row in rows], dtype=np.float32, ndmin=2)
    except (ValueError, IndexError) as error:
        raise ValueError(
            f"{path} is cut off or is not BIMBAM's mean genotype format: a name, two alleles, then one dose for "
            f"each sample. ({str(error).split(';')[0]})"
        ) from error
    if (calls < 0).any() or (calls > 2).any():
        raise ValueError(f"The doses in {path} must run from 0 to 2, with NA for a missing one.")
    stem = path.name.removesuffix(".gz").removesuffix(".txt").rsplit(".", 1)[0]

    def beside(suffix: str) -> Path | None:
        return next((p for ending in ("", ".gz") if (p := path.with_name(stem + suffix + ending)).exists()), None)

    samples = pd.DataFrame(index=range(1, calls.shape[1] + 1))
    names = [row[0] for row in rows]
    for companion, read in ((beside(".fam"), _fam), (beside(".pheno.txt"), lambda p: _traits(_fields(p, 1)))):
        if companion is not None:
            table = read(companion)
            if len(table) != len(samples):
                raise ValueError(f"{companion} has {len(table):,} rows, but {path} has {len(samples):,} samples.")
            samples = samples.assign(**{str(name): column for name, column in table.items()})
    places = pd.DataFrame(np.nan, names, [1, 2])
    if annotation := beside(".anno.txt"):
        places = _fields(annotation, 3, commas=True).drop_duplicates(0).set_index(0).reindex(names)
    position = pd.to_numeric(places[1], errors="coerce")
    return Genotypes(_in_memory(calls), _markers(names, places[2].replace("NA", None), position), samples)


def cross_in(table: pd.DataFrame, path: Path) -> Genotypes | None:
    """Return the R/qtl cross that a table holds, if any: markers have a chromosome, perhaps a position, then codes."""
    if len(table) < 4 or not pd.api.types.is_string_dtype(table.iloc[:, -1]):
        return None
    head = table.head(12).to_numpy(object).astype(str)
    first = pd.Series(head[0])
    second = pd.Series(head[1])
    rest = pd.Series(head[2:].ravel())
    coded = rest.str.fullmatch(r"[A-Z]{1,2}|-|not [A-Z]{2}|").to_numpy(bool).reshape(head[2:].shape).all(axis=0)
    called = (np.char.isupper(head[2:]) & (head[2:] != "NA")).any(axis=0)
    if (first.str.fullmatch(r"(?i:chr)?\d+[A-Za-z]?").to_numpy(bool) & coded & called).sum() < 2:
        return None
    is_marker = (head[0] != "") & coded
    position = pd.to_numeric(second[is_marker].str.replace(",", "."), errors="coerce")
    body = table.iloc[1 + int(position.notna().any()) :]
    codes, back = np.unique(body.loc[:, is_marker].to_numpy(str), return_inverse=True)
    doses = _doses([str(code) for code in codes], path)
    calls = np.array([doses[code] for code in codes], np.int8)[back.reshape(len(body), -1)]
    samples = body.loc[:, ~is_marker].rename(columns=lambda name: "IID" if name.lower() == "id" else name)
    return Genotypes(_in_memory(calls.T), _markers(table.columns[is_marker], first[is_marker], position), samples)


def _doses(codes: list[str], path: Path) -> dict[str, int]:
    """Map R/qtl's codes to doses, with −1 for missing. C and D (not A, not B) count as missing."""
    unknown = dict.fromkeys(("", "-", "NA", "not AA", "not BB", "not CC"), -1)
    called = [code for code in codes if code not in unknown]
    if set(called) <= set("AHBCD"):
        return unknown | {"A": 0, "H": 1, "B": 2, "C": -1, "D": -1}
    alleles = sorted(set("".join(called)))
    if len(alleles) == 2 and all(len(code) == 2 for code in called):
        return unknown | {code: code.count(alleles[1]) for code in called}
    raise ValueError(
        f"{path} looks like an R/qtl cross, but has the codes {called[:8]}. Use A, H and B, or AA, AB and BB."
    )
