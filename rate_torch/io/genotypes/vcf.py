"""VCF and BCF files, with calls of any ploidy or with dosages."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rate_torch.io.files import require_file
from rate_torch.io.genotypes.base import (
    FILTERED,
    MANY_ALLELES,
    Genotypes,
    in_memory,
    left_out,
    marker_table,
    named_samples,
)

_MOST_CALLS = 2**31

#: The empty block that ends a complete file of bgzip. Its first bytes start every block.
_LAST_BLOCK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")

#: cyvcf2 pads a call that has fewer alleles than the others with this.
_NO_ALLELE = -2


def open_vcf(path: Path) -> Genotypes:
    try:
        import cyvcf2
    except ImportError as error:
        raise ValueError("Reading VCF needs the extra `vcf`. In the checkout, run: pip install '.[vcf]'") from error
    require_file(path, None)
    _require_last_block(path)
    doses: list[NDArray[Any]] = []
    records, ploidies = [], set()
    skipped: Counter[str] = Counter()
    with suppress(AttributeError):  # versions for NumPy 1 lack it, and print their warnings
        cyvcf2.cyvcf2.set_htslib_log_level(0)
    try:
        file = cyvcf2.VCF(str(path))
        ids = file.samples
        for variant in file if ids else ():
            if len(variant.ALT) != 1 or variant.FILTER:
                skipped[MANY_ALLELES if len(variant.ALT) != 1 else FILTERED] += 1
                continue
            own, ploidy = _doses(variant)
            doses.append(own)
            ploidies |= {ploidy} if (own >= 0).any() else set()
            records.append((variant.ID, variant.CHROM, variant.POS, variant.ALT[0], variant.REF))
            if len(doses) * len(ids) > _MOST_CALLS:
                raise MemoryError(f"{path} has over 2 billion calls. Convert it with plink2 --vcf {path} --make-pgen.")
    except MemoryError:
        raise
    except Exception as error:  # cyvcf2 raises plain Exception
        raise ValueError(f"{path} is cut off or is not a valid VCF file. ({error})") from error
    notes = left_out(skipped)
    if not ploidies:
        raise ValueError(" ".join([f"{path} has no usable marker with genotypes.", *notes]))
    if len(ploidies) > 1:
        raise ValueError(f"The markers of {path} have the ploidies {sorted(ploidies)}. Put each in a file of its own.")
    ploidy = ploidies.pop()
    by_marker = np.stack(doses)
    notes += ["Used the dosages, DS, in place of the calls."] * (by_marker.dtype.kind == "f")
    notes += [f"The ploidy is {ploidy}, so doses run from 0 to {ploidy}."] * (ploidy > 2)
    return Genotypes(in_memory(by_marker), marker_table(*zip(*records, strict=True)), named_samples(ids), notes, ploidy)


def _doses(variant: Any) -> tuple[NDArray[Any], int]:
    """Return the doses, with −1 for a gap, and the ploidy. As in PLINK, a haploid call counts as a homozygous one."""
    doses, ploidy = None, 2
    if "GT" in variant.FORMAT:
        alleles = variant.genotype.array()[:, :-1].T.copy()
        ploidy = max(len(alleles), 2)
        copies = ploidy / (alleles != _NO_ALLELE).sum(0).clip(1)
        doses = np.where((alleles == -1).any(0), -1, (alleles == 1).sum(0) * copies)
    if "DS" not in variant.FORMAT:
        if doses is None:
            raise ValueError(f"the marker at {variant.CHROM}:{variant.POS} has neither GT nor DS")
        return doses.astype(np.int8 if (doses % 1 == 0).all() else np.float16), ploidy
    dosages = variant.format("DS")[:, 0] * (1 if doses is None else copies)
    if (dosages > ploidy + 0.01).any():
        raise ValueError(f"a dosage at {variant.CHROM}:{variant.POS} is above the ploidy, {ploidy}")
    return np.where(dosages >= 0, dosages, -1 if doses is None else doses).astype(np.float16), ploidy


def _require_last_block(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(16)
        file.seek(max(path.stat().st_size - len(_LAST_BLOCK), 0))
        if start[:4] + start[12:] == _LAST_BLOCK[:4] + _LAST_BLOCK[12:16] and file.read() != _LAST_BLOCK:
            raise ValueError(f"{path} is cut off: it lacks the block with which bgzip ends a file. Copy it again.")
