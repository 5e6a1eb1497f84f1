"""Putting a user's files together: features, a target, covariates and groups, with a record of each step."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from rate_torch._base.arrays import as_rows
from rate_torch.io.draws import ARRAYS, read_array
from rate_torch.io.encoding import encode, usable_columns
from rate_torch.io.genotypes import cross_in, open_genotypes
from rate_torch.io.joining import join_phenotypes, read_groups
from rate_torch.io.markers import Markers
from rate_torch.io.tables import as_labels, find_column, parsed, read_table
from rate_torch.linalg.design import standardised
from rate_torch.linalg.source import Matrix

MAX_CLASSES = 50

#: Genotypes with no more calls than this are held in memory.
_HELD_CALLS = 2**25


@dataclass(frozen=True)
class StudyRequest:
    """The files and the columns that the user names. The last three hold names, or lists of them with commas."""

    data: Path
    target: str | None = None
    pheno: Path | None = None
    groups: Path | None = None
    min_maf: float = 0.01
    covariates: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()


@dataclass
class Study:
    """What a model is fitted to.

    Attributes:
        groups: The columns of each one-hot feature and of each of the user's groups.
        y: The target, or the number of its class.
        classes: The target's levels, if it is categorical.
        covariates: Parsed, one row for each row of X.
        positions: ``chromosome`` and ``position`` by feature, where known.
    """

    X: Matrix
    names: list[str]
    groups: dict[str, list[str]]
    notes: list[str]
    target: str = ""
    y: Tensor = field(default_factory=lambda: torch.empty(0))
    classes: list[str] = field(default_factory=list)
    covariates: dict[str, pd.Series] = field(default_factory=dict)
    positions: pd.DataFrame | None = None

    def rows(self, index: Tensor) -> Matrix:
        return self.X.at(index) if isinstance(self.X, Markers) else self.X[:, :][index]

    def prepared(self, device: torch.device, *, standardise: bool, in_memory: bool) -> "Study":
        X = self.X
        if isinstance(X, Markers):
            X = replace(X, device=device, standardise=standardise)
            return replace(
                self, X=X[:, :] if in_memory or X.shape[1] <= len(X) or X.shape.numel() <= _HELD_CALLS else X
            )
        X = X[:, :].to(device)
        return replace(self, X=standardised(X) if standardise else X)


def load_study(request: StudyRequest, *, need_header: bool = True) -> Study:
    genotypes = open_genotypes(request.data)
    if genotypes is None:
        table = _table(request.data, need_header)
        genotypes = cross_in(table, request.data)
    table = table if genotypes is None else genotypes.samples
    notes = list(genotypes.notes if genotypes else ())
    used = np.arange(len(table))
    key = None
    # The data's own columns, and every column that an option may name.
    own = described = {str(name): column for name, column in table.items()}
    if request.pheno is not None:
        joined, matched, key, join_notes = join_phenotypes(table, request.pheno)
        notes = notes + join_notes
        used = used[matched]
        own = {name: column[matched] for name, column in own.items()}
        described = own | {str(name): column for name, column in joined.items()}
    if request.target is not None and not described.keys() - {"IID"}:
        raise ValueError(f"{request.data} holds no traits. Pass a table of them with --pheno.")

    markers = genotypes.markers.index.tolist() if genotypes else []
    categorical = named_columns(request.categorical, list(described), "--categorical")
    covariates = named_columns(request.covariates, list(described), "--covariates")
    excluded = {*named_columns(request.exclude, [*described, *markers], "--exclude"), *covariates, key}

    def values_of(name: str) -> pd.Series:
        values = as_labels(described[name]) if name in categorical else parsed(described[name])
        return _without_plink_code(values) if genotypes else values

    study = Study(torch.empty(0), [], {}, notes)
    known = np.ones(len(used), bool)
    if request.target is not None:
        study.target = find_column(request.target, described, "--target")
        excluded.add(study.target)
        known = _set_target(study, values_of(study.target))
    study.covariates = {name: values_of(name)[known] for name in covariates}

    if genotypes is None:
        features = {name: column for name, column in own.items() if name not in excluded}
        columns, left_out = usable_columns(features, categorical)
        encoded = encode(columns if known.all() else {name: values[known] for name, values in columns.items()})
        study.X, study.names, study.groups = encoded.X, encoded.names, encoded.groups
        notes += left_out + encoded.notes
    else:
        X, quality = Markers.filtered(genotypes, used[known], request.min_maf)
        study.X = X = replace(X, kept=X.kept[~genotypes.markers.index[X.kept].isin(excluded)])
        places = genotypes.markers.iloc[X.kept]
        study.names = places.index.tolist()
        study.positions = places if places["chromosome"].notna().any() else None
        notes += quality
    if request.groups is not None:
        _add_groups(study, request.groups)
    return study


def _table(path: Path, need_header: bool) -> pd.DataFrame:
    if path.suffix.lower() not in ARRAYS:
        return read_table(path, need_header=need_header)
    rows = as_rows(read_array(path)).flatten(1).double()
    return pd.DataFrame(rows.numpy(), range(1, len(rows) + 1), [f"x{j}" for j in range(rows.shape[1])])


def named_columns(given: Sequence[str], names: list[str], option: str) -> list[str]:
    """Return the columns that an option's values name, each value being one name or several with commas."""
    wanted = [part for item in given for part in ([item] if item in names else item.split(",")) if part.strip()]
    return [find_column(name, names, option) for name in wanted]


