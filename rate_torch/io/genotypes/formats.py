"""Which genotype format a file's name stands for."""

import re
from collections.abc import Callable
from pathlib import Path

from rate_torch.io.genotypes.base import Genotypes
from rate_torch.io.genotypes.bimbam import open_bimbam
from rate_torch.io.genotypes.hapmap import open_hapmap
from rate_torch.io.genotypes.plink import open_bed, open_pgen, open_raw
from rate_torch.io.genotypes.vcf import open_vcf

_READERS: dict[str, Callable[[Path], Genotypes | None]] = {
    r"\.(bed|bim|fam)": open_bed,
    r"\.(pgen|pvar|psam)": open_pgen,
    r"\.raw": open_raw,
    r"\.(vcf|bcf|vcf\.bgz)": open_vcf,
    r"\.(geno|bimbam)|[._]geno\.txt": open_bimbam,
    r"[._](hmp|hapmap)(\.(txt|tsv|csv))?": open_hapmap,
}

_OXFORD = "{path} ref-first --sample {stem}.sample --make-pgen --out {stem}"

#: The formats that are not read, and what converts each.
_OTHERS = {
    r"\.(ped|map)": ("PLINK's text format", "plink --file {stem} --make-bed --out {stem}"),
    r"\.(tped|tfam)": ("PLINK's transposed text format", "plink --tfile {stem} --make-bed --out {stem}"),
    r"\.lgen": ("PLINK's long format", "plink --lfile {stem} --make-bed --out {stem}"),
    r"\.traw": (
        "PLINK's transposed dosage format",
        "plink2 --import-dosage {path} id-delim=_ skip0=1 skip1=2 chr-col-num=1 pos-col-num=4 ref-first "
        "--fam {stem}.fam --make-pgen --out {stem}",
    ),
    r"\.bgen": ("Oxford's BGEN format", f"plink2 --bgen {_OXFORD}"),
    r"\.gen": ("Oxford's GEN format", f"plink2 --gen {_OXFORD}"),
    r"\.haps?": ("Oxford's haplotype format", f"plink2 --haps {_OXFORD}"),
    r"\.(eigenstratgeno|snp|ind)": ("EIGENSOFT's format", "convertf -p PARAMETERS, with outputformat: PACKEDPED"),
    r"\.gds": ("the GDS format", """Rscript -e 'SeqArray::seqGDS2VCF("{path}", "{stem}.vcf.gz")'"""),
}


def open_genotypes(path: Path) -> Genotypes | None:
    """Open the file, or return None if its name is that of no genotype format."""
    for suffix in (".bed", ".pgen"):  # PLINK's users name a set of files by their stem
        if not path.exists() and Path(f"{path}{suffix}").exists():
            path = Path(f"{path}{suffix}")
    for ending, (name, command) in _OTHERS.items():
        if stem := _stem(path, ending):
            conversion = command.format(path=path, stem=stem)
            raise ValueError(f"{path} is in {name}, which is not read. Convert it with: {conversion}")
    return next((read(path) for ending, read in _READERS.items() if _stem(path, ending)), None)


def _stem(path: Path, ending: str) -> str | None:
    match = re.fullmatch(rf"(.+?)({ending})(\.gz)?", str(path), re.IGNORECASE)
    return match and match[1]
