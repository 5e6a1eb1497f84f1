"""What rate() accepts, and how it refuses the rest."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import rate_torch as rt
from tests.problems import linear_problem, normal

DRAWS, X = linear_problem()


def with_value(values, value):
    values = values.clone()
    values[3, 2] = value
    return values


@pytest.mark.parametrize("method", ["adaptive", "paper"])
@pytest.mark.parametrize(
    ("draws", "X", "cause"),
    [
        (with_value(DRAWS, torch.nan), X, r"draws must be finite.*\[3, 2\], is NaN"),
        (with_value(DRAWS, torch.inf), X, "draws must be finite.*is infinite"),
        (DRAWS, with_value(X, torch.nan), "X must be finite.*Impute"),
        (DRAWS, pd.DataFrame(with_value(X, torch.nan)).astype("Float64"), "X must be finite"),
        (DRAWS.T, X, "look transposed"),
        (DRAWS, X.T, "not transposed"),
        (DRAWS[:, :50], X, r"X has 60 rows.*\(200, 50\)"),
        (DRAWS, X[:, 0], r"X\[:, None\]"),
        (DRAWS[:1], X, "at least two"),
        (DRAWS[:0], X, "at least two"),
        (DRAWS[0], X, "at least two"),
        (DRAWS[0].expand(30, -1), X, "point estimate"),
        ((DRAWS[0] + 1e-9 * DRAWS).float(), X, "point estimate"),
        (torch.stack([DRAWS, DRAWS[0].expand(200, -1)], 2), X, "output 1 of f are identical"),
        (DRAWS[:, :1].expand(-1, 60), X, "constant over the rows"),
        (DRAWS, torch.ones(60, 3), "Every column of X is constant"),
        (DRAWS, pd.DataFrame(X).assign(city="Oslo"), r"not numeric: \['city'\]"),
        (DRAWS, pd.DataFrame(X, columns=list("abcdefga")), r"more than once: \['a'\]"),
        (DRAWS, X.to(torch.complex128), "complex"),
        (DRAWS, [[1, 2], [3]], "rectangular"),
        (torch.distributions.MultivariateNormal(torch.zeros(5), torch.eye(5)), X, "over the 60 rows"),
    ],
)
def test_bad_data_names_its_cause(draws, X, cause, method):
    with pytest.raises(ValueError, match=cause):
        rt.rate(draws, X, method=method)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"groups": {"g": ["x0", "x11"]}}, "'g' has the unknown name 'x11'.*'x1'"),
        ({"groups": {"g": [8]}}, "unknown column 8"),
        ({"groups": {"g": []}}, "empty"),
        ({"groups": {"x5": [0, 1]}}, "share its name"),
        ({"nullify": ["age"]}, "nullify has the unknown name 'age'"),
        ({"nullify": ["x0"], "groups": {"g": [0, 1]}}, "part of the group 'g'"),
        ({"nullify": range(8)}, "Every feature is nullified"),
        ({"nullify": [1], "names": range(1, 9)}, "both a position and another column's name"),
        ({"names": ["a", "b"]}, "8 columns, but names has 2"),
        ({"method": "fast"}, "'adaptive' or 'paper'"),
        ({"exact": True}, "method='paper'"),
        ({"exact": True, "method": "paper", "rank": 3}, "full rank"),
        ({"rank": 0}, "rank must be a whole number"),
        ({"patch": 2}, "needs images"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        rt.rate(DRAWS, X, **options)


def test_draws_that_differ_only_by_a_shift_are_a_point_estimate():
    with pytest.raises(ValueError, match="up to a constant shift"):
        rt.rate(DRAWS[0] + normal(50, 1), X)


def test_the_papers_method_refuses_when_every_divergence_is_zero():
    posterior = torch.distributions.MultivariateNormal(DRAWS[0], torch.eye(60, dtype=torch.float64))
    with pytest.raises(ValueError, match=r"Every KL divergence is zero.*adaptive"):
        rt.rate(posterior, torch.linalg.qr(X).Q, method="paper")


def test_too_many_orders_are_refused():
    with pytest.raises(ValueError, match="8 features"):
        rt.rate_orders(DRAWS, X, 9)


def test_a_problem_too_large_for_memory_is_refused_at_once():
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB.*fewer rows"):
        rt.rate(normal(2, 300_000), torch.zeros(1, 1).expand(300_000, 300_000))


COUNTS = (X * 3).round().clamp(min=0)


@pytest.mark.parametrize("method", ["adaptive", "paper"])
@pytest.mark.parametrize(
    "form",
    [
        COUNTS.float().requires_grad_(),
        COUNTS.to(torch.int8),
        COUNTS.to(torch.bfloat16),
        COUNTS.to_sparse(),
        COUNTS.tolist(),
        COUNTS.reshape(60, 2, 4),
        COUNTS.numpy().astype(">u2"),
        COUNTS.flip(0).numpy()[::-1],
        np.asfortranarray(COUNTS.numpy()),
        pd.DataFrame(COUNTS).astype({0: "Int64", 1: "float32"}),
    ],
)
def test_every_form_of_x_gives_the_same_result(form, method):
    assert_allclose(rt.rate(DRAWS.numpy(), form, method=method).kld, rt.rate(DRAWS, COUNTS, method=method).kld)


def test_booleans_are_zeros_and_ones():
    expected = rt.rate(DRAWS, (X > 0).double()).kld
    for form in (X > 0, pd.DataFrame((X > 0).numpy()), pd.DataFrame((X > 0).numpy()).astype({0: float})):
        assert_allclose(rt.rate(DRAWS, form).kld, expected)


@pytest.mark.parametrize("method", ["adaptive", "paper"])
def test_a_distribution_equals_draws_with_its_moments(method):
    posterior = torch.distributions.MultivariateNormal(DRAWS.mean(0), DRAWS.T.cov())
    exact, sampled = rt.rate(posterior, X, method=method), rt.rate(DRAWS, X, method=method)
    assert_allclose(exact.effect_size, sampled.effect_size)
    assert_allclose(exact.rate, sampled.rate, atol=1e-10 if method == "paper" else 0.05)  # draws are shrunk


@pytest.mark.parametrize("method", ["adaptive", "paper"])
def test_inputs_and_global_state_are_left_alone(method):
    draws, rows, state = DRAWS.clone(), X.clone(), torch.get_rng_state()
    rt.rate(draws, rows, method=method)
    assert draws.equal(DRAWS)
    assert rows.equal(X)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("code", "unloaded"),
    [
        (
            "import rate_torch as rt, torch; print(rt.rate(torch.randn(9, 20), torch.randn(20, 3)))",
            "lightning matplotlib pyro",
        ),
        ("from rate_torch.cli import app; app(['demo', '--help'], standalone_mode=False)", "torch"),
    ],
)
def test_imports_are_lazy(code, unloaded):
    check = f"{code}; import sys; print('loaded:', sys.modules.keys() & {unloaded.split()})"
    assert "loaded: set()" in subprocess.check_output([sys.executable, "-c", check], text=True)


@pytest.mark.parametrize("package", [rt, rt.models], ids=["rate_torch", "models"])
def test_lazy_names_are_listed_for_completion_and_for_the_manual(package):
    assert set(package.__all__) <= set(dir(package))
    assert all(getattr(package, name).__doc__ for name in package.__all__)
