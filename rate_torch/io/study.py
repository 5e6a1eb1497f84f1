"""Putting a user's files together: features, a target, covariates and groups, with a record of each step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import torch
from numpy.typing import NDArray
from torch import Tensor

from rate_torch._base.arrays import as_rows
from rate_torch.io.cells import as_labels, as_text, listed, parsed
from rate_torch.io.draws import ARRAYS, read_array
from rate_torch.io.encoding import FEWEST_SUBJECTS, encode, sort_columns, without_wild_values
from rate_torch.io.genotypes import cross_in, open_genotypes
from rate_torch.io.joining import join_phenotypes, read_groups
from rate_torch.io.markers import Markers
from rate_torch.io.tables import find_column, read_table
from rate_torch.linalg.design import standardised
from rate_torch.linalg.source import Matrix

MAX_CLASSES = 50

#: The fewest rows to work on, and the fewest in the second largest class, which is one for each fold.
_FEWEST_ROWS, _FEWEST_CASES = 20, 5

#: Genotypes with no more calls than this are held in memory.
_HELD_CALLS = 2**25


@dataclass(frozen=True)
class StudyRequest:
    """The files and the columns that the user names. A sequence holds names, or lists of them with commas.

    Attributes:
        to_predict: Whether a model will be fitted and tested, which needs subjects, cases and no wild values.
        complete_rows: Whether to drop the rows with gaps, rather than fill them in.
    """

    data: Path
    target: str | None = None
    pheno: Path | None = None
    groups: Path | None = None
    min_maf: float = 0.01
    covariates: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    subject: str | None = None
    to_predict: bool = False
    complete_rows: bool = False


@dataclass
class Study:
    """What a model is fitted to.

    Attributes:
        groups: The columns of each one-hot feature and of each of the user's groups.
        y: The target, or the number of its class.
        classes: The target's levels, if it is categorical.
        covariates: Parsed, one row for each row of X.
        positions: ``chromosome`` and ``position`` by feature, where known.
        gaps: For each numeric feature with many gaps, the column that marks them.
        subjects: The number of each row's subject, if those repeat.
        file_rows: Where each row stands in the file.
        ids: The columns that were left out as ids.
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
    has_genotypes: bool = False
    gaps: dict[str, str] = field(default_factory=dict)
    subjects: Tensor | None = None
    file_rows: Sequence[int] = ()
    ids: Sequence[pd.Series] = ()

    def rows(self, index: Tensor) -> Matrix:
        return self.X.at(index.cpu()) if isinstance(self.X, Markers) else self.X[:, :][index]

    def prepared(self, device: torch.device, *, standardise: bool) -> "Study":
        X = self.X
        if isinstance(X, Markers):
            X = replace(X, device=device, standardise=standardise)
            return replace(self, X=X[:, :] if X.shape[1] <= len(X) or X.shape.numel() <= _HELD_CALLS else X)
        X = X[:, :].to(device)
        return replace(self, X=standardised(X.double()) if standardise else X)


def load_study(request: StudyRequest, *, need_header: bool = True) -> Study:
    study = _study(request, need_header)
    pyarrow.default_memory_pool().release_unused()  # the cells' text, which is several times the size of X
    return study


def _study(request: StudyRequest, need_header: bool) -> Study:
    genotypes = open_genotypes(request.data)
    if genotypes is None:
        table = _table(request, need_header)
        genotypes = cross_in(table, request.data)
    table = table if genotypes is None else genotypes.samples
    notes = list(genotypes.notes if genotypes else table.attrs.pop("notes", ()))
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
    subject = request.subject and find_column(request.subject, described, "--subject")

    def values_of(name: str) -> pd.Series:
        values = as_labels(described[name]) if name in categorical else parsed(described[name])
        return _without_plink_code(values) if genotypes else values

    study = Study(torch.empty(0), [], {}, notes, has_genotypes=genotypes is not None)
    known = np.ones(len(used), bool)
    if request.target is not None:
        study.target = find_column(request.target, described, "--target")
        excluded.add(study.target)
        known = _set_target(study, values_of(study.target), request.to_predict)
    study.covariates = {name: values_of(name)[known] for name in covariates}

    if genotypes is None:
        columns = sort_columns(
            {n: column for n, column in own.items() if n not in excluded and n != subject}, categorical
        )
        notes += columns.notes
        subject = subject or columns.subject
        known = _complete_rows(columns.features, notes) if request.complete_rows else known
        features = columns.features if known.all() else {n: values[known] for n, values in columns.features.items()}
        notes += without_wild_values(features) if request.to_predict else []
        encoded = encode(features)
        study.X, study.names, study.groups, study.gaps = encoded.X, encoded.names, encoded.groups, encoded.gaps
        study.ids = list(columns.ids.values())
        notes += encoded.notes
    else:
        X, quality = Markers.filtered(genotypes, used[known], request.min_maf)
        study.X = X = replace(X, kept=X.kept[~genotypes.markers.index[X.kept].isin(excluded)])
        places = genotypes.markers.iloc[X.kept]
        study.names = places.index.tolist()
        study.positions = places if places["chromosome"].notna().any() else None
        notes += quality
    study.file_rows = table.index[used[known]].tolist()
    if subject is not None and request.to_predict:
        _set_subjects(study, as_text(described[subject])[known])
    if request.groups is not None:
        _add_groups(study, request.groups)
    return study