def _without_plink_code(values: pd.Series) -> pd.Series:
    """Take −9 for missing, as PLINK does, unless the other values reach down to it."""
    if pd.api.types.is_numeric_dtype(values) and not ((values < -7) & (values != -9) & (values % 1 == 0)).any():
        return values.mask(values == -9)
    return values


def _set_target(study: Study, values: pd.Series) -> NDArray[Any]:
    """Store the target's known values, and return which rows have one."""
    known = values.notna().to_numpy(bool)
    name = study.target
    if not known.all():
        study.notes.append(f"Dropped {(~known).sum():,} of {len(known):,} rows with no value of {name}.")
    values = values[known]
    if len(values) < 20:
        raise ValueError(f"Only {len(values)} rows have a value of {name!r}, and at least 20 are needed.")
    if values.nunique() < 2:
        raise ValueError(f"The target {name!r} is constant, so there is nothing to explain. Check --target.")
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        study.y = torch.tensor(values.to_numpy(float))
        return known
    codes, levels = pd.factorize(values, sort=True)
    if len(levels) > min(MAX_CLASSES, len(values) / 3):
        raise ValueError(
            f"The target {name!r} is text with {len(levels):,} different values, which is too many classes."
        )
    study.y = torch.tensor(codes)
    study.classes = [f"{v:g}" if isinstance(v, float) else v for v in levels]
    return known


def _add_groups(study: Study, path: Path) -> None:
    one_hot = {column for columns in study.groups.values() for column in columns}
    groups, notes = read_groups(path, [*study.groups, *(name for name in study.names if name not in one_hot)])
    grouped = {feature for members in groups.values() for feature in members}
    alone = {name: columns for name, columns in study.groups.items() if name not in grouped}
    if clashes := alone.keys() & groups.keys():
        raise ValueError(f"The group {clashes.pop()!r} in {path} has the name of a column. Rename it.")
    study.notes += [f"Scored {len(grouped):,} features in {len(groups):,} groups.", *notes]
    study.groups = {
        name: [c for f in members for c in study.groups.get(f, [f])] for name, members in groups.items()
    } | alone
    if study.positions is not None:  # a group stands where its middle marker does
        middles = study.positions.loc[[members[len(members) // 2] for members in groups.values()]].set_axis(
            list(groups)
        )
        study.positions = pd.concat([middles, study.positions.drop(index=[*grouped, *groups], errors="ignore")])
