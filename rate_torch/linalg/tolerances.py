"""Where a number is taken for zero, and why."""

import torch

EPS = torch.finfo(torch.float64).eps

#: A sum of products in float64 is right to about this share of its size. A smaller difference is rounding.
CANCELLATION = 1e-12

#: Columns whose Gram matrix has a relative eigenvalue below this are linearly dependent. It is the square of 1e-5,
#: which leaves room for copies of a column that were made in float32.
DEPENDENCE = 1e-10

#: Scores that agree to this share are tied. Copies of a column that were made in float32 differ by less.
TIE = 1e-5

#: Stands in for 0 in a divisor or a logarithm.
TINY = 1e-300


def precision(dtype: torch.dtype) -> float:
    """Return the relative rounding error of values in a dtype. Integers are as exact as float64."""
    return torch.finfo(dtype if dtype.is_floating_point else torch.float64).eps


def input_rounding(dtype: torch.dtype) -> float:
    """Return the relative gap that rounding can put between equal inputs. Half precision counts as float32."""
    return 2 * min(precision(dtype), precision(torch.float32))


def rank_cutoff(size: int, dtype: torch.dtype) -> float:
    """Return the eigenvalue of a Gram matrix, relative to the largest, that rounding alone can produce."""
    from_decomposition = max(size, 100) * EPS
    return max(from_decomposition, input_rounding(dtype) ** 2)
