"""How much of a trait's variance is additive, pairwise and third-order (equation S10 of the supplement)."""

from dataclasses import dataclass

import pandas as pd
import torch
from scipy.optimize import nnls
from torch import Tensor

from rate_torch._base.arrays import Array
from rate_torch.inputs.categories import complete_codes
from rate_torch.linalg.design import design_of
from rate_torch.linalg.source import Matrix
from rate_torch.linalg.tolerances import DEPENDENCE
from rate_torch.models.gp.kernels import Kernel
from rate_torch.models.inputs import require_dense, targets


@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """The estimates for each component.

    Attributes:
        names: ``additive``, ``pairwise``, ``third_order``, and ``group`` if there is a grouping.
        pve: The proportion of the trait's variance. It is unbiased, and so can be negative.
        se: Its standard error.
        share: Each one's share of their sum, in the fit that allows no negative component. All 0 if none is left.
        n_rows: The number of rows that had a value of the trait.
    """

    names: tuple[str, ...]
    pve: Tensor
    se: Tensor
    share: Tensor
    n_rows: int

    def to_frame(self) -> pd.DataFrame:
        columns = {"pve": self.pve, "se": self.se, "share": self.share}
        return pd.DataFrame({"component": self.names} | {name: values.numpy() for name, values in columns.items()})


def variance_components(X: Array | Matrix, y: Array, *, groups: Array | None = None) -> VarianceComponents:
    """Split the variance of y among the kernels K, K∘K and K∘K∘K, where K = XXᵀ/p on standardised X.

    This is the moment estimator (MQS; Zhou 2017) of GEMMA's ``-vc 1``. It costs one product XXᵀ, and
    holds n × n matrices.

    Args:
        X: Genotypes or other features, shape (n, p).
        y: The trait, shape (n,). Rows where it is NaN are left out, after X has been standardised.
        groups: A label for each row, such as its cage, which adds a component shared within each group. A row
            with a missing label shares it with no other.

    Returns:
        Each component's proportion of the variance, with its standard error.

    >>> X = torch.randn(300, 10)
    >>> bool(variance_components(X, X.sum(1)).pve[0] > 0.8)
    True
    """
    design = design_of(X)
    device = design.X.device
    require_dense(design.n_rows, device, "variance_components")
    y = targets(y, design.n_rows, device, several=False, allow_missing=True)[:, 0]
    known = ~y.isnan()
    K = Kernel("linear", None, 1)(design, design)
    K = K if known.all() else K[known][:, known]
    kernels = {"additive": K, "pairwise": K.square(), "third_order": K.pow(3)}
    if groups is not None:
        codes = complete_codes(groups, len(y), "groups").to(device)[known]
        kernels["group"] = (codes[:, None] == codes).double()

    n = len(K)
    r = n / (n - 1)
    z = (y[known] - y[known].mean()) / y[known].std(correction=0)
    A = [_normalised(kernel) for kernel in kernels.values()]
    S = torch.stack([torch.stack([first.flatten() @ second.flatten() for second in A]) for first in A]) - r * n
    if not S.isfinite().all() or torch.linalg.eigvalsh(S)[0] < DEPENDENCE * S.trace():
        raise ValueError(
            f"The components {list(kernels)} cannot be told from each other and from noise in these data. There "
            "must be several distinct features, and any groups must be neither one for all rows nor one for each."
        )
    U = torch.stack([kernel @ z - r * z for kernel in A], 1)
    pve = torch.linalg.solve(S, z @ U)
    WU = sum((weight * (kernel @ U) for weight, kernel in zip(pve, A, strict=True)), (1 - pve.sum()) * U)
    variance = (S.inverse() @ (2 * U.T @ WU) @ S.inverse()).diagonal()
    if (variance <= 0).any():  # negative estimates made W indefinite, so use its value when nothing is heritable
        variance = torch.where(variance > 0, variance, 2 * S.inverse().diagonal())

    root = torch.linalg.cholesky(S, upper=True).cpu()
    allowed = torch.tensor(nnls(root.numpy(), (root @ pve.cpu()).numpy())[0])
    return VarianceComponents(tuple(kernels), pve.cpu(), variance.sqrt().cpu(), allowed / (allowed.sum() or 1), n)


def _normalised(kernel: Tensor) -> Tensor:
    """Centre the rows and the columns, and scale the diagonal to a mean of 1, in place."""
    means = kernel.mean(0)
    kernel.sub_(means).sub_(means[:, None] - means.mean())
    return kernel.div_(kernel.diagonal().mean())
