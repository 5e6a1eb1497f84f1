"""RateResult and its views."""

import dataclasses
import io

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import rate_torch as rt
from rate_torch.views.tables import write_csv
from tests.problems import curved_problem, draws_around, linear_problem, normal

NAMES = ["age", "$dose^$", "=1+1", "<b>bmi</b>", "_hidden", "two\nlines", "g", "h"]


@pytest.fixture(scope="module")
def result():
    draws, X = curved_problem()
    return rt.rate(draws, pd.DataFrame(X, columns=NAMES))


def test_summaries_follow_their_definitions(result):
    shares = (result.kld / result.kld.sum()).numpy()
    delta = (shares * np.log(8 * shares)).sum()
    assert_allclose([result.delta, result.ess], [delta, 100 / (1 + delta)])
    assert result.selected.tolist() == (shares > 1 / 8).tolist()
    assert result.names == tuple(NAMES)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.fidelity = 1.0


def test_the_table_is_sorted_and_its_rows_hold_together(result):
    table = result.to_frame()
    assert list(table.columns[:3]) == ["feature", "rate", "kld"]
    assert table["rate"].is_monotonic_decreasing
    assert list(table["feature"]) == result.top(8)
    rows = table.set_index("feature")
    assert_allclose(rows.loc["age", "effect_size"], 1, atol=0.05)
    assert rows.loc["$dose^$", "nonlinear"]
    assert rows.loc["=1+1", "interacts_with"] == "<b>bmi</b>"


def test_names_stay_text_everywhere(result, tmp_path):
    assert "two\\nlines" in repr(result)
    assert "<b>" not in result._repr_html_()
    write_csv(result.to_frame(), tmp_path / "table.csv")
    written = pd.read_csv(tmp_path / "table.csv")
    assert "'=1+1" in list(written["feature"])
    assert_allclose(written["effect_size"], result.to_frame()["effect_size"])
    figure = Figure()
    ax = result.plot(5, ax=figure.add_subplot())
    figure.savefig(io.BytesIO())  # "$dose^$" is not valid mathtext
    assert [label.get_text() for label in ax.get_yticklabels()][:4] == result.top(4)
    assert_allclose([bar.get_width() for bar in ax.patches], result.rate.topk(5).values)


@pytest.mark.parametrize("method", ["adaptive", "paper"])
def test_outputs_are_separate_functions(method):
    first, X = curved_problem()
    second = draws_around(3 * X[:, 7], seed=5)
    both = rt.rate(torch.stack([first, second], 2), X, method=method)
    apart = [rt.rate(draws, X, method=method) for draws in (first, second)]
    assert_allclose(both.per_output, torch.stack([one.rate for one in apart]))
    assert_allclose(both.kld, apart[0].kld + apart[1].kld)
    assert_allclose(both.effect_size, torch.stack([one.effect_size for one in apart]))
    assert {"rate_0", "rate_1"} <= set(both.to_frame())


def test_groups_keep_their_order_and_effects_stay_per_column():
    result = rt.rate(*linear_problem(), groups={"z": ["x7", 6], "a": "x1"}, nullify=["z"])
    assert result.names == ("z", "a", "x0", "x2", "x3", "x4", "x5")
    assert (result.rate[0], result.effect_size.shape, result.top(7)[-1]) == (0, (8,), "z")


def test_the_state_survives_a_safe_load(result):
    stored = io.BytesIO()
    torch.save(result.state_dict(), stored)
    state = torch.load(io.BytesIO(stored.getvalue()), weights_only=True)
    pd.testing.assert_frame_equal(rt.RateResult.from_state_dict(state).to_frame(), result.to_frame())
    with pytest.raises(ValueError, match="Upgrade"):
        rt.RateResult.from_state_dict(state | {"format": 99})


@pytest.mark.parametrize(("patch", "n_features", "best"), [(None, 90, "x44"), (1, 30, "r2c2"), (4, 4, "r0c0")])
def test_images_are_scored_by_pixel_or_patch(patch, n_features, best):
    X = normal(400, 3, 5, 6)
    result = rt.rate(torch.stack([draws_around(2 * X[:, 1, 2, 2]), draws_around(X[:, 0, 4, 5])], 2), X, patch=patch)
    assert (result.shape, len(result.names), result.top(1)) == ((3, 5, 6), n_features, [best])
    assert_allclose(result.mean_row, X.mean(0))
    assert_allclose(result.importance_map().sum(), 1)
    assert result.importance_map(0)[2, 2] == result.importance_map(0).max()
    assert result.importance_map(1)[4, 5] == result.importance_map(1).max()
    ax = result.plot_image(1, ax=Figure().add_subplot())
    assert_allclose(ax.images[1].get_array(), result.importance_map(1))
