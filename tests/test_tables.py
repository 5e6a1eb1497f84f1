"""Tables as people save them give the result of the clean file, or an error that names the cause."""

import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose

from rate_torch.io import encoding, files, parquet
from rate_torch.io.draws import read_draws
from rate_torch.io.loading import load_study
from rate_torch.io.study import StudyRequest
from tests.problems import normal

TABLE = pd.DataFrame(normal(30, 3).numpy().round(4), columns=["dose", "body mass", "Outcome"])
TABLE.insert(2, "site", ["Oslo", "São Paulo", "None"] * 10)
TABLE.loc[4, "dose"] = np.nan
CLEAN = TABLE.to_csv(index=False)


def load(tmp_path, content, name="data.csv", **options):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_study(StudyRequest(path, **{"target": "outcome"} | options))


def saved(write, **options):
    buffer = io.BytesIO()
    write(buffer, **options)
    return buffer.getvalue()


def with_missing(word):
    return TABLE.to_csv(index=False, na_rep=word)


FORMS = {
    "clean.csv": CLEAN,
    "tabs.tsv": TABLE.to_csv(sep="\t", index=False),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "semicolons.csv": TABLE.to_csv(sep=";", decimal=",", index=False),
    "quoted commas.csv": TABLE.to_csv(decimal=",", index=False),
    "spellings.csv": CLEAN[:300] + CLEAN[300:].replace("Oslo", "OSLO.").replace("ã", "a\u0303"),
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titles.csv": "Trial results, final\nexported today\n\n" + CLEAN,
    "padded titles.csv": "Trial results,,,\n,,,\n" + CLEAN,
    "gaps.csv": CLEAN.replace("\n", "\n\n", 3) + ",,,\n\n",
    "padded.csv": CLEAN.replace(",", " , "),
    "trailing separators.csv": CLEAN.replace("\n", ",,\n"),
    "write.csv": TABLE.set_axis(range(1, 31)).to_csv(quoting=2, na_rep="NA"),
    "write.table.tsv": TABLE.to_csv(sep="\t", index_label=False),
    "ids.csv": TABLE.assign(patient_id=range(500, 530), code=[f"P{i}" for i in range(30)], n=range(30)).to_csv(
        index=False
    ),
    "book.xlsx": saved(TABLE.to_excel, index=False, startrow=2, startcol=1),
    "table.parquet": saved(TABLE.astype({"site": "category"}).to_parquet),
    **{
        f"missing {i}.csv": with_missing(word)
        for i, word in enumerate(["NA", "n/a", "NaN", "NULL", "#N/A", ".", "-", "?"])
    },
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_study(name, tmp_path):
    study = load(tmp_path, FORMS[name], name)
    assert study.names == ["dose", "body mass", "site=None", "site=Oslo", "site=São Paulo"]
    assert (study.target, study.groups) == ("Outcome", {"site": study.names[2:]})
    expected = pd.get_dummies(TABLE.drop(columns="Outcome").fillna({"dose": TABLE["dose"].mean()}), dtype=float)
    assert_allclose(study.X, expected)
    assert_allclose(study.y, TABLE["Outcome"])
    assert "Imputed 1 missing values by the column's mean: dose (1)." in study.notes
    assert ("Left out as ids: patient_id, code, n." in study.notes) == (name == "ids.csv")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["1,234.5", "12"], [1234.5, 12]), (["1.234,5", "0,5"], [1234.5, 0.5]), (["TRUE", "False"], [1, 0])],
)
def test_other_spellings_of_numbers(cells, expected, tmp_path):
    assert_allclose(load(tmp_path, TABLE.assign(dose=cells * 15).to_csv(index=False)).X[:2, 0], expected)


def test_points_group_thousands_beside_decimal_commas(tmp_path):
    content = TABLE.assign(dose=["1.234", "12"] * 15).to_csv(index=False, sep=";", decimal=",")
    study = load(tmp_path, content)
    assert_allclose(study.X[:2, 0], [1234, 12])
    assert study.notes[0] == "Read 1.234 as 1234 in dose, because body mass has decimal commas."


