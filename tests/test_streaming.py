"""More rows than are held at once, and every kind of DataLoader."""

import pytest
import torch
from numpy.testing import assert_allclose
from torch.utils import data

import rate_torch as rt
from rate_torch.core import sample
from rate_torch.core.adaptive.method import AdaptiveMethod
from rate_torch.core.fitting import fit_outputs
from rate_torch.core.moments import Moments
from rate_torch.core.terms import term_columns
from rate_torch.inputs.sources import rows_of
from rate_torch.linalg.design import Scaling
from rate_torch.posteriors import Posterior
from tests.problems import normal


class Known(Posterior):
    """Two outputs: x0 + x1·x2 + 1000, and x3, with uncertain slopes. It notes the largest batch."""

    largest = 0

    def sampler(self, n_draws, example):
        slopes = 0.05 * torch.randn(n_draws, example.shape[1], 2, dtype=torch.float64)

        def sampler(x):
            self.largest = max(self.largest, len(x))
            return torch.stack([x[:, 0] + x[:, 1] * x[:, 2] + 1000, x[:, 3]], 1) + x.tanh() @ slopes

        return sampler


@pytest.fixture(scope="module")
def X():
    X = normal(25_000, 7)
    X[:, 4] += 50
    X[:, 5], X[:, 6] = 2.0, 0.0
    unseen = sorted({*range(100)} - set(sample.sample_index(torch.arange(len(X)), 10_000).tolist()))[0]
    X[unseen, 6] = 1.0
    return X


@pytest.mark.parametrize("options", [{}, {"method": "paper"}, {"method": "paper", "rank": 4}])
def test_streaming_equals_holding_all_rows(X, options, monkeypatch):
    posterior = Known()
    draws = rt.draw(posterior, X, n_draws=40, batch_size=3000)
    streamed = rt.rate(draws, X, **options)
    from_model = rt.explain(posterior, X, n_draws=40, batch_size=3000, **options)
    assert posterior.largest == 3000
    assert_allclose(from_model.effect_size, streamed.effect_size, atol=1e-9 if options else 2e-5)
    assert_allclose(from_model.effect_sd[:, :4], streamed.effect_sd[:, :4], rtol=1e-6 if options else 0.05)

    monkeypatch.setattr(sample, "_FEWEST_ROWS", len(X))
    held = rt.rate(draws, X, **options)
    # The product term is made orthogonal to its factors on a sample of the rows, which moves it a little.
    assert_allclose(streamed.rate, held.rate, atol=1e-6 if options else 3e-4)
    assert_allclose(streamed.output_kld[1], held.output_kld[1], rtol=1e-5, atol=1e-8)
    assert_allclose(streamed.effect_sd[1], held.effect_sd[1], rtol=1e-5, atol=1e-10)
    assert_allclose(streamed.fidelity, held.fidelity, atol=3e-6)
    assert_allclose(streamed.mean_row, X.mean(0))
    assert_allclose(streamed.column_sd, X.std(0, correction=0), atol=1e-6)
    assert streamed.scored.tolist() == [True] * 5 + [False, True]
    assert (streamed.n_rows, streamed.interactions) == (25_000, held.interactions)


def test_streamed_sums_with_terms_give_the_regression_on_all_rows():
    X = normal(12_000, 4) + 5
    f = X[:, 0] ** 2 + X[:, 1] * X[:, 2] + normal(12_000, seed=1)
    draws = f + 0.1 * normal(30, 4, seed=2) @ X.T
    held = sample.Sample.of(X, Moments.from_draws(draws))
    (fit,) = fit_outputs(AdaptiveMethod(), held)
    assert {(0,), (1, 2)} <= {term.factors for term in fit.terms}

    terms = term_columns(fit.terms, X, Scaling.of(held.X[sample.evenly(len(held.X), 5000)], standardise=True))
    design = torch.cat([(X - X.mean(0)) / X.std(0, correction=0), terms - terms.mean(0)], 1)
    mean = draws.mean(0) - draws.mean()
    assert_allclose(fit.basis.d, torch.linalg.svdvals(design), rtol=1e-9)
    # The ridge is unknown here, but the normal equations must hold for one value of it.
    ridges = design.T @ (mean - design @ fit.effects.mean) / fit.effects.mean
    assert_allclose(ridges, ridges[0], rtol=1e-6)
    assert_allclose(fit.effects.fidelity, 1 - (mean - design @ fit.effects.mean).var() / mean.var(), rtol=1e-9)


