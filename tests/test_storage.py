"""Saved results and checkpoints. The files in stored/ were written in each format, and must always open."""

import dataclasses
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose

import rate_torch as rt
from rate_torch._base.storage import save_state
from rate_torch.callbacks import RATECallback
from rate_torch.models import BayesianMLP
from tests.problems import curved_problem, normal
from tests.training import WEIGHTS_ONLY, loader, trainer

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def result():
    draws, X = curved_problem()
    return rt.rate(
        torch.stack([draws, -draws], 2), X.reshape(-1, 2, 4), groups={"gène": [0, 5]}, nullify=["x7"], rank=8
    )


def test_a_saved_result_comes_back_whole(result, tmp_path):
    result.save(tmp_path / "result.safetensors")
    for name, value in vars(rt.RateResult.load(tmp_path / "result.safetensors")).items():
        assert value.equal(getattr(result, name)) if torch.is_tensor(value) else value == getattr(result, name)
    assert [path.name for path in tmp_path.iterdir()] == ["result.safetensors"]


def test_a_cut_off_newer_or_foreign_file_is_refused(result, tmp_path):
    path = tmp_path / "result.safetensors"
    result.save(path)
    for size in (0, 200, path.stat().st_size - 1):
        (tmp_path / "cut").write_bytes(path.read_bytes()[:size])
        with pytest.raises(ValueError, match="cut off"):
            rt.RateResult.load(tmp_path / "cut")
    save_state({"format": 3, "values": torch.ones(1)}, path)
    with pytest.raises(ValueError, match=r"format 3.*Upgrade"):
        rt.RateResult.load(path)
    safetensors.torch.save_file({"weight": torch.ones(2)}, path)
    with pytest.raises(ValueError, match="not a saved result"):
        rt.RateResult.load(path)


def test_a_damaged_file_is_refused(result, tmp_path):
    result.save(tmp_path / "whole")
    whole = (tmp_path / "whole").read_bytes()
    old = (STORED / "result_1.safetensors").read_bytes()
    damaged = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(9, len(whole), 23)]
    for content in [*damaged, old[:-200] + b"\xff" * 200]:
        (tmp_path / "damaged").write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            rt.RateResult.load(tmp_path / "damaged")


def test_a_network_of_format_1_predicts_as_it_did(tmp_path):
    x = torch.tensor([[0.0, 0, 0, 0], [1, -1, 0.5, 2], [-3, 2, 1, 0]])
    model = BayesianMLP.load_from_checkpoint(STORED / "checkpoint_1.ckpt", weights_only=True)
    assert_allclose(model(x).detach(), [0.09751477, 0.62363708, -1.99388242], rtol=1e-5)
    assert_allclose(model.predict(x), [0.09708667, 0.62625039, -1.99550962], rtol=1e-5)
    again = BayesianMLP(4, hidden=[4])
    again.load_state_dict(model.state_dict())
    assert again(x).equal(model(x))


def test_a_result_of_format_1_opens():
    result = rt.RateResult.load(STORED / "result_1.safetensors")
    expected = pd.read_csv(STORED / "result_1.csv", index_col=0, keep_default_na=False)
    pd.testing.assert_frame_equal(result.to_frame()[expected.columns], expected, check_dtype=False)
    assert (result.interactions, result.nullified, result.n_draws) == ((("x2", "x3"),), ("x7",), 200)


def test_a_checkpoint_of_format_1_resumes():
    callback = RATECallback(1)
    trainer(callback, epochs=3).fit(
        BayesianMLP(4, hidden=[4]), loader(), ckpt_path=STORED / "checkpoint_1.ckpt", **WEIGHTS_ONLY
    )
    assert callback.epochs == [1, 2, 3]
    assert_allclose(
        callback.history[1].rate, pd.read_csv(STORED / "checkpoint_1.csv", index_col=0)["rate"].sort_index()
    )


@pytest.mark.parametrize("kind", [rt.RateResult, rt.Discoveries, rt.Attributions, rt.Curve, rt.Pairs])
def test_a_result_of_format_2_opens(kind):
    name = kind.__name__.lower().removeprefix("rate")
    expected = pd.read_csv(STORED / f"{name}_2.csv", keep_default_na=False)
    table = kind.load(STORED / f"{name}_2.safetensors").to_frame().head(12).reset_index(drop=True)
    pd.testing.assert_frame_equal(table[expected.columns], expected, check_dtype=False)


def test_a_checkpoint_of_format_2_opens_and_resumes():
    path = STORED / "checkpoint_2.ckpt"
    model, callback = BayesianMLP.load_from_checkpoint(path, weights_only=True), RATECallback(1)
    x = torch.tensor([[0.0, 0, 0, 0], [1, -1, 0.5, 2], [-3, 2, 1, 0]])
    assert_allclose(model(x).detach(), [0.19418390, 0.89795649, -2.06063747], rtol=1e-5)
    callback.load_state_dict(torch.load(path, weights_only=True)["callbacks"][callback.state_key])
    assert callback.discoveries.sets == [("x0",), ("x1",)]
    trainer(callback, epochs=3).fit(BayesianMLP(4, hidden=[4]), loader(), ckpt_path=path, **WEIGHTS_ONLY)
    assert (callback.epochs, callback.discoveries) == ([1, 2, 3], None)


def test_the_report_of_half_a_million_features_is_small(result, tmp_path):
    p = 500_000
    names, values = tuple(f"rs{j}" for j in range(p)), normal(p).square()
    per_column = dict.fromkeys(("alpha", "effect_size", "effect_sd", "mean_row", "column_sd"), values)
    wide = dataclasses.replace(
        result,
        names=names,
        columns=names,
        output_kld=values[None],
        scored=values > 0,
        membership=torch.arange(p).expand(2, -1),
        **per_column,
    )
    positions = pd.DataFrame({"chromosome": (torch.arange(p) * 22 // p + 1).numpy(), "position": range(p)}, index=names)
    wide.to_html(tmp_path / "report.html", positions=positions)
    assert (tmp_path / "report.html").stat().st_size < 1e6
    assert wide.top(1)[0] in (tmp_path / "report.html").read_text()
