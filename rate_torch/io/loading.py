"""Putting a user's files together: features, a target, covariates and groups, with a record of each step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import torch
from numpy.typing import NDArray

from rate_torch._base.arrays import as_rows
from rate_torch.inputs.categories import complete_codes
from rate_torch.io.cells import as_labels, as_text, listed, parsed
from rate_torch.io.draws import ARRAYS, read_array
from rate_torch.io.encoding import FEWEST_SUBJECTS, Sorted, encode, sort_columns, without_wild_values
from rate_torch.io.genotypes.base import Genotypes
from rate_torch.io.genotypes.choosing import chosen_markers, sex_covariates
from rate_torch.io.genotypes.crosses import cross_in, unrotated
from rate_torch.io.genotypes.formats import open_genotypes
from rate_torch.io.genotypes.markers import Markers
from rate_torch.io.groups import read_groups
from rate_torch.io.joining import Joined, join_table, kept_samples, sample_key
from rate_torch.io.study import Study, StudyRequest
from rate_torch.io.tables import find_column, read_table
from rate_torch.io.target import FEWEST_ROWS, put_cases_second, set_target, without_minus_nine, without_unknown_status


def load_study(request: StudyRequest, *, need_header: bool = True) -> Study:
    study = _study(request, need_header)
    pyarrow.default_memory_pool().release_unused()  # the cells' text, which is several times the size of X
    return study


@dataclass
class _Samples:
    """The rows of the data that are ``used``, and every column that an option may name, at those rows."""

    used: NDArray[Any]
    columns: dict[str, pd.Series]
    is_plink: bool

    def keep(self, kept: NDArray[Any]) -> None:
        self.used = self.used[kept]
        if not kept.all():
            self.columns = {name: column[kept] for name, column in self.columns.items()}

    def join(self, joined: Joined) -> None:
        """A column of the file takes the place of any of that name, whatever its letter case."""
        self.keep(joined.matched)
        replaced = {name.casefold() for name in joined.table.columns}
        self.columns = {name: column for name, column in self.columns.items() if name.casefold() not in replaced}
        self.columns |= {str(name): column for name, column in joined.table.items()}


def _study(request: StudyRequest, need_header: bool) -> Study:
    genotypes = open_genotypes(request.data)
    if genotypes is None:
        table = _table(request, need_header)
        genotypes = cross_in(table, request.data)
    table = table if genotypes is None else genotypes.samples
    study = Study(torch.empty(0), [], {}, list(genotypes.notes if genotypes else table.attrs.pop("notes", ())))
    own = {str(name): column for name, column in table.items()}
    samples = _Samples(np.arange(len(table)), own, genotypes is not None and genotypes.is_plink)
    in_covar = _join_side_files(request, table, samples, study.notes)
    names = list(samples.columns)
    if request.target is not None and not set(names) - {"IID"}:
        raise ValueError(f"{request.data} holds no traits. Pass a table of them with --pheno.")

    categorical = named_columns(request.categorical, names, "--categorical")
    covariates = named_columns(request.covariates, names, "--covariates")
    shared = named_columns(request.shared, names, "--shared")
    excluded = named_columns(request.exclude, [*names, *(genotypes.markers.index if genotypes else ())], "--exclude")
    subject = request.subject and find_column(request.subject, names, "--subject")
    study.target = "" if request.target is None else find_column(request.target, names, "--target")
    if not set(covariates) & set(in_covar):
        covariates += [name for name in in_covar if name not in (study.target, subject, *shared, *excluded)]

    def values_of(name: str) -> pd.Series:
        values = as_labels(samples.columns[name]) if name in categorical else parsed(samples.columns[name])
        return without_minus_nine(values) if genotypes else values

    if request.target is not None:
        values = values_of(study.target)
        values = without_unknown_status(values, study.notes) if genotypes and samples.is_plink else values
        samples.keep(set_target(study, values, request.to_predict))
        if genotypes:
            put_cases_second(study)
    study.covariates = {name: values_of(name) for name in covariates}
    study.shared = {name: as_labels(samples.columns[name]) for name in shared}

    if genotypes is not None:
        _set_markers(study, request, genotypes, samples, excluded)
    elif request.extract or request.chromosomes or (request.shared and request.to_predict):
        raise ValueError(f"{request.data} is a table, but --chr, --extract and --shared are for genotypes.")
    else:
        key = sample_key(table) if request.pheno or request.covar else None
        others = {*excluded, *covariates, *shared, study.target, subject, key}
        rows = slice(None) if len(samples.used) == len(table) else samples.used
        features = {name: column.iloc[rows] for name, column in own.items() if name not in others}
        found = _set_features(study, request, sort_columns(features, categorical), samples)
        subject = subject or found
    study.file_rows = table.index[samples.used].tolist()
    if subject is not None and request.to_predict:
        _set_subjects(study, as_text(samples.columns[subject]))
    if request.groups is not None:
        _add_groups(study, request.groups)
    return study


def _join_side_files(request: StudyRequest, table: pd.DataFrame, samples: _Samples, notes: list[str]) -> list[str]:
    """Return the names of the covariate file's columns."""
    names: list[str] = []
    if request.covar is not None:  # first, because it may stand row for row
        joined = join_table(table, request.covar, "covar")
        samples.join(joined)
        notes += joined.notes
        names = [name for name in joined.table.columns if name]
    if request.pheno is not None:
        joined = join_table(table.iloc[samples.used], request.pheno, "pheno")
        samples.join(joined)
        samples.is_plink |= joined.is_plink
        notes += joined.notes
    if request.keep is not None:
        kept = kept_samples(table.iloc[samples.used], request.keep)
        notes.append(f"{request.keep.name} keeps {kept.sum():,} of {len(kept):,} samples.")
        samples.keep(kept)
    return names


