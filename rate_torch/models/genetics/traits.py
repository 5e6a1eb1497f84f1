"""Checking the traits, the covariates and the shared environments of a mixed model."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from rate_torch._base.arrays import as_tensor
from rate_torch.inputs.categories import complete_codes
from rate_torch.linalg.tolerances import precision
from rate_torch.models.covariates import Covariates
from rate_torch.models.inputs import targets

#: The fewest samples with a trait, beyond the number of fixed effects.
_FEWEST_DEGREES = 8


def covariate_basis(covariates: Any, n_rows: int, device: torch.device) -> Tensor:
    if covariates is None:
        return torch.full((n_rows, 1), n_rows**-0.5, dtype=torch.float64, device=device)
    return Covariates(covariates, n_rows, device).basis


def trait_columns(y: Any, basis: Tensor) -> list[tuple[Tensor, bool]]:
    """Return each trait, and whether it has two values. Those become 0 and 1, and others are centred."""
    values = as_tensor(y, "y")
    traits = []
    for column in values.T if values.ndim == 2 and len(values) == len(basis) else [values]:
        trait = targets(column, len(basis), basis.device, several=False, allow_missing=True)[:, 0]
        known = ~trait.isnan()
        if known.sum() < basis.shape[1] + _FEWEST_DEGREES:
            raise ValueError(
                f"A trait has only {int(known.sum())} values, for {basis.shape[1]} fixed effects. Use more samples or "
                "fewer covariates."
            )
        trait = trait - trait[known].mean()
        fitted = basis[known] @ (torch.linalg.pinv(basis[known]) @ trait[known])
        if (trait[known] - fitted).norm() < precision(torch.float32) * trait[known].norm():
            raise ValueError("The covariates explain all of y. Check that the target is not among them.")
        has_cases = len(trait[known].unique()) == 2
        traits.append((trait.where(~known, (trait > 0).double()) if has_cases else trait, has_cases))
    return traits


def shared_levels(shared: Any, n_rows: int, device: torch.device) -> dict[str, Tensor]:
    """Number the levels of each shared environment."""
    if shared is None:
        return {}
    table = pd.DataFrame(shared.tolist() if isinstance(shared, Tensor) else shared)
    levels = {}
    for name, labels in table.items():
        name = "shared" if name == 0 else str(name)
        codes = complete_codes(labels, n_rows, "shared")
        if not _is_grouping(codes):
            raise ValueError(
                f"The shared environment {name!r} has one level for all samples, or one for each, so its effect cannot "
                "be estimated. Leave it out."
            )
        levels[name] = codes.to(device)
    return levels


def family_levels(families: Any, n_rows: int, device: torch.device) -> list[Tensor]:
    """Return the families' numbers, unless they say nothing, as when each sample is its own."""
    if families is None:
        return []
    codes = complete_codes(families, n_rows, "families")
    return [codes.to(device)] * _is_grouping(codes)


def _is_grouping(codes: Tensor) -> bool:
    return 1 < int(codes.max()) + 1 < len(codes)