@pytest.mark.parametrize("labels", [["1,2", "North"], ["1,2", "1,3"], ["1,2", "1,2,3", "1,2", "none"] * 5])
def test_a_label_with_a_comma_rescales_no_other_column(labels, tmp_path):
    table = TABLE.assign(dose=["1.234", "5.670"] * 15, site=(labels * 15)[:30])
    table[["body mass", "Outcome"]] += 1e-5
    assert_allclose(load(tmp_path, table.to_csv(index=False)).X[:2, 0], [1.234, 5.67])


DAYS = pd.Series(pd.date_range("2020-01-05", periods=30, freq="17D"))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d %b %Y",
        "%B %d, %Y",
        "%Y-%m-%dT00:00:00Z",
        "xlsx",
        "parquet",
    ],
)
def test_dates_are_features_in_years(form, tmp_path):
    if "%" in form:
        study = load(tmp_path, TABLE.assign(dose=DAYS.dt.strftime(form)).to_csv(index=False))
    else:
        table = TABLE.assign(dose=DAYS)
        study = load(tmp_path, saved(table.to_excel if form == "xlsx" else table.to_parquet, index=False), f"a.{form}")
    assert_allclose(study.X[:, 0], 2020 + (4 + 17 * np.arange(30)) / 365.25, atol=0.003, rtol=0)
    assert "Read as dates, in years: dose." in study.notes


@pytest.mark.parametrize("cells", [["8:30", "14:15:00"], ["8:30 am", "2:15 PM"]])
def test_times_are_features_in_hours(cells, tmp_path):
    assert_allclose(load(tmp_path, TABLE.assign(dose=cells * 15).to_csv(index=False)).X[:2, 0], [8.5, 14.25])


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["+", "-"], ["dose=+", "dose=-"]),
        (["x", ""], ["dose=(missing)", "dose=x"]),
        (["1", ""], ["dose", "dose (missing)"]),
        (["1:20", "1:160"], ["dose=1:160", "dose=1:20"]),
        (["2011-12", "2019-20"], ["dose=2011-12", "dose=2019-20"]),
        (["02134", "60601"], ["dose=02134", "dose=60601"]),
    ],
)
def test_signs_ticks_and_codes_are_features(cells, names, tmp_path):
    study = load(tmp_path, TABLE.assign(dose=cells * 15).to_csv(index=False))
    assert study.groups["dose"] == names
    assert study.X[0, :2].tolist() != study.X[1, :2].tolist()


def test_a_minus_is_a_class_beside_a_plus(tmp_path):
    study = load(tmp_path, TABLE.assign(Outcome=["-", "+", "++"] * 10).to_csv(index=False))
    assert (study.classes, len(study.y)) == (["+", "++", "-"], 30)


def test_parquet_keeps_its_categories_and_leaves_excluded_text_unread(tmp_path, monkeypatch):
    content = saved(TABLE.assign(dose=pd.Categorical([1, 2, 10] * 10), notes="long" * 10_000).to_parquet)
    monkeypatch.setattr(parquet, "MAX_BYTES", 100_000)
    assert load(tmp_path, content, "a.parquet", exclude=["Notes"]).groups["dose"] == ["dose=1", "dose=10", "dose=2"]
    with pytest.raises(ValueError, match="the limit"):
        load(tmp_path, content, "a.parquet")


def test_a_wild_cell_is_brought_in_and_named(tmp_path):
    study = load(tmp_path, with_cell("body mass", 9999), to_predict=True)
    assert study.X[7, 1] == TABLE["body mass"].drop(7).max()
    assert any("body mass = 9999 in row 9" in note for note in study.notes)
    assert load(tmp_path, with_cell("body mass", 9999)).X[7, 1] == 9999


