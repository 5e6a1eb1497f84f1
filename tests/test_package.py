"""The installed package and its command."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from rate_torch.cli import app

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_module_and_imports_from_elsewhere(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    modules = {str(path.relative_to(source)) for path in source.glob("rate_torch/**/*.py*")}
    modules |= {f"rate_torch/callbacks/{path.name}" for path in source.glob("callbacks/*.py")}
    assert {str(path.relative_to(site)) for path in site.rglob("*.py*")} == modules
    assert (site / "rate_torch/py.typed").exists()
    assert (site / "rate_torch/reports/templates/page.html").exists()
    code = "import rate_torch.callbacks as c; print(c.RATECallback.__module__, c.__file__)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=site, text=True)
    assert printed.split() == ["rate_torch.callbacks.callback", str(site / "rate_torch/callbacks/__init__.py")]


def test_the_demo_prints_accuracy_and_ranking_and_saves_its_plot(tmp_path):
    run = CliRunner().invoke(app, ["demo", "--epochs", "30", "--plot", str(tmp_path / "plot.png")])
    assert run.exit_code == 0, run.output
    assert float(run.output.split("Held-out accuracy: ")[1].split("%")[0]) > 92
    assert "GPU available" not in run.output
    data = load_breast_cancer()
    alone = {
        name: abs(roc_auc_score(data.target, x) - 0.5) for name, x in zip(data.feature_names, data.data.T, strict=True)
    }
    best = sorted(alone, key=alone.get)[-12:]
    rows = re.findall(r"^( *)([a-z ]+?)(?: \+ \d+ more)? +(0\.\d{4})", run.output, re.MULTILINE)
    members = [name for indent, name, _ in rows[:10] if indent]
    assert len(members) == 8, "two clusters lead"
    assert set(members) <= set(best)
    assert sum(bool(re.search("radius|perimeter|area", name)) for name in members) == 4, "one is that of the sizes"
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_checks_its_plot_path_before_training(tmp_path):
    run = CliRunner().invoke(app, ["demo", "--plot", str(tmp_path / "missing/plot.png")])
    assert (run.exit_code, "Training" in run.output) == (2, False)
