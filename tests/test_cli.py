"""The commands, from a file to their outputs."""

import html
import json
import os
import re
import shutil
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import rate_torch as rt
from rate_torch.cli import app
from rate_torch.cli.folder import Folder
from rate_torch.data import simulate_network
from rate_torch.models import variance_components
from tests.commands import ranking, report, run
from tests.problems import curved_problem, normal

NAMES = ["=1+1", "<script>alert(1)</script>", "$x^$", "[bold]年齢", "noise"]
TABLE = pd.DataFrame(normal(260, 5).numpy(), columns=NAMES)
TABLE["y"] = 2 * TABLE["=1+1"] + TABLE["$x^$"] ** 2 + 0.3 * normal(260, seed=1).numpy()


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)


@pytest.mark.parametrize("model", ["", "--model gp", "--model bnn", "--model ndag"])
def test_fit_ranks_reports_and_keeps_names_as_text(model):
    printed = run(f"fit data.csv --target Y --out out {model}").stdout
    assert list(ranking()["feature"][:2]) == ["'=1+1", "$x^$"]
    assert_allclose(ranking()["rate"], rt.RateResult.load("out/result.safetensors").to_frame()["rate"])
    ours, linear = map(float, re.search(r"R² on \d+ rows: ([\d.]+), beside ([\d.]+) for a linear", printed).groups())
    assert ours > 0.9 > linear > 0.4
    assert "[bold]年齢" in printed
    assert printed.startswith("Discoveries: ")
    assert list(pd.read_csv("out/discoveries.csv")["features"][:2]) == ["'=1+1", "$x^$"]
    assert {"ranking.svg", "curve_1.svg", "row_3.svg"} <= set(os.listdir("out/report_figures"))
    assert "means nothing" not in printed + report()
    assert "<script>" not in report()
    assert html.escape(NAMES[1]) in report()


def test_the_reports_command_repeats_the_run():
    run("fit data.csv --target y --out out --seed 3 --exclude noise --method paper")
    first = ranking()
    run(html.unescape(re.search(r"<dd>rate-torch (.*?)</dd>", report())[1]) + " --force")
    pd.testing.assert_frame_equal(ranking(), first)
    assert len(first) == 4


def test_a_model_that_predicts_nothing_says_so_first():
    printed = run("fit data.csv --target noise --out out").stdout
    assert printed.startswith("On held-out rows the model predicts no better than a constant")
    assert report().index("means nothing") < report().index("<h1>")
    assert pd.read_csv("out/discoveries.csv").empty
    assert list(pd.read_csv("out/pairs.csv")) == ["first", "second", "strength", "lower", "upper"]


def test_the_visits_of_a_subject_stay_in_one_fold():
    visits = pd.DataFrame(normal(40, 4).numpy(), columns=list("abcy")).rename_axis("subject_id").reset_index()
    pd.concat([visits] * 6).to_csv("data.csv", index=False)
    assert "means nothing" in run("fit data.csv --target y --out out").stdout


def test_a_class_of_one_row_is_refused_before_training():
    TABLE.assign(y=["case"] + ["control"] * 259).to_csv("data.csv", index=False)
    assert "'case' of 'y' has only 1 row" in run("fit data.csv --target y --out out", 1).stderr


def test_a_pair_among_hundreds_of_columns():
    table = pd.DataFrame(normal(500, 600).numpy()).add_prefix("x")
    table.assign(y=table["x17"] * table["x400"] > 0).to_parquet("data.parquet")
    printed = run("fit data.parquet --target y --out out").stdout
    assert set(ranking()["feature"][:2]) == set(pd.read_csv("out/discoveries.csv")["features"]) == {"x17", "x400"}
    assert set(pd.read_csv("out/pairs.csv").iloc[0, :2]) == {"x17", "x400"}
    assert float(re.search(r"AUC: ([\d.]+\d)", printed)[1]) > 0.97


def test_many_small_effects_choose_the_kernel_model():
    X = normal(200, 150)
    pd.DataFrame(X.numpy()).add_prefix("x").assign(y=X.sum(1)).to_csv("data.csv", index=False)
    assert "kernel ridge regression, because it predicted" in run("fit data.csv --target y --out out").stdout