def test_a_streamed_result_ignores_batching_shuffling_and_units(X):
    result = rt.explain(Known(), X, n_draws=40)
    loader = data.DataLoader(data.TensorDataset(X), batch_size=999, shuffle=True, drop_last=True)
    assert_allclose(rt.explain(Known(), loader, n_draws=40, batch_size=777).kld, result.kld, rtol=1e-7)
    draws = rt.draw(Known(), X, n_draws=40)
    moved = rt.rate(draws * 5, (X * 1e3 + 7).flip(1))
    assert_allclose(moved.kld.flip(0), rt.rate(draws, X).kld, rtol=1e-6)


ROWS = torch.arange(23.0)[:, None] * torch.ones(2)


class Items(data.Dataset):
    def __init__(self, wrap=lambda x: (x, 0)):
        self.wrap = wrap

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        return self.wrap(ROWS[index])


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(ROWS)


TENSORS = data.TensorDataset(ROWS)
SOME = [20, 3, 7]


@pytest.mark.parametrize(
    ("loader", "inputs", "expected"),
    [
        (data.DataLoader(TENSORS, 5, shuffle=True, drop_last=True), None, ROWS),
        (data.DataLoader(Items(), 5, shuffle=True, drop_last=True), None, ROWS),
        (Items(), None, ROWS),
        (data.DataLoader(Items(lambda x: x), 5), None, ROWS),
        (data.DataLoader(Items(lambda x: {"label": 0, "image": x}), 5), None, ROWS),
        (data.DataLoader(Items(lambda x: {"a": 0, "b": x}), 5), "b", ROWS),
        (data.DataLoader(Items(lambda x: (0, x)), 5), 1, ROWS),
        (data.DataLoader(Items(), 5), lambda batch: 2 * batch[0], 2 * ROWS),
        (data.DataLoader(TENSORS, 5, collate_fn=lambda items: -data.default_collate(items)[0]), None, -ROWS),
        (data.DataLoader(data.Subset(TENSORS, SOME), 2, shuffle=True), None, ROWS[SOME]),
        (data.DataLoader(TENSORS, 2, sampler=data.SubsetRandomSampler(SOME)), None, ROWS[sorted(SOME)]),
        (data.DataLoader(TENSORS, 2, sampler=data.WeightedRandomSampler(ROWS[:, 0], 99)), None, ROWS[1:]),
        (data.DataLoader(TENSORS, batch_sampler=[[4, 2], [2, 9]]), None, ROWS[[2, 4, 9]]),
        (data.DataLoader(TENSORS, None, sampler=data.BatchSampler(data.RandomSampler(TENSORS), 5, True)), None, ROWS),
        (data.DataLoader(list(ROWS.split(5)), None), None, ROWS),
        (data.DataLoader(Stream(), 5, num_workers=2, drop_last=True), None, ROWS),
    ],
)
def test_a_loader_gives_each_of_its_rows_once(loader, inputs, expected):
    batches = list(rows_of(loader, inputs=inputs).batches(6))
    assert torch.cat(batches).equal(expected)
    assert {len(batch) for batch in batches[:-1]} <= {6}


@pytest.mark.parametrize(
    ("X", "inputs", "cause"),
    [
        (data.DataLoader(Items(lambda x: {"a": 0, "b": x}), 5), None, r"keys \['a', 'b'\] is X.*inputs="),
        (data.DataLoader(Items(lambda x: {"a": 0, "b": x}), 5), "c", "part 'c'"),
        (data.DataLoader(Items(lambda x: x / x), 5), None, "X must be finite"),
        (data.DataLoader(data.TensorDataset(ROWS[:0])), None, "no rows"),
        (iter(ROWS.split(5)), None, "only once"),
    ],
)
def test_bad_loaders_name_their_cause(X, inputs, cause):
    with pytest.raises(ValueError, match=cause):
        rt.explain(Known(), X, inputs=inputs)


def test_outputs_picks_some_of_the_outputs(X):
    whole, second = rt.explain(Known(), X[:500]), rt.explain(Known(), X[:500], outputs=[1])
    assert_allclose(second.rate, whole.per_output[1], atol=1e-3)
    with pytest.raises(ValueError, match="from 0 to 1"):
        rt.explain(Known(), X[:500], outputs=[2])


def test_linear_outputs_share_one_factorisation(monkeypatch):
    from rate_torch.core import forms
    from rate_torch.linalg import basis

    calls, original = [], basis.tall_basis
    for module in (basis, forms):
        monkeypatch.setattr(module, "tall_basis", lambda *args: calls.append(1) or original(*args))
    X = normal(200, 10)
    result = rt.rate(X @ (normal(10, 100, seed=1) + 0.1 * normal(30, 10, 100, seed=2)), X)
    assert (len(calls), result.per_output.shape) == (1, (100, 10))
