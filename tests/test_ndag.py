"""NDAGRegression and NDAG, against dense calculations and exact enumeration."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import rate_torch as rt
from rate_torch.data import simulate_network, simulate_regression
from rate_torch.models import NDAG, NDAGRegression
from rate_torch.models.ndag.priors import Prior
from rate_torch.models.ndag.reference import MarginalLikelihood, reference_pip
from rate_torch.models.ndag.splines import SplineBasis, penalty, uniform_splines
from rate_torch.posteriors import UntrainedError
from tests.problems import normal

pytestmark = pytest.mark.filterwarnings("ignore:The chains' inclusion")


def paper_covariances(X):
    """Return B K⁻¹ Bᵀ for each predictor: the covariance of its effect at τ = λ = 1."""
    Z = (X - X.mean(0)) / X.std(0)
    splines = uniform_splines(((Z - Z.amin(0) + 0.1) / (Z.amax(0) - Z.amin(0) + 0.2)).T, 13)
    return splines @ penalty(13).inverse() @ splines.mT


def test_the_marginal_likelihood_is_the_dense_student_t():
    X, y = normal(40, 3), 3 + 2 * normal(40, 1, seed=1)
    likelihood, effects = MarginalLikelihood(X, y, Prior.named("nmixdag")), paper_covariances(X)
    for parents in ({}, {1: (4.0, True)}, {2: (250.0, False), 0: (0.7, True)}):
        covariance = torch.eye(40) + 4 + sum(effects[j] / tau for j, (tau, _) in parents.items())
        expected = stats.multivariate_t(shape=covariance.double() * 0.01 / 2, df=4).logpdf(y[:, 0])
        assert_allclose(likelihood(0, parents), expected, rtol=1e-7)


def enumerated(X, y, name):
    """Return exact probabilities of inclusion and of nonlinearity, and the mean fit, from n × n matrices."""
    prior, (n, p) = Prior.named(name), X.shape
    if prior.from_paper:
        effects, base = paper_covariances(X)[:, None] * prior.variances[:, 0, None, None], torch.eye(n) + 4
    else:
        columns = SplineBasis.fit(X, prior)(X)[:, None]
        effects, base, y = columns * prior.variances[:, None] @ columns.mT, torch.eye(n), y - y.mean()
    effects = torch.nn.functional.pad(effects, (0, 0, 0, 0, 1, 0))
    states = torch.cartesian_prod(*[torch.arange(effects.shape[1])] * p)
    roots = torch.linalg.cholesky(base + sum(effects[j, states[:, j]] for j in range(p)))
    solved = torch.cholesky_solve(y[:, None], roots)[..., 0]
    power = prior.a + (n - (not prior.from_paper)) / 2
    log_weight = -roots.diagonal(dim1=1, dim2=2).log().sum(1) - power * (prior.b + solved @ y / 2).log()
    on, curved = states > 0, torch.cat([torch.tensor([False]), prior.curved])[states]
    k, c = on.sum(1).numpy(), curved.sum(1).numpy()
    shares = special.betaln(prior.edge_shapes[0] + k, prior.edge_shapes[1] + p - k)
    shares += bool(prior.curved.any()) * special.betaln(prior.curve_shapes[0] + c, prior.curve_shapes[1] + k - c)
    weights = (
        log_weight + torch.tensor(shares) + torch.cat([torch.ones(1), prior.weights]).log()[states].sum(1)
    ).softmax(0)
    return weights @ on.double(), weights @ curved.double(), weights @ solved


def small_problem(correlation, strength):
    X = normal(24, 3, seed=4)
    X[:, 1] = correlation * X[:, 0] + (1 - correlation**2) ** 0.5 * X[:, 1]
    return X, 0.3 * (strength * X[:, 0] + 0.6 * strength * X[:, 2].abs() + normal(24, seed=5))


@pytest.mark.parametrize("correlation", [0.5, 0.995])
@pytest.mark.parametrize(("name", "strength"), [("default", 1.0), ("ssvs", 1.0), ("nmixdag", 1.2), ("ndag", 1.2)])
def test_the_engine_agrees_with_enumeration(name, strength, correlation):
    X, y = small_problem(correlation, strength)
    pip, curved, residual = enumerated(X, y, name)
    model = NDAGRegression(name, n_chains=64, n_scans=1500 if correlation > 0.9 else 250, n_burn_in=200).fit(X, y)
    assert ((pip > 0.05) & (pip < 0.95)).any()
    assert_allclose(model.pip, pip, atol=0.02)
    assert_allclose(model.predict(X), y - residual, atol=0.02)
    if name != "ndag":
        assert_allclose(model.pip * model.nonlinear, curved, atol=0.02)


@pytest.mark.parametrize(("name", "correlation"), [("nmixdag", 0.5), ("nmixdag", 0.995), ("ndag", 0.5)])
def test_the_reference_sampler_agrees_with_enumeration(name, correlation):
    X, y = small_problem(correlation, 1.5)
    pip = enumerated(X, y, name)[0]
    assert pip.max() > 0.2
    found = reference_pip(X, y[:, None], torch.ones(3, 1, dtype=torch.bool), prior=name, n_sweeps=150_000)
    assert_allclose(found[:, 0], pip, atol=0.02)


def test_a_network_with_one_free_node_is_that_regression():
    X, y = small_problem(0.995, 1.0)
    network = NDAG(n_chains=64).fit(torch.cat([X, y[:, None], X[:, :1] ** 3], 1), allowed=[(0, 3), (1, 3), (2, 3)])
    assert_allclose(network.pip[:3, 3], enumerated(X, y, "default")[0], atol=0.02)
    assert network.pip.count_nonzero() == 3


def test_the_default_basis_is_orthogonal_and_straight_outside_the_data():
    X = torch.stack([normal(90).tanh(), torch.arange(90.0) % 2, torch.arange(90.0) % 4], 1)
    basis = SplineBasis.fit(X, Prior.named("default"))
    ranks = torch.arange(11) < torch.tensor([[11], [1], [3]])
    assert_allclose(basis(X).mT @ basis(X) / 90, torch.diag_embed(ranks.double()), atol=1e-7)
    assert_allclose(basis(X).mean(1), 0, atol=1e-8)
    assert_allclose(basis(X.amax(0) + torch.arange(3.0)[:, None]).diff(n=2, dim=1), 0, atol=1e-6)


def test_a_curve_stays_tame_between_the_data_and_an_outlier():
    x = normal(600, 1)
    x[0] = 9
    curve = NDAGRegression(n_scans=100).fit(x, x[:, 0].sin() + 0.1 * normal(600, seed=1)).curve(0)
    assert (curve["upper"] - curve["lower"]).max() < 8


MADE = simulate_regression(400, 12, seed=1)
X, Y = MADE.X[:200], MADE.y[:200]


@pytest.fixture(scope="module")
def regression():
    return NDAGRegression(n_scans=200).fit(X, Y)


def test_it_selects_labels_and_predicts(regression):
    for rule in ("median", "highest", "fdr"):
        assert regression.select(rule, 0.01).equal(MADE.causal)
    assert regression.nonlinear[0] < 0.5 < regression.nonlinear[[1, 3, 4]].min()
    mean, lower, upper = regression.predict_interval(MADE.X[200:])
    assert_allclose(regression.predict(MADE.X[200:]), mean)
    assert (mean - MADE.f[200:]).square().mean() < 1
    assert 0.9 < ((lower < MADE.y[200:]) & (MADE.y[200:] < upper)).double().mean() < 0.99
    assert (regression.diagnostics()["r_hat"] < 1.05).all()
    assert regression.disagreement < 0.1


def test_curves_and_their_bands_hold_the_truth(regression):
    curve = regression.curve("x3")
    truth = 4 * (np.cos(4 * np.pi * curve["x"] / 7) - (4 * np.pi * X[:, 3] / 7).cos().mean().item())
    assert ((curve["lower"] < truth) & (truth < curve["upper"])).mean() > 0.85
    assert (curve["upper"] - curve["lower"]).median() < 1.6
    assert_allclose(regression.plot_curve(3, ax=Figure().add_subplot()).lines[0].get_ydata(), curve["mean"])


def test_rate_stands_next_to_the_inclusion_probabilities(regression):
    table = regression.to_frame().set_index("feature")
    result = rt.explain(regression, X)
    assert set(result.top(5)) == set(table.index[table["selected"]]) == {f"x{j}" for j in range(5)}
    assert_allclose(table.loc[list(result.names), ["pip", "rate"]], torch.stack([regression.pip, result.rate], 1))


def test_waic_is_the_formula_and_prefers_the_right_model(regression):
    f, sd = rt.draw(regression, X, n_draws=800).numpy(), regression.traces["noise sd of y"].reshape(-1, 1).numpy()
    density = stats.norm(f, sd).logpdf(Y.numpy())
    assert_allclose(regression.waic, -2 * (np.log(np.exp(density).mean(0)) - density.var(0, ddof=1)).sum())
    assert regression.waic < NDAGRegression("ssvs", n_scans=50).fit(X, Y).waic - 100


def test_the_default_is_unmoved_by_units(regression):
    moved = NDAGRegression(n_scans=200).fit(X * torch.logspace(-4, 4, 12) + 1, Y / 1000 + 50)
    assert_allclose(moved.pip, regression.pip, atol=1e-5)
    assert_allclose(moved.curve(1)["upper"] * 1000, regression.curve(1)["upper"], atol=1e-4)


@pytest.mark.parametrize("noise", [1e-3, 1e-6, 0])
def test_nearly_noise_free_data(noise):
    f = X[:, 0] + X[:, 1] ** 2
    model = NDAGRegression(n_scans=100).fit(X, f + noise * normal(200, seed=9))
    assert model.select().nonzero()[:, 0].tolist() == [0, 1]
    assert (model.predict(MADE.X[200:]) - MADE.X[200:, 0] - MADE.X[200:, 1] ** 2).abs().mean() < 2e-3
    assert model.traces["noise sd of y"].mean() < max(2 * noise, 1e-4)


@pytest.mark.parametrize("prior", ["default", "nmixdag", "ndag", "ssvs"])
def test_binary_and_few_valued_predictors(prior):
    x = torch.stack([X[:, 0] > 0, X[:, 1].round().clamp(-1, 1), X[:, 2] > 1, X[:, 3].round()], 1)
    model = NDAGRegression(prior, n_scans=100).fit(x, 2 * x[:, 0] + 2 * x[:, 1].abs() + 0.7 * normal(200, seed=9))
    assert model.select().tolist() == [True, prior != "ssvs", False, False]
    if prior == "default":
        assert model.nonlinear[0] == 0 and model.nonlinear[1] > 0.99  # noqa: PT018


TRUTH = simulate_network(12, 1500, seed=2)
TABLE = pd.DataFrame(TRUTH.data, columns=["$a^$", *"bcdefghijkl"])


@pytest.fixture(scope="module")
def network():
    return NDAG(n_scans=60).fit(TABLE)


def test_a_network_recovers_its_edges_and_their_shapes(network):
    assert network.select()[TRUTH.edges].all()
    assert network.select()[~TRUTH.edges].sum() <= 2
    assert ((network.nonlinear > 0.5) == TRUTH.nonlinear)[TRUTH.edges].double().mean() > 0.85
    assert network.pip.tril().count_nonzero() == 0
    assert "Assumed order: $a^$ → b" in repr(network)
    chosen = network.select("fdr", 0.2)
    assert (
        network.expected_fdr("fdr", 0.2) <= 0.2 < (1 - network.pip.flatten().topk(int(chosen.sum()) + 1).values).mean()
    )
    hubs = network.hubs().set_index("node")
    assert (
        hubs.loc[list(network.order), "degree"].tolist() == (network.select().sum(0) + network.select().sum(1)).tolist()
    )


def test_order_rearranges_the_columns(network):
    shuffled = TABLE[list(reversed(TABLE.columns))]
    reordered = NDAG(n_scans=60).fit(shuffled, order=list(TABLE.columns))
    assert reordered.order == network.order
    assert_allclose(reordered.pip, network.pip, atol=1e-8)
    assert_allclose(reordered.predict(shuffled).flip(1), network.predict(TABLE), atol=1e-8)
    errors = (network.predict(TABLE) - TRUTH.data).square().mean(0)
    assert errors[0] > 0.99 > 0.8 > errors.min()


def test_forbidden_edges_stay_out(network):
    best = network.to_frame().iloc[:3, :2]
    table = NDAG(n_scans=20).fit(TABLE, forbidden=best).to_frame()
    assert (len(table), len(table.merge(best))) == (66 - 3, 0)


def test_exports_and_plots(network, tmp_path):
    network.to_graphml(tmp_path / "graph.graphml")
    graph, selected = nx.read_graphml(tmp_path / "graph.graphml"), network.to_frame().query("selected")
    assert list(graph) == list(TABLE.columns)
    assert {edge: graph.edges[edge]["pip"] for edge in graph.edges} == {
        (p, c): pip for p, c, pip in selected.iloc[:, :3].to_numpy()
    }
    figure = Figure()
    axes = figure.subplots(1, 3)
    dashed = [patch.get_linestyle() != "-" for patch in network.plot(ax=axes[0]).patches]
    assert (len(dashed), sum(dashed)) == (len(selected), (selected["nonlinear"] > 0.5).sum())
    assert_allclose(network.plot_pip(ax=axes[1]).images[0].get_array().filled(0), network.pip)
    network.plot_curve("$a^$", "l", ax=axes[2])
    figure.savefig(io.BytesIO())


def test_a_hub_is_named():
    x = normal(300, 12)
    x[:, 1:9] += x[:, :1]
    assert NDAG(n_scans=30).fit(x).hubs().query("hub")["node"].tolist() == ["x0"]


def test_chains_that_disagree_warn():
    with pytest.warns(RuntimeWarning, match="Raise n_scans"):
        NDAG(n_scans=4, n_burn_in=0, n_chains=16).fit(simulate_network(30).data)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (TABLE.assign(c=0.1), {}, r"\['c'\] are constant"),
        (TABLE.assign(d=np.log(TABLE["d"].where(TABLE["d"] > 0))), {}, r"Missing values are in the columns \['d'\]"),
        (TABLE[:10], {}, "at least 15 rows"),
        (TABLE.assign(e="text"), {}, "not numeric"),
        (TABLE[["b"]], {}, "needs two nodes"),
        (TABLE, {"order": ["b", "zz"]}, "order has the unknown name 'zz'"),
        (TABLE, {"order": [*TABLE.columns, "b"]}, r"order repeats \['b'\]"),
        (TABLE, {"order": TABLE.columns[:-1]}, r"leaves out \['l'\]"),
        (TABLE, {"allowed": [("c", "b")]}, "against the order"),
        (TABLE, {"forbidden": ("b", "c")}, "must list pairs"),
    ],
)
def test_bad_input_names_its_cause(data, options, cause):
    with pytest.raises(ValueError, match=cause):
        NDAG().fit(data, **options)


def test_misuse_names_its_cause(network):
    for use in (lambda: NDAG().pip, NDAG().to_frame, lambda: rt.explain(NDAGRegression(), X)):
        with pytest.raises(UntrainedError):
            use()
    with pytest.raises(ValueError, match="y is constant"):
        NDAGRegression().fit(X, 0 * Y)
    with pytest.raises(ValueError, match="not a candidate"):
        network.curve("c", "b")


def test_the_simulated_network_has_its_design():
    made = simulate_network(50, seed=3)
    assert (made.edges.sum(), made.nonlinear.sum(), made.edges.tril().sum()) == (100, 52, 0)
    assert_allclose(torch.stack(torch.std_mean(made.data, 0)), [[1] * 50, [0] * 50], atol=1e-12)


def test_the_prior_on_tau_has_the_moments_that_were_asked_for():
    prior = Prior.named("nmixdag", tau_prior=((3, 600), (4, 5)))
    tau = 1 / prior.variances[:, 0]
    assert tau[~prior.curved].mean() == pytest.approx(600 * 3 / 4, rel=0.01)
    assert tau[prior.curved].mean() == pytest.approx(4 * 5, rel=0.01)


@pytest.mark.parametrize(
    ("prior", "tau_prior", "message"),
    [
        ("default", ((1, 2), (3, 4)), "has no τ"),
        ("ndag", (1, 2), "two pairs"),
        ("nmixdag", ((1, 0), (3, 4)), "positive"),
    ],
)
def test_a_wrong_prior_on_tau_is_refused(prior, tau_prior, message):
    with pytest.raises(ValueError, match=message):
        NDAGRegression(prior, tau_prior=tau_prior)