def test_the_bikes_have_two_peaks_and_their_pair(real_data):
    pd.read_csv(real_data / "bikeshare/bikeshare.csv.gz").sample(3000, random_state=1).to_csv("data.csv", index=False)
    printed = run("fit data.csv --target bikers --out out").stdout
    ours, boosting = map(float, re.search(r"rows: ([\d.]+), .* ([\d.]+) for gradient boosting", printed).groups())
    assert ours > boosting - 0.02 > 0.9
    assert set(pd.read_csv("out/pairs.csv").iloc[0, :2]) == {"hr", "workingday"}
    headings = re.findall("<h2>(.*?)</h2>", report())
    assert [heading.split()[-1] for heading in headings[:5]] == ["found", "matters", "do", "together", "predictions"]


def test_gaps_in_a_cause_make_no_edge_between_its_neighbours():
    a, b, c = normal(600, 3).cumsum(1).T.numpy()
    pd.DataFrame({"a\x07": a, "b": np.where(np.arange(600) % 3, b, np.nan), "c": c}).to_csv("nodes.csv", index=False)
    assert "Dropped 200 of 600 rows" in run("network nodes.csv --scans 50 --out out").stdout
    assert set(nx.read_graphml("out/network.graphml").edges) == {("a\\x07", "b"), ("b", "c")}


def test_a_run_that_finishes_second_keeps_its_results_aside(tmp_path):
    first, second = (Folder(tmp_path / "out", ["a.csv"], force=False) for _ in range(2))
    with first.writing() as staging:
        (staging / "a.csv").write_text("first")
    with pytest.raises(ValueError, match="Another run"), second.writing() as staging:
        (staging / "a.csv").write_text("second")
    assert [path.read_text() for path in sorted(tmp_path.glob("out/**/a.csv"))] == ["first", "second"]


def test_the_next_run_clears_what_a_killed_one_left(tmp_path):
    code = "import os, pathlib, rate_torch.cli.folder as f\n"
    code += "with f.Folder(pathlib.Path('out'), ['a'], False).writing(): os._exit(1)"
    subprocess.run([sys.executable, "-c", code], check=False)
    assert len(os.listdir("out")) == 1
    with Folder(tmp_path / "out", ["a"], force=False).writing() as staging:
        (staging / "a").touch()
    assert os.listdir("out") == ["a"]


def test_a_legacy_encoding_does_not_end_the_run():
    np.save("draws.npy", TABLE["y"].to_numpy() + normal(50, 260).numpy())
    done = CliRunner(charset="cp1252").invoke(app, ["score", "data.csv", "draws.npy", "--exclude", "y", "--out", "out"])
    assert (done.exit_code, "\\u5e74" in done.stdout) == (0, True)


@pytest.mark.parametrize("model", ["bkrr", "bnn"])
def test_covariates_are_adjusted_for_and_not_ranked(model):
    batch = np.where(TABLE["noise"] > 0, "a", "b")
    TABLE.assign(batch=batch, y=TABLE["y"] + 9 * (batch == "a")).to_csv("data.csv", index=False)
    assert "the covariates alone" in run(f"fit data.csv --target y --covariates batch --out out --model {model}").stdout
    assert (list(ranking()["feature"][:2]), len(ranking())) == (["'=1+1", "$x^$"], 5)


def test_a_text_target_is_classified():
    TABLE.assign(y=pd.cut(TABLE["=1+1"], [-9, -0.5, 0.5, 9], labels=["low", "mid", "top"])).to_csv(
        "data.csv", index=False
    )
    printed = run("fit data.csv --target y --out out").stdout
    assert float(re.search(r"accuracy on \d+ rows: ([\d.]+)%", printed)[1]) > 85
    assert (ranking()["feature"][0], "rate_mid" in ranking()) == ("'=1+1", True)


@pytest.mark.parametrize("method", ["adaptive", "paper"])
def test_score_is_rate(method):
    draws, X = curved_problem()
    np.save("draws.npy", draws)
    pd.DataFrame(X.numpy()).add_prefix("x").to_csv("X.csv")
    run(f"score X.csv draws.npy --out out --method {method}")
    assert_allclose(ranking()["kld"], rt.rate(draws, X, method=method).to_frame()["kld"])


