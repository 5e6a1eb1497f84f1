"""Each study's quick setting runs, and those that need no replicates agree with the published figures."""

import pandas as pd
import pytest
import torch
from matplotlib import image
from numpy.testing import assert_allclose

from examples.reproduce.__main__ import STUDIES, main
from examples.reproduce.networks import partial_auc
from examples.reproduce.run import beside, selection_rates, summary

REAL = {"power", "arabidopsis", "mice", "sachs"}


@pytest.fixture(scope="module")
def written(request, tmp_path_factory):
    """Return the function that runs a study once, and gives its folder."""
    root = tmp_path_factory.mktemp("reproduction")

    def folder(study):
        if study in REAL:
            request.getfixturevalue("real_data")
        if not (root / study).exists():
            main([study, "--quick", "--out", str(root / study)])
        return root / study / "quick"

    return folder


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_writes_tables_and_figures(written, study):
    tables, figures = (list(written(study).glob(pattern)) for pattern in ("*.csv", "*.png"))
    assert tables
    assert figures
    assert all(pd.read_csv(path).notna().any().all() for path in tables), "a table has an empty column"
    assert all(image.imread(path).std() > 0.02 for path in figures), "a figure is blank"


def test_arabidopsis_agrees_with_the_published_tables(written):
    agreement = pd.read_csv(written("arabidopsis") / "table_s3_agreement.csv").query("method == 'RATE, paper'")
    assert len(agreement) == 6
    assert (agreement["Spearman"] >= 0.95).all()
    shares = pd.read_csv(written("arabidopsis") / "table_s4.csv")
    assert len(shares) == 18
    assert_allclose(shares["|pve| / Σ|pve|"], shares["published"], atol=0.01, rtol=0)


def test_the_fitted_curves_follow_the_true_ones(written):
    assert (pd.read_csv(written("curves") / "web_figure_4.csv")["RMSE"] < 0.6).all()


def test_a_summary_stands_beside_the_published_row_of_its_case():
    rows = [{"n": n, "method": "a", "TPR": n + step} for n in (1, 2) for step in (0, 1)]
    published = pd.DataFrame({"n": [2, 1], "figure": "TPR", "a": ["two", "one"]}).set_index(["n", "figure"])
    table = beside(summary(rows, ["n", "method"]), published, "method")
    assert table.to_numpy().tolist() == [["2.500 (0.707)", "two", 2], ["1.500 (0.707)", "one", 2]]


def test_the_measures_of_a_selection():
    truth = torch.arange(104) < 4
    assert selection_rates(torch.isin(torch.arange(104), torch.tensor([0, 1, 2, 9])), truth) == {
        "TPR": 0.75,
        "FDR": 0.25,
    }
    scores = -torch.arange(104.0)
    scores[2], scores[3] = -5.5, -50.5  # behind two and behind many of the hundred nulls
    assert partial_auc(truth, scores) == pytest.approx((2 * 0.5 + 3 * 0.75) / 5)
