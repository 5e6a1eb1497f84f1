"""The commands, from a file to their outputs."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import rate_torch as rt
from rate_torch.cli import app
from rate_torch.data import simulate_network
from rate_torch.models import variance_components
from tests.problems import curved_problem, normal

NAMES = ["=1+1", "<script>alert(1)</script>", "$x^$", "[bold]年齢", "noise"]
TABLE = pd.DataFrame(normal(260, 5).numpy(), columns=NAMES)
TABLE["y"] = 2 * TABLE["=1+1"] + TABLE["$x^$"] ** 2 + 0.3 * normal(260, seed=1).numpy()


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)


def run(command, code=0):
    done = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def ranking(folder="out"):
    return pd.read_csv(f"{folder}/importance.csv")


def report(folder="out"):
    with open(f"{folder}/report.html", encoding="utf-8") as file:
        return file.read()


@pytest.mark.parametrize("model", ["", "--model gp", "--model bnn", "--model ndag"])
def test_fit_ranks_reports_and_keeps_names_as_text(model):
    printed = run(f"fit data.csv --target Y --out out {model}").stdout
    assert list(ranking()["feature"][:2]) == ["'=1+1", "$x^$"]
    assert_allclose(ranking()["rate"], rt.RateResult.load("out/result.safetensors").to_frame()["rate"])
    ours, linear = map(float, re.search(r"R² on \d+ rows: ([\d.]+), beside ([\d.]+) for a linear", printed).groups())
    assert ours > 0.9 > linear > 0.4
    assert "[bold]年齢" in printed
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
    assert (page["width"] <= 360, page["scripts"], page["pictures"]) == (True, 0, [True, True])
    assert all(name in page["text"] for name in NAMES)
    assert not re.search(r"(src|href)=\"(?!data:)", report())


def test_the_mice_from_a_bed_file_and_shuffled_phenotypes(real_data):
    folder = real_data / "mice_hs"
    pd.read_csv(folder / "phenotypes.csv").sample(frac=1, random_state=0).to_csv("pheno.csv", index=False)
    printed = run(f"fit {folder / 'mice.bed'} --pheno pheno.csv --target CD8 --out out").stdout
    assert (ranking()["chromosome"][:10].astype(str) == "17").sum() >= 8
    assert "126 rows of pheno.csv match no sample" in printed
    assert re.search(r'<td class="number">1</td>.*?<td class="number">17</td>', report(), re.DOTALL)
    assert "along the genome" in report()


def test_arabidopsis_from_csv_files(real_data):
    folder = real_data / "arabidopsis_bay_sha"
    run(f"fit {folder / 'cross.csv'} --target Allyl --out cross")
    assert ranking("cross")["chromosome"][0] == 4
    run(f"fit {folder / 'genotypes.csv.gz'} --pheno {folder / 'phenotypes.csv'} --target Allyl --out out")
    assert pd.read_csv(folder / "markers.csv", index_col="marker")["chr"][ranking()["feature"][0]] == 4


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
