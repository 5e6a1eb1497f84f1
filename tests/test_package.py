"""The installed package and its command."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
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


@pytest.mark.parametrize("seed", [0, 5])
def test_the_demo_finds_what_the_datas_authors_did(seed, tmp_path):
    """Least angle regression takes BMI, triglycerides, blood pressure and HDL first, in that order."""
    run = CliRunner().invoke(app, ["demo", "--seed", str(seed), "--plot", str(tmp_path / "plot.png")])
    assert run.exit_code == 0, run.output
    assert float(re.search(r"R² is (0\.\d+)", run.output)[1]) > 0.38
    assert "GPU available" not in run.output
    ranked = re.findall(r"^(\w[\w /]*?) +0\.\d{4} ", run.output, re.MULTILINE)
    assert ranked[:4] == ["BMI", "log triglycerides", "blood pressure", "HDL"]
    discoveries = run.output.split("Which are real?")[1].split("What does BMI do?")[0]
    assert all(name in discoveries for name in ranked[:3])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_checks_its_plot_path_before_training(tmp_path):
    run = CliRunner().invoke(app, ["demo", "--plot", str(tmp_path / "missing/plot.png")])
    assert (run.exit_code, "Training" in run.output) == (2, False)