def test_network_follows_the_order_given():
    made = simulate_network(6, 800)
    pd.DataFrame(made.data.numpy(), columns=list("abcdef")).iloc[:, ::-1].to_csv("nodes.csv", index=False)
    assert "a → b → c" in run("network nodes.csv --order A,b,c,d,e,f --scans 50 --out out").stdout
    edges = set(pd.read_csv("out/edges.csv").query("selected")[["parent", "child"]].itertuples(index=False, name=None))
    assert {("abcdef"[j], "abcdef"[g]) for j, g in made.edges.nonzero().tolist()} <= edges
    assert set(nx.read_graphml("out/network.graphml").edges) == edges
    assert "a → b → c" in report()


def test_variance_is_variance_components():
    TABLE.assign(cage=np.arange(260) // 5).to_csv("data.csv", index=False)
    run("variance data.csv --target y --shared Cage --out out")
    expected = variance_components(TABLE[NAMES], TABLE["y"], groups=np.arange(260) // 5)
    assert_allclose(pd.read_csv("out/variance.csv")["pve"], expected.pve)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit missing.csv --target y --out out", "no file missing.csv"),
        ("fit data.csv --target nois --out out", "Did you mean one of ['noise']"),
        ("fit data.csv --target y --out data.csv/out", "Cannot write"),
        ("fit data.csv --target y --out out --device tpu", "not available"),
        ("fit data.csv --target y --out out --covariates y", "explain all of y"),
        ("score data.csv data.csv --out out", "X has 260 rows"),
        ("network data.csv --order y,noise --out out", "leaves out"),
        ("variance . --target y", "no file"),
    ],
)
def test_a_mistake_is_one_short_message(command, cause):
    failed = run(command, 1)
    assert cause in failed.stderr.splitlines()[-1]
    assert not os.path.exists("out")


def test_earlier_results_are_safe(monkeypatch):
    run("fit data.csv --target y --out out")
    before = {name: (os.path.getmtime(f"out/{name}")) for name in os.listdir("out")}
    assert "--force" in run("fit missing.csv --target y --out out", 1).stderr  # before the data is even read

    def interrupt(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(rt.RateResult, "save", interrupt)
    run("fit data.csv --target noise --out out --force", 1)
    assert {name: os.path.getmtime(f"out/{name}") for name in os.listdir("out")} == before


PROBE = """<iframe src="report.html" style="width:360px;height:700px;border:0" onload="
  const page = this.contentDocument;
  page.querySelectorAll('details').forEach(part => part.open = true);
  document.body.textContent = JSON.stringify({width: page.documentElement.scrollWidth, scripts: page.scripts.length,
    pictures: [...page.images].map(image => image.naturalWidth > 0), text: page.body.innerText});"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_report_fits_a_phone_in_a_real_browser(tmp_path):
    run("fit data.csv --target y --out out")
    (tmp_path / "out/probe.html").write_text(PROBE)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-first-run",
    ]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    dumped = subprocess.run(
        ["chromium", *flags, (tmp_path / "out/probe.html").as_uri()], capture_output=True, text=True, timeout=90
    )
    page = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dumped.stdout, re.DOTALL)[1]))
    assert (page["width"] <= 360, page["scripts"], set(page["pictures"])) == (True, 0, {True})
    assert all(name in page["text"] for name in NAMES)
    assert not re.search(r"(src|href)=\"(?!data:)", report())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
def test_every_command_on_a_gpu():
    for model in ("bkrr", "bnn", "ndag"):
        run(f"fit data.csv --target y --model {model} --covariates noise --device cuda --out {model}")
        assert list(ranking(model)["feature"][:2]) == ["'=1+1", "$x^$"]
    np.save("draws.npy", TABLE["y"].to_numpy() + normal(50, 260).numpy())
    for device in ("cpu", "cuda"):
        run(f"score data.csv draws.npy --exclude y --device {device} --out {device}")
        run(f"variance data.csv --target y --device {device} --out {device}")
    for name in ("importance.csv", "variance.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(f"cuda/{name}"), pd.read_csv(f"cpu/{name}"), rtol=1e-5)
    run("network data.csv --scans 30 --device cuda --out network")
    assert set(pd.read_csv("network/edges.csv").query("selected")["child"]) == {"y"}
