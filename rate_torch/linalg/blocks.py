"""Products that are added up block by block, and the leading parts of a matrix or a vector."""

from collections.abc import Iterable

import torch
from torch import Tensor

from rate_torch.linalg.tolerances import TIE

#: Entries in one working block: 16 MB of float64.
BLOCK = 2**21

#: The rows of a Gram matrix to compute in one product: enough for full speed, few enough to skip most of a triangle.
_STRIP = 256


def block_length(width: int) -> int:
    """Return how many vectors of ``width`` entries to work on at once."""
    return max(BLOCK // max(width, 1), _STRIP)


def concatenated(parts: Iterable[Tensor], length: int) -> Tensor:
    """Join results along their first axis as they come.

    Small results that pile up between large freed blocks stop the allocator from reusing those, and cost gigabytes.
    """
    whole, start = None, 0
    for part in parts:
        whole = part.new_empty(length, *part.shape[1:]) if whole is None else whole
        whole[start : start + len(part)] = part
        start += len(part)
    assert whole is not None
    return whole


class Gram:
    """A running sum of ``block @ block.T``. Only the lower triangle is computed, which halves the work."""

    def __init__(self, size: int, device: torch.device, dtype: torch.dtype = torch.float64) -> None:
        self.lower = torch.zeros(size, size, dtype=dtype, device=device)

    def add(self, block: Tensor) -> "Gram":
        add_lower_product(self.lower, block)
        return self

    def matrix(self) -> Tensor:
        """Return the sum. It shares its memory with ``lower``, so that a large one is held once."""
        lower = self.lower
        for start in range(0, len(lower), _STRIP):
            strip = slice(start, start + _STRIP)
            corner = lower[strip, strip].tril()
            lower[strip, strip] = corner + corner.tril(-1).T
            lower[strip, strip.stop :] = lower[strip.stop :, strip].T
        return lower


def add_lower_product(matrix: Tensor, block: Tensor, weight: float = 1.0) -> None:
    """Add a multiple of ``block @ block.T`` to a matrix. Only its lower triangle is right afterwards."""
    strip = _STRIP if len(block) > 4 * _STRIP else _STRIP // 2
    for start in range(0, len(block), strip):
        stop = start + strip
        matrix[start:stop, :stop].addmm_(block[start:stop], block[:stop].T, alpha=weight)


def gram_of(block: Tensor) -> Tensor:
    """Return ``block @ block.T``."""
    return Gram(len(block), block.device).add(block).matrix()


def leading_eigen(matrix: Tensor, *, relative: float, absolute: float = 0.0) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues that pass both cut-offs, largest first, and their eigenvectors as columns."""
    values, vectors = torch.linalg.eigh(matrix)
    dropped = int((values <= max(relative * float(values[-1]), absolute)).sum())
    return values[dropped:].flip(0), vectors[:, dropped:].flip(1)


def top_with_ties(scores: Tensor, count: int) -> Tensor:
    """Return the positions of the ``count`` largest positive scores, and of any that tie with the last.

    Keeping ties makes a cut treat duplicated columns alike, wherever they stand in X.
    """
    if len(scores) == 0:
        return scores.long()
    last = scores.topk(min(count, len(scores))).values[-1]
    return ((scores >= last * (1 - TIE)) & (scores > 0)).nonzero()[:, 0]
