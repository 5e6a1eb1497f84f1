"""The target of a study: its gaps, and whether it is a number or a class."""

import re
from typing import Any

import pandas as pd
import torch
from numpy.typing import NDArray

from rate_torch.io.encoding import without_wild_values
from rate_torch.io.study import Study

MAX_CLASSES = 50

_CASE = "cases?|affected|diseased?|patients?|infected|dead|died"

#: The fewest rows to work on, and the fewest in the second largest class, which is one for each fold.
FEWEST_ROWS, _FEWEST_CASES = 20, 5


def set_target(study: Study, values: pd.Series, to_predict: bool) -> NDArray[Any]:
    """Store the target's known values, and return which rows have one."""
    known = values.notna().to_numpy(bool)
    name = study.target
    if not known.all():
        study.notes.append(f"Dropped {(~known).sum():,} of {len(known):,} rows with no value of {name}.")
    values = values[known]
    if len(values) < FEWEST_ROWS:
        raise ValueError(f"Only {len(values)} rows have a value of {name!r}, and at least {FEWEST_ROWS} are needed.")
    if values.nunique() < 2:
        raise ValueError(f"The target {name!r} is constant, so there is nothing to explain. Check --target.")
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        target = {name: values}
        study.notes += without_wild_values(target) if to_predict else []
        study.y = torch.tensor(target[name].to_numpy(float))
        return known
    codes, levels = pd.factorize(values, sort=True)
    if len(levels) > min(MAX_CLASSES, len(values) / 3):
        raise ValueError(
            f"The target {name!r} is text with {len(levels):,} different values, which is too many classes."
        )
    study.y = torch.tensor(codes)
    study.classes = [f"{v:g}" if isinstance(v, float) else v for v in levels]
    counts = study.y.bincount().topk(2)
    if to_predict and counts.values[1] < _FEWEST_CASES:
        raise ValueError(
            f"The class {study.classes[counts.indices[1]]!r} of {name!r} has only {counts.values[1]} row(s), and "
            f"at least {_FEWEST_CASES} are needed to train and test a model. Add rows, or choose another --target."
        )
    return known


def without_minus_nine(values: pd.Series) -> pd.Series:
    """Take −9 for missing, as PLINK does, unless the other values reach down to it."""
    if pd.api.types.is_numeric_dtype(values) and not ((values < -7) & (values != -9) & (values % 1 == 0)).any():
        return values.mask(values == -9)
    return values


def without_unknown_status(values: pd.Series, notes: list[str]) -> pd.Series:
    """Take 0 for missing beside PLINK's 1 for a control and 2 for a case."""
    if set(values.dropna()) != {0, 1, 2}:
        return values
    notes.append(
        f"{values.name} has PLINK's codes for cases and controls, so its {(values == 0).sum():,} zeros are missing. "
        "If it is a count, add 1 to it."
    )
    return values.mask(values == 0)


def put_cases_second(study: Study) -> None:
    """Effects are on the odds of the second class, and in the alphabet a case comes before a control."""
    if len(study.classes) == 2 and re.fullmatch(_CASE, study.classes[0], re.IGNORECASE):
        study.classes.reverse()
        study.y = 1 - study.y
