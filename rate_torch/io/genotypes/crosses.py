"""Experimental crosses in R/qtl's csv format: each marker has a chromosome, perhaps a position, then codes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rate_torch.data.crosses import LONGEST, Cross, expected_doses
from rate_torch.io.genotypes.base import Genotypes, in_memory, is_x, marker_table

_CODE = r"[A-Z]{1,2}|-|not [A-Z]{2}|"
_CHROMOSOME = r"(?i:chr)?\d+[A-Za-z]?"
_UNKNOWN = ("", "-", "NA", "N", "U")

#: The columns whose values decide which X chromosomes an individual can have: its sex and the direction of its cross.
_X_GROUPS = ("sex", "pgm")


def unrotated(cells: pd.DataFrame) -> pd.DataFrame:
    """If the cells hold a cross with a marker in each row, return them with a marker in each column."""
    if min(cells.shape) < 4 or cells.iloc[0, 1] != "":
        return cells
    if not _has_markers(cells.iloc[-2000:, 1:13].to_numpy(object).astype(str).T):
        return cells
    return pd.DataFrame(cells.to_numpy(object).T, range(1, cells.shape[1] + 1), dtype=str)


def cross_in(table: pd.DataFrame, path: Path) -> Genotypes | None:
    """Return the cross that a table holds, if any, with its gaps filled in from the map."""
    if len(table) < 4 or not pd.api.types.is_string_dtype(table.iloc[:, -1]):
        return None
    head = table.head(12).to_numpy(object).astype(str)
    if not _has_markers(head):
        if head[1, 0] == "" and _has_markers(head[1:]):
            raise ValueError(f"{path} looks like an R/qtl cross with a stray row, number {table.index[0]}. Delete it.")
        return None
    is_marker = (head[0] != "") & _are_coded(head)
    position = pd.to_numeric(pd.Series(head[1, is_marker]).str.replace(",", "."), errors="coerce")
    body = table.iloc[1 + int(position.notna().any()) :]
    codes, back = np.unique(body.loc[:, is_marker].to_numpy(str).T, return_inverse=True)
    meanings, other, effect = _meanings([str(code) for code in codes], path)
    allowed = np.array([[dose in meanings[code] for dose in range(3)] for code in codes])[back.reshape(-1, len(body))]
    samples = body.loc[:, ~is_marker].rename(columns=lambda name: "IID" if name.lower() == "id" else name)
    alleles = ([allele] * len(position) for allele in (effect, other))
    markers = marker_table(table.columns[is_marker], head[0, is_marker], position, *alleles)
    calls = np.where(allowed.sum(2) == 1, allowed.argmax(2), -1)
    cross = Cross.of(calls[~is_x(markers["chromosome"])])
    doses = np.where(calls >= 0, calls, _imputed(allowed, calls, markers, samples, cross)).astype(np.float32)
    kind = "an intercross" if cross.is_intercross else "inbred lines" if cross.is_inbred else "a backcross"
    notes = [f"Read as {kind}. Doses count the allele {effect}."]
    if n_gaps := int((calls < 0).sum()):
        notes.append(f"Imputed {n_gaps:,} missing calls, {n_gaps / calls.size:.0%} of all, from the map.")
    unit = "cM" if not position.max() > LONGEST else "bp"
    return Genotypes(in_memory(doses), markers, samples, notes, has_dominance=cross.is_intercross, unit=unit)


def _are_coded(head: NDArray[Any]) -> NDArray[Any]:
    is_code = pd.Series(head[2:].ravel()).str.fullmatch(_CODE).to_numpy(bool)
    return np.logical_and.reduce(is_code.reshape(head[2:].shape))


def _has_markers(head: NDArray[Any]) -> bool:
    """Return whether the first rows below the names are those of a cross."""
    called = (np.char.isupper(head[2:]) & (head[2:] != "NA")).any(axis=0)
    return bool((pd.Series(head[0]).str.fullmatch(_CHROMOSOME).to_numpy(bool) & _are_coded(head) & called).sum() >= 2)


def _meanings(codes: list[str], path: Path) -> tuple[dict[str, tuple[int, ...]], str, str]:
    """Return the doses that each code allows, and the two alleles. Doses count the second."""
    called = [code for code in codes if code not in _UNKNOWN and not code.startswith("not ")]
    letters = sorted(set("".join(called)))
    homozygotes = [letter for letter in letters if letter != "H"]
    meanings: dict[str, tuple[int, ...]]
    if len(letters) == 2 and all(len(code) == 2 for code in called):
        first, second = letters
        meanings = {code: (code.count(second),) for code in called}
    elif set(called) <= set("AHBCD") and ({"A", "B"} <= set(called) or set(homozygotes) <= {"A", "B"}):
        first, second = "A", "B"
        meanings = {"A": (0,), "H": (1,), "B": (2,), "C": (1, 2), "D": (0, 1)}
    elif len(homozygotes) <= 2 and all(len(code) == 1 for code in called):  # the strains' initials, such as B, H and D
        first, second = [*homozygotes, "other"][:2]
        meanings = {first: (0,), "H": (1,), second: (2,)}
    else:
        raise ValueError(
            f"{path} looks like an R/qtl cross, but has the codes {called[:8]}. Use A, H and B, or AA, AB and BB."
        )
    meanings |= {f"not {2 * first}": (1, 2), f"not {2 * second}": (0, 1)}
    return dict.fromkeys(codes, (0, 1, 2)) | meanings, first, second


def _imputed(
    allowed: NDArray[Any], calls: NDArray[Any], markers: pd.DataFrame, samples: pd.DataFrame, cross: Cross
) -> NDArray[Any]:
    doses = np.zeros(calls.shape)
    position = markers["position"].to_numpy()
    keys = [samples[name].to_numpy(str) for name in samples if str(name).lower() in _X_GROUPS]
    x_groups = samples.groupby(keys).indices.values() if keys else [np.arange(len(samples))]
    for own in map(np.asarray, markers.groupby("chromosome").indices.values()):
        own = own[position[own].argsort(kind="stable")] if np.isfinite(position[own]).all() else own
        if not is_x(markers["chromosome"].iloc[own[:1]])[0]:
            doses[own] = expected_doses(allowed[own], position[own], cross)
            continue
        for rows in x_groups:
            block = np.ix_(own, np.asarray(rows))
            doses[block] = expected_doses(allowed[block], position[own], Cross.of(calls[block], cross.is_inbred))
    return doses