def test_an_id_that_repeats_names_subjects_or_is_a_category(tmp_path):
    table = TABLE.assign(patient=np.arange(30) // 2, ward_id=np.arange(30) % 3, cage=np.arange(30) % 10)
    study = load(tmp_path, table.to_csv(index=False), to_predict=True)
    assert study.subjects.tolist() == table["patient"].tolist()
    assert ("ward_id" in study.groups, "patient" in study.names, "cage" in study.names) == (True, False, True)
    study = load(tmp_path, table.to_csv(index=False), to_predict=True, subject="Cage")
    assert (study.subjects.tolist(), "cage" in study.names) == (table["cage"].tolist(), False)


def test_a_large_table_of_small_numbers_takes_a_byte_a_cell(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_LARGE", 10)
    table = pd.DataFrame(np.arange(90).reshape(30, 3) % 4, columns=["a", "b", "outcome"])
    assert load(tmp_path, table.to_csv(index=False)).X.equal(torch.tensor(table[["a", "b"]].to_numpy(np.int8)))


def test_text_that_only_resembles_a_total_or_swallowed_rows_is_kept(tmp_path):
    texts = ["Flat 1\nHigh St, Leeds, Yorkshire, UK", "hip"] * 14 + ["hip", "Total knee"]
    assert len(load(tmp_path, TABLE.assign(site=texts).to_csv(index=False)).groups["site"]) == 3


def with_far_cell():
    book = openpyxl.load_workbook(io.BytesIO(FORMS["book.xlsx"]))
    book.active["ZZ50000"] = "x"
    return saved(book.save)


def with_cell(column, value):
    table = TABLE.astype(object)
    table.loc[7, column] = value
    return table.to_csv(index=False)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", with_cell("dose", "high"), "'high' in row 9 of the column 'dose' is not a plain number"),
        ("a.csv", "Title\n\n" + with_cell("Outcome", "<0.1"), "'<0.1' in row 11 of the column 'Outcome'"),
        ("a.csv", with_cell("dose", "inf"), "'inf' in row 9"),
        ("a.csv", with_cell("body mass", "-Inf"), "row 9.*infinite"),
        ("a.csv", TABLE.assign(dose="12%").to_csv(index=False), "'12%' in row 2"),
        ("a.csv", TABLE.assign(dose=["1,234", "12"] * 15).to_csv(index=False), "decimal comma or a thousands"),
        ("a.csv", CLEAN + "1,2,Total,3", "Row 32 .* summary"),
        ("a.csv", CLEAN + "1,2,Total (n=30),3", "Row 32 .* summary"),
        ("a.csv", TABLE.assign(dose=1, Outcome=2).to_csv(index=False) + "30,0,,60", "sums of the rows above"),
        ("a.csv", CLEAN.replace("\n", "\nmg,kg,,score\n", 1), "row 2 .* holds the units"),
        ("a.csv", TABLE.assign(dose=[f"{i}.5 mg" for i in range(30)]).to_csv(index=False), "units in the header"),
        ("a.tsv", TABLE.assign(z=["a"] * 9 + ["Q"] * 21).to_csv(sep="\t").replace("Q", '"b', 1), "quote in row 11"),
        ("a.csv", TABLE.assign(dose=[f"01/02/{2000 + i}" for i in range(30)]).to_csv(), "day or the month first"),
        ("a.csv", TABLE.assign(dose=[*DAYS[1:].astype(str), "soon"]).to_csv(), "'soon' in row 31 .* no date"),
        ("a.csv", "1," * 300_000, "the limit is 250,000"),
        ("a.csv", "a" * 9_000_000, "over 8 MB"),
        ("a.csv", CLEAN + "a" * 9_000_000, "over 8 MB"),
        ("a.xlsx", with_far_cell(), "ZZ50000"),
        ("a.csv", CLEAN[:-20], "Row 31 .* cut off"),
        ("a.csv", CLEAN.replace("body mass", "dose"), "several columns named 'dose'"),
        ("a.csv", CLEAN.replace("Outcome", "result"), "--target 'outcome' matches no"),
        ("a.csv", TABLE.drop(columns="site").to_csv(index=False, header=False), "Add a header"),
        ("a.csv", TABLE.assign(Outcome=1).to_csv(index=False), "constant"),
        ("a.csv", TABLE[:8].to_csv(index=False), "Only 8 rows"),
        ("a.csv", TABLE[:0].to_csv(index=False), "no rows"),
        ("a.csv", "", "empty"),
        ("a.csv", CLEAN.encode("cp1252"), "CSV UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("a.csv", bytes(range(256)) * 9, "not UTF-8"),
        ("a.csv.gz", FORMS["packed.csv.gz"][:-30], "cut off"),
        ("a.xlsx", FORMS["book.xlsx"][:900], "cut off"),
        ("a.parquet", FORMS["table.parquet"][:900], "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 70 else "",
)
def test_bad_files_name_their_cause(name, content, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load(tmp_path, content, name)


def test_oversized_files_are_refused_packed_or_not(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="more than 1,024 MB"):
        load_study(StudyRequest(tmp_path / "huge.csv", "y"))
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="the limit"):
        load(tmp_path, gzip.compress(b"1,2\n" * 1000), "bomb.csv.gz")


def test_options_name_columns_and_rows_without_a_target_are_counted(tmp_path):
    table = TABLE.assign(ward=[1, 2, 7] * 10, Outcome=["yes", "no", ""] * 7 + ["yes"] * 9)
    study = load(
        tmp_path, table.to_csv(index=False), categorical=["WARD"], exclude=["body mass,Dose"], covariates=["site"]
    )
    assert (study.names, study.classes, list(study.covariates)) == (
        ["ward=1", "ward=2", "ward=7"],
        ["no", "yes"],
        ["site"],
    )
    assert "Dropped 7 of 30 rows with no value of Outcome." in study.notes


def test_groups_gather_features_and_whole_categories(tmp_path):
    (tmp_path / "groups.csv").write_text("feature;group\nsite;context\nbody mass;context\nheight;size\n")
    study = load(tmp_path, CLEAN, groups=tmp_path / "groups.csv")
    assert study.groups == {"context": ["site=None", "site=Oslo", "site=São Paulo", "body mass"]}
    assert "1 features in groups.csv are not in the analysis: height." in study.notes


IDS = [f"{i:03}" for i in range(30)]
FEATURES, TRAITS = TABLE.drop(columns="Outcome").assign(id=IDS), TABLE[["Outcome"]].assign(ID=IDS)


def joined(tmp_path, traits, features=FEATURES, **saving):
    traits.to_csv(tmp_path / "pheno.csv", **{"index": False} | saving)
    return load(tmp_path, features.to_csv(index=False), pheno=tmp_path / "pheno.csv")


def test_phenotypes_join_by_id_and_what_does_not_match_is_reported(tmp_path):
    traits = pd.concat([TRAITS[2:], TRAITS[5:6], pd.DataFrame({"Outcome": [9], "ID": ["1"]})]).sample(
        frac=1, random_state=0
    )
    study = joined(tmp_path, traits, sep=" ")
    assert_allclose(study.y, TABLE["Outcome"][2:])
    assert_allclose(study.X[:, 1], TABLE["body mass"][2:])
    assert study.notes[:3] == [
        "pheno.csv repeats the rows of 005. Each counts once.",
        "2 samples have no row in pheno.csv, and are left out: 000, 001.",
        "1 rows of pheno.csv match no sample, and are left out: 1.",
    ]


@pytest.mark.parametrize(
    ("traits", "features", "cause"),
    [
        (TRAITS.assign(ID=range(30)), FEATURES, "compared as text"),
        (TRAITS.assign(ID=["003", *IDS[1:]]), FEATURES, "several rows of .*pheno.csv: 003"),
        (TRAITS, FEATURES.assign(id=["003", *IDS[1:]]), "several rows of the data: 003"),
        (TRAITS.drop(columns="ID").assign(b=1), FEATURES, "No id in"),
    ],
)
def test_phenotypes_never_join_by_position(traits, features, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        joined(tmp_path, traits, features)


DRAWS = normal(6, 12)


@pytest.mark.parametrize("form", ["npy", "safetensors", "bare", "pandas", "R", "Stan"])
def test_every_form_of_draws(form, tmp_path):
    path, table = tmp_path / f"draws.{form if form in ('npy', 'safetensors') else 'csv'}", pd.DataFrame(DRAWS.numpy())
    stan = table.set_axis([f"f.{i + 1}" for i in range(12)], axis=1).assign(lp__=-1.0, sigma=0.5)
    header, *rows = stan[sorted(stan)].to_csv(index=False).splitlines(keepends=True)
    {
        "npy": lambda: np.save(path, DRAWS),
        "safetensors": lambda: safetensors.torch.save_file({"f": DRAWS}, path),
        "bare": lambda: np.savetxt(path, DRAWS, delimiter=","),
        "pandas": lambda: table.to_csv(path),
        "R": lambda: table.add_prefix("V").to_csv(path, quoting=2),
        "Stan": lambda: path.write_text(
            "# model = gp\n" * 45 + header + "# Step size, 0.1\n" + "".join(rows) + "# Elapsed\n"
        ),
    }[form]()
    torch.testing.assert_close(read_draws(path, 12)[0], DRAWS)


def test_bad_files_of_draws_name_their_cause(tmp_path):
    np.save(tmp_path / "a.npy", DRAWS)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:300])
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    safetensors.torch.save_file({"f": DRAWS, "y": DRAWS + 1}, tmp_path / "two.safetensors")
    for name, cause in {"cut.npy": "cut off", "pickle.npy": "not an array", "two.safetensors": "--variable"}.items():
        with pytest.raises(ValueError, match=cause):
            read_draws(tmp_path / name, 12)
    assert read_draws(tmp_path / "two.safetensors", 12, "f")[0].equal(DRAWS)


def test_draws_are_reordered_only_by_ids_that_match(tmp_path):
    ids = [f"P{i:02}" for i in (5, 3, 11, 0, 1, 2, 4, 10, 9, 8, 7, 6)]
    for header in (ids, [int(name[1:]) + 100 for name in ids]):
        pd.DataFrame(DRAWS.numpy(), columns=header).to_csv(tmp_path / "draws.csv", index=False)
        torch.testing.assert_close(read_draws(tmp_path / "draws.csv", 12)[0], DRAWS)
        backwards = pd.Series(header[::-1]).astype(str)
        torch.testing.assert_close(read_draws(tmp_path / "draws.csv", 12, None, [backwards])[0], DRAWS.flip(1))


def test_stan_s_warm_up_matrices_and_log_likelihood(tmp_path):
    def chain(name):
        columns = {f"{name}.{i + 1}.{c + 1}": (c + 1) * DRAWS[:, i] for c in range(2) for i in range(12)}
        columns |= {f"log_lik.{i + 1}": -DRAWS[:, i] for i in range(12)}
        header, *rows = pd.DataFrame({"lp__": -1.5} | columns).to_csv(index=False).splitlines(keepends=True)
        return "# save_warmup = 1\n" + header + "".join(rows[:2]) + "# Adaptation terminated\n" + "".join(rows[2:])

    (tmp_path / "stan.csv").write_text(2 * chain("mu"))
    draws, notes = read_draws(tmp_path / "stan.csv", 12)
    torch.testing.assert_close(draws, torch.stack([DRAWS[2:], 2 * DRAWS[2:]], 2).repeat(2, 1, 1))
    assert notes == ["Skipped 4 warm-up rows of stan.csv.", "Took the variable mu of stan.csv for f."]
    (tmp_path / "stan.csv").write_text(chain("y_rep"))
    with pytest.raises(ValueError, match="log likelihood"):
        read_draws(tmp_path / "stan.csv", 12)
