"""HapMap files, as TASSEL and GAPIT write them: eleven columns on the marker, then a call for each sample."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rate_torch.io.files import read_text
from rate_torch.io.genotypes.base import MANY_ALLELES, Genotypes, in_memory, left_out, marker_table, named_samples

_LEADING = 11

#: IUPAC's letter for each genotype. TASSEL writes 0 for a heterozygous indel.
_ONE_LETTER = str.maketrans(
    {letter: 2 * letter for letter in "ACGTN+-"}
    | {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "0": "+-"}
)


def open_hapmap(path: Path) -> Genotypes:
    text = read_text(path).replace('"', "")
    header, *lines = (line for line in text.splitlines() if line.strip() and not line.startswith("##"))
    separator = next((mark for mark in "\t," if mark in header), None)
    ids = [name.strip() for name in header.rstrip(", \t").split(separator)[_LEADING:]]
    doses, records = [], []
    for number, line in enumerate(lines, 2):
        cells = line.rstrip(", \t").split(separator)
        calls = "".join(cells[_LEADING:]).replace("/", "").replace(" ", "").upper()
        calls = calls.translate(_ONE_LETTER) if len(calls) == len(ids) else calls
        if len(cells) != _LEADING + len(ids) or len(calls) != 2 * len(ids) or not calls.isascii() or not ids:
            raise ValueError(
                f"{path} is cut off, or is not in the HapMap format at row {number}. After eleven columns it needs a "
                "call for each sample, all like AG or all like R, with NN or N for a gap."
            )
        if counted := _counted(calls, cells[1]):
            doses.append(counted[0])
            records.append((cells[0].strip(), cells[2].strip(), cells[3], *counted[1:]))
    if not doses:
        raise ValueError(f"{path} has no HapMap marker with two alleles.")
    names, chromosome, position, *alleles = zip(*records, strict=True)
    markers = marker_table(names, chromosome, pd.to_numeric(pd.Series(position), errors="coerce"), *alleles)
    notes = left_out({MANY_ALLELES: len(lines) - len(doses)})
    return Genotypes(in_memory(np.stack(doses)), markers, named_samples(ids), notes)


def _counted(calls: str, listed: str) -> tuple[NDArray[Any], str, str] | None:
    """Return the doses of the second listed allele, that allele and the other. A dash is a gap unless it is listed."""
    seen = set(calls) - {"N", "0"} - ({"-"} - set(listed))
    if len(seen) != 2:
        return None
    other, effect = sorted(seen, key=lambda allele: (listed.find(allele), allele))
    letters = np.frombuffer(calls.encode(), np.uint8)
    copies, others = ((letters[::2] == ord(a)).astype(np.int8) + (letters[1::2] == ord(a)) for a in (effect, other))
    return np.where(copies + others == 2, copies, -1).astype(np.int8), effect, other