def _table(request: StudyRequest, need_header: bool) -> pd.DataFrame:
    if request.data.suffix.lower() not in ARRAYS:
        needed = {request.target, request.subject, *request.covariates}
        unread = {*request.exclude, *(part for item in request.exclude for part in item.split(","))} - needed
        return read_table(request.data, need_header=need_header, unread=unread)
    rows = as_rows(read_array(request.data)).flatten(1).double()
    return pd.DataFrame(rows.numpy(), range(1, len(rows) + 1), [f"x{j}" for j in range(rows.shape[1])])


def _complete_rows(columns: Mapping[str, pd.Series], notes: list[str]) -> NDArray[Any]:
    """Mark the rows with no gap. A filled-in cause would leave its effects seeming to act on each other."""
    missing = pd.DataFrame(columns).isna()
    complete = ~missing.any(axis=1).to_numpy()
    if not complete.all():
        where = listed([f"{name} ({n:,})" for name, n in missing.sum().sort_values(ascending=False).items() if n])
        if complete.sum() < _FEWEST_ROWS:
            raise ValueError(
                f"Only {complete.sum()} rows have no gaps. Leave out the worst columns with --exclude: {where}."
            )
        notes.append(f"Dropped {(~complete).sum():,} of {len(complete):,} rows with gaps, in {where}.")
    return complete


def _set_subjects(study: Study, labels: pd.Series) -> None:
    codes = pd.factorize(labels)[0]
    n_named = codes.max() + 1
    codes[codes < 0] = n_named + np.arange((codes < 0).sum())  # a row with no label is a subject of its own
    if (n_subjects := codes.max() + 1) < FEWEST_SUBJECTS:
        raise ValueError(
            f"{labels.name!r} names {n_subjects} subjects, and at least {FEWEST_SUBJECTS} are needed. To adjust for "
            "so few, name it with --covariates."
        )
    study.subjects = torch.tensor(codes)
    study.notes.append(
        f"{labels.name or 'The first column'} names {n_subjects:,} subjects. Each one's rows stay in one fold."
    )


def named_columns(given: Sequence[str], names: list[str], option: str) -> list[str]:
    """Return the columns that an option's values name, each value being one name or several with commas."""
    wanted = [part for item in given for part in ([item] if item in names else item.split(",")) if part.strip()]
    return [find_column(name, names, option) for name in wanted]


def _without_plink_code(values: pd.Series) -> pd.Series:
    """Take −9 for missing, as PLINK does, unless the other values reach down to it."""
    if pd.api.types.is_numeric_dtype(values) and not ((values < -7) & (values != -9) & (values % 1 == 0)).any():
        return values.mask(values == -9)
    return values


def _set_target(study: Study, values: pd.Series, to_predict: bool) -> NDArray[Any]:
    """Store the target's known values, and return which rows have one."""
    known = values.notna().to_numpy(bool)
    name = study.target
    if not known.all():
        study.notes.append(f"Dropped {(~known).sum():,} of {len(known):,} rows with no value of {name}.")
    values = values[known]
    if len(values) < _FEWEST_ROWS:
        raise ValueError(f"Only {len(values)} rows have a value of {name!r}, and at least {_FEWEST_ROWS} are needed.")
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


def _add_groups(study: Study, path: Path) -> None:
    one_hot = {column for columns in study.groups.values() for column in columns}
    groups, notes = read_groups(path, [*study.groups, *(name for name in study.names if name not in one_hot)])
    grouped = {feature for members in groups.values() for feature in members}
    alone = {name: columns for name, columns in study.groups.items() if name not in grouped}
    if clashes := alone.keys() & groups.keys():
        raise ValueError(f"The group {clashes.pop()!r} in {path} has the name of a column. Rename it.")
    study.gaps = {name: column for name, column in study.gaps.items() if name in alone}
    study.notes += [f"Scored {len(grouped):,} features in {len(groups):,} groups.", *notes]
    study.groups = {
        name: [c for f in members for c in study.groups.get(f, [f])] for name, members in groups.items()
    } | alone
    if study.positions is not None:  # a group stands where its middle marker does
        middles = study.positions.loc[[members[len(members) // 2] for members in groups.values()]].set_axis(
            list(groups)
        )
        study.positions = pd.concat([middles, study.positions.drop(index=[*grouped, *groups], errors="ignore")])
