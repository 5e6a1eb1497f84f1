"""The examples, and the code in the README and the docs, run."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
import torch
import torchvision
from matplotlib import pyplot

from tests.pages import run_page

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text() and "tutorial" not in page.name
]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that what seed_everything sets is undone
    yield
    pyplot.close("all")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def fake_images(count, shape):
    return torchvision.datasets.FakeData(count, shape, transform=torchvision.transforms.ToTensor())


def test_train_with_callback():
    result = example("train_with_callback.py")["callback"].result
    assert set(result.top(4)) == {"x0", "x1", "x2", "x3"}
    assert ("x2", "x3") in result.interactions


def test_genetic_association():
    names = example("genetic_association.py")
    assert names["trait"].causal[names["result"].rate.topk(10).indices].sum() >= 8


def test_mnist_callback():
    result = example("mnist_callback.py")["main"](fake_images(128, (1, 28, 28)), epochs=1)
    assert result.per_output.shape == (10, 784)
    assert Path("mnist_importance.png").exists()


def test_resnet_after_training():
    images, network = fake_images(24, (3, 64, 64)), torchvision.models.resnet18()
    torch.optim.swa_utils.update_bn(torch.utils.data.DataLoader(images, 24), network)
    assert example("resnet_after_training.py")["main"](network, images).per_output.shape == (2, 16)
    assert len(list(Path().glob("resnet_class_*.png"))) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page(page, capsys):
    """Blocks marked ``py`` are fragments, and do not run."""
    run_page(page)
    assert capsys.readouterr().out.strip(), "every page's code prints a result"


def tutorial(name):
    page = ROOT / f"docs/tutorial-{name}.md"
    names = run_page(page)
    for picture in re.findall(r"\(figures/(.*?)\)", page.read_text()):
        assert list(Path().rglob(picture)), "a tutorial shows the pictures that it makes"
    return names


def test_the_tutorial_on_a_lightning_model(real_data):
    shutil.copy(real_data / "bikeshare/bikeshare.csv.gz", ".")
    callback = tutorial("lightning")["callback"]
    assert callback.result.top(1) == ["hr"]
    assert {("hr",), ("workingday",), ("temp",)} <= set(callback.discoveries.sets)
    assert ("decoy",) not in callback.discoveries.sets


def test_the_tutorial_on_a_spreadsheet():
    tutorial("spreadsheet")
    assert "At least one of" in Path("tumours/report.html").read_text()


def test_the_tutorial_on_genotypes(real_data):
    shutil.copy(real_data / "crosses/multitrait.csv", ".")
    scan = tutorial("genotypes")["scan"]
    assert list(scan.loci()["chromosome"]) == ["5", "4"]
    assert len(scan.pairs()) == 1


def test_the_picture_of_the_method():
    example("method_picture.py")
    assert Path("method.png").exists()


def test_the_readme_shows_what_its_code_prints(capsys):
    """The words must be the same. The numbers vary a little with the random data."""
    text = (ROOT / "README.md").read_text()
    code, shown = (re.search(rf"```{kind}\n(.*?)```", text, re.DOTALL)[1] for kind in ("python", "text"))
    exec(code, {})
    printed = capsys.readouterr().out.partition("RateResult")[2]

    def lines(output):
        rows = re.findall(r"^(x[0-3]) +([\d.]+)(.*)", output, re.MULTILINE)
        return {name: (float(rate), re.findall(r"x\d|[a-z]+", rest)) for name, rate, rest in rows}

    assert printed.split("\n")[1] == shown.split("\n")[1]
    assert len(lines(shown)) == 4
    for name, (rate, words) in lines(shown).items():
        assert lines(printed)[name] == (pytest.approx(rate, abs=0.06), words)


def test_sachs_network(real_data):
    edges = example("sachs_network.py")["main"]()
    assert edges["known"].sum() >= 9
    assert (~edges["known"]).sum() <= 3