def _set_features(study: Study, request: StudyRequest, columns: Sorted, samples: _Samples) -> str | None:
    """Encode a table's columns, and return the one that names its subjects, if any."""
    features = columns.features
    study.notes += columns.notes
    if request.complete_rows:
        complete = _complete_rows(features, study.notes)
        samples.keep(complete)
        features = {name: values[complete] for name, values in features.items()}
    study.notes += without_wild_values(features) if request.to_predict else []
    encoded = encode(features)
    study.X, study.names, study.groups, study.gaps = encoded.X, encoded.names, encoded.groups, encoded.gaps
    study.ids = list(columns.ids.values())
    study.notes += encoded.notes
    return columns.subject


def _set_markers(
    study: Study, request: StudyRequest, genotypes: Genotypes, samples: _Samples, excluded: list[str]
) -> None:
    chosen = chosen_markers(genotypes.markers, request.chromosomes, request.extract)
    request.admit(len(samples.used), len(genotypes.markers))
    markers, notes = Markers.filtered(genotypes, samples.used, request.min_maf, request.min_call_rate)
    study.markers = markers = markers.only(~markers.table.index.isin(excluded))
    study.X = X = markers.only(chosen[markers.kept])
    if not len(X.kept):
        raise ValueError(f"None of the chosen markers is left. {' '.join(notes)} Check --chr, --extract and --exclude.")
    study.notes += notes + [f"Chose {len(X.kept):,} of the {len(markers.kept):,} markers."] * (not chosen.all())
    places = X.table[["chromosome", "position"]]
    study.families = next((samples.columns[name] for name in ("FID", "#FID") if name in samples.columns), None)
    study.names = places.index.tolist()
    study.positions = places if places["chromosome"].notna().any() else None
    for name, labels in sex_covariates(X, samples.columns).items() if study.target else ():
        is_target = pd.Series(study.y).groupby(labels.to_numpy()).nunique().max() == 1
        if name.split()[0] not in (*study.covariates, *excluded) and not is_target:
            study.covariates[name] = labels
            study.notes.append(f"Added {name} to the covariates, because X markers would stand in for it.")


def _table(request: StudyRequest, need_header: bool) -> pd.DataFrame:
    if request.data.suffix.lower() not in ARRAYS:
        needed = {request.target, request.subject, *request.covariates, *request.shared}
        unread = {*request.exclude, *(part for item in request.exclude for part in item.split(","))} - needed
        return read_table(request.data, need_header=need_header, unread=unread, arranged=unrotated)
    rows = as_rows(read_array(request.data)).flatten(1).double()
    return pd.DataFrame(rows.numpy(), range(1, len(rows) + 1), [f"x{j}" for j in range(rows.shape[1])])


def _complete_rows(columns: Mapping[str, pd.Series], notes: list[str]) -> NDArray[Any]:
    """Mark the rows with no gap. A filled-in cause would leave its effects seeming to act on each other."""
    missing = pd.DataFrame(columns).isna()
    complete = ~missing.any(axis=1).to_numpy()
    if not complete.all():
        where = listed([f"{name} ({n:,})" for name, n in missing.sum().sort_values(ascending=False).items() if n])
        if complete.sum() < FEWEST_ROWS:
            raise ValueError(
                f"Only {complete.sum()} rows have no gaps. Leave out the worst columns with --exclude: {where}."
            )
        notes.append(f"Dropped {(~complete).sum():,} of {len(complete):,} rows with gaps, in {where}.")
    return complete


def named_columns(given: Sequence[str], names: list[str], option: str) -> list[str]:
    """Return the columns that an option's values name, each value being one name or several with commas."""
    wanted = [part for item in given for part in ([item] if item in names else item.split(",")) if part.strip()]
    return [find_column(name, names, option) for name in wanted]


def _set_subjects(study: Study, labels: pd.Series) -> None:
    codes = complete_codes(labels, len(labels), "--subject")
    if (n_subjects := int(codes.max()) + 1) < FEWEST_SUBJECTS:
        raise ValueError(
            f"{labels.name!r} names {n_subjects} subjects, and at least {FEWEST_SUBJECTS} are needed. To adjust for "
            "so few, name it with --covariates."
        )
    study.subjects = codes
    study.notes.append(
        f"{labels.name or 'The first column'} names {n_subjects:,} subjects. Each one's rows stay in one fold."
    )


def _add_groups(study: Study, path: Path) -> None:
    one_hot = {column for columns in study.groups.values() for column in columns}
    groups, notes = read_groups(
        path, [*study.groups, *(name for name in study.names if name not in one_hot)], study.positions
    )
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
