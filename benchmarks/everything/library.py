"""Each function takes the rows and columns of X, and yields jobs: a name, the job, and its floor or None."""

import functools

import pandas as pd
import pyro.contrib.gp
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import rate_torch as rt
from benchmarks.baselines import ExactGP
from benchmarks.common import quiet_trainer, train
from benchmarks.speed import trained_pyro_mlp
from rate_torch import data, models
from rate_torch.callbacks import RATECallback
from rate_torch.posteriors import Ensemble, LastLayerLaplace, MCDropout
from rate_torch.views.figures import file_axes

DRAWS = 256

#: Those that explain takes.
FEW_DRAWS = 32


def problem(n, p):
    X = torch.randn(n, p)
    f = X[:, 0] + X[:, 1] ** 2 + X[:, 2] * X[:, 3]
    return X, f + torch.randn(n), f + 0.3 * torch.randn(DRAWS, n)


def decomposition(X):
    X = X.double()
    return torch.linalg.eigh(X.T @ X if len(X) > X.shape[1] else X @ X.T).eigenvectors


def projection(draws, X):
    """Decompose the design, carry the draws into its basis, and decompose their covariance there."""
    basis = decomposition(X)
    decomposition((draws.double() @ X.double() if len(X) > X.shape[1] else draws.double()) @ basis)
    return X.double().T @ basis if len(X) <= X.shape[1] else None


def ranking(n, p, _):
    """from 256 draws"""
    X, _, draws = problem(n, p)
    floor = functools.partial(projection, draws, X)
    yield "rate", lambda: rt.rate(draws, X), floor
    yield "rate, paper", lambda: rt.rate(draws, X, method="paper"), floor
    yield "rate, DataFrame", lambda: rt.rate(draws.numpy(), pd.DataFrame(X.numpy())), floor
    yield "rate_orders, 4", lambda: rt.rate_orders(draws, X, 4), floor
    for step in (rt.core.effect_size_analog, rt.core.precision_factor, rt.core.alpha):
        yield step.__name__, functools.partial(step, draws, X), floor


def perceptron(p):
    return nn.Sequential(nn.Linear(p, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))


def posteriors(n, p, _):
    """perceptrons with two hidden layers of 64"""
    X, y, draws = problem(n, p)
    nets, (model, guide) = [perceptron(p).eval() for _ in range(5)], trained_pyro_mlp(X, 64, 64)
    bnn = train(models.BayesianMLP(p), X[:2000], y[:2000], epochs=30)

    @torch.no_grad()
    def passes(count, *, project=True):
        for _ in range(count):
            nets[0](X)
        return project and projection(draws[: max(count, 5)], X)

    def own_passes(count):
        """BayesianMLP's codes make a pass cost several of the plain perceptron's."""
        return projection(rt.draw(bnn, X, n_draws=count), X)

    forward, both = functools.partial(passes, DRAWS, project=False), functools.partial(passes, FEW_DRAWS)
    X_test, y_test, _ = problem(n // 2, p)
    yield "draw, Pyro", lambda: rt.draw(model, X, guide=guide), forward
    yield "explain, Pyro", lambda: rt.explain(model, X, guide=guide), both
    yield "explain, BayesianMLP", lambda: rt.explain(bnn, X), functools.partial(own_passes, FEW_DRAWS)
    yield "explain, MCDropout", lambda: rt.explain(MCDropout(nets[0]), X), both
    yield "explain, Ensemble", lambda: rt.explain(Ensemble(nets), X), lambda: passes(5)
    yield (
        "explain, LastLayerLaplace",
        lambda: rt.explain(LastLayerLaplace(nets[0], X, y, "regression"), X),
        lambda: passes(1),
    )
    yield "discover, BayesianMLP", lambda: rt.discover(bnn, X_test, y_test, background=X), None
    yield "attribute 20 rows, BayesianMLP", lambda: rt.attribute(bnn, X[:20], background=X[:100]), None
    yield "curve, BayesianMLP", lambda: rt.curve(bnn, X, 1), None
    yield "pairs, BayesianMLP", lambda: rt.pairs(bnn, X), None
    yield "screen", lambda: models.screen(X, y), None
    yield "BayesianMLP.predict", lambda: bnn.predict(X), lambda: rt.draw(bnn, X)
    yield "BayesianMLP.predict_interval", lambda: bnn.predict_interval(X), lambda: rt.draw(bnn, X)

    def epoch(*callbacks):
        return train(models.BayesianMLP(p), X, y, *callbacks, epochs=1)

    def tested():
        trainer = quiet_trainer(callbacks=[RATECallback(fdr=0.1)])
        trainer.test(bnn, DataLoader(TensorDataset(X_test, y_test), batch_size=1024), verbose=False)

    yield "one epoch with RATECallback", lambda: epoch(RATECallback()), lambda: (epoch(), own_passes(FEW_DRAWS))
    yield "trainer.test with RATECallback", tested, None


def processes(n, p, _):
    """Gaussian processes, at their training rows"""
    X, y, _ = problem(n, p)
    K = (-torch.cdist(X, X).double().square() / p).exp() + torch.eye(n)
    kernel = pyro.contrib.gp.kernels.RBF(p, lengthscale=torch.tensor(p**0.5))
    theirs = {"Pyro GP": pyro.contrib.gp.models.GPRegression(X, y, kernel), "GPyTorch": ExactGP(X, y)}

    def floor():
        half = torch.linalg.solve_triangular(torch.linalg.cholesky(K), K, upper=False)
        return projection(torch.linalg.cholesky(K @ K - half.T @ half + torch.eye(n)), X)

    for name, gp in (theirs | {"BKRR": models.BKRR().fit(X, y)}).items():
        yield f"explain, {name}", functools.partial(rt.explain, gp, X), floor


def genetics(n, p, _):
    """simulated genotypes"""
    X = data.simulate_genotypes(n, p)
    y, gaps = data.simulate_trait(X).y, X.where(torch.rand(n, p) > 0.02, torch.nan)
    gp = models.GPRegression().fit(X, y)
    draws, factorise, gram = gp.draw(), functools.partial(decomposition, X), lambda: X @ X.T
    yield "rate", lambda: rt.rate(draws, X), lambda: projection(draws, X)
    yield "rate, paper", lambda: rt.rate(draws, X, method="paper"), lambda: projection(draws, X)
    yield "GPRegression.fit", lambda: models.GPRegression().fit(X, y), factorise
    yield "BKRR.fit", lambda: models.BKRR().fit(X, y), factorise
    yield "GPRegression.predict", lambda: gp.predict(X), gram
    yield "GPRegression.predict_interval", lambda: gp.predict_interval(X), gram
    yield "variance_components", lambda: models.variance_components(X, y), gram
    places = torch.arange(p) * 10 // p

    def scanned():
        return models.MixedScan(progress=False).fit(X.float(), y, chromosomes=places)

    def whitening():
        Z = X.float()
        lower = torch.linalg.cholesky(Z @ Z.T + torch.eye(n))
        return torch.linalg.solve_triangular(lower, Z, upper=False)

    scan = scanned()
    yield "MixedScan", scanned, whitening
    yield "MixedScan with its loci", lambda: scanned().loci(), whitening
    yield "MixedScan.pairs", scan.pairs, lambda: X.float().T @ X.float()
    yield "heritability", lambda: models.heritability(X, y), factorise
    yield "LeastSquares", lambda: models.LeastSquares().fit(X, y), factorise
    for method in (models.Scan, models.SuSiE, models.Lasso, models.ElasticNet, models.SpikeAndSlab):
        yield method.__name__, functools.partial(method().fit, X, y), None
    yield "filter_maf", lambda: data.filter_maf(gaps, 0.1), None
    yield "impute", lambda: data.impute(gaps), None
    yield "prune", lambda: data.prune(X), lambda: X.T @ X
    yield "principal_components", lambda: data.principal_components(X), factorise
    yield "simulate_genotypes", lambda: data.simulate_genotypes(n, p), None
    yield "simulate_trait", lambda: data.simulate_trait(X), None


def results(n, p, folder):
    """the views of a result"""
    X, _, draws = problem(n, p)
    result, path = rt.rate(draws, X), folder / "result.safetensors"
    places = pd.DataFrame({"chromosome": torch.arange(p) * 5 // p, "position": range(p)}, result.names)

    yield "to_frame", result.to_frame, None
    yield "plot", lambda: saved(result.plot, folder), None
    yield "plot_effects", lambda: saved(result.plot_effects, folder), None
    yield "plot_manhattan", lambda: saved(functools.partial(result.plot_manhattan, places), folder), None
    yield "to_html", lambda: result.to_html(folder / "report.html", positions=places), None
    yield "save", lambda: result.save(path), None
    yield "load", lambda: rt.RateResult.load(path), None


def selection(n, p, _):
    """nDAG at its defaults"""
    made, nodes = data.simulate_regression(n, p), data.simulate_network(p, n).data
    regression, network = models.NDAGRegression(progress=False), models.NDAG(progress=False)
    yield "simulate_regression", lambda: data.simulate_regression(n, p), None
    yield "simulate_network", lambda: data.simulate_network(p, n), None
    yield "NDAGRegression.fit", lambda: regression.fit(made.X, made.y), None
    yield "NDAGRegression.predict", lambda: regression.predict(made.X), None
    yield "NDAGRegression.predict_interval", lambda: regression.predict_interval(made.X), None
    yield "explain, NDAGRegression", lambda: rt.explain(regression, made.X), None
    yield "NDAG.fit", lambda: network.fit(nodes), None
    yield "NDAG.predict", lambda: network.predict(nodes), None
    yield "NDAG.to_frame", network.to_frame, None
    yield "NDAG.waic", lambda: network.waic, None
    yield "NDAG.diagnostics", network.diagnostics, None


def answers(n, p, folder):
    """the views of the other results"""
    X, y, _ = problem(2 * n, p)
    model = models.BKRR().fit(X[:n], y[:n])
    found = {
        "discoveries": rt.discover(model, X[n:], y[n:], background=X[:n]),
        "attributions": rt.attribute(model, X[: n // 10], background=X[:20], tolerance=0.1),
        "curves": rt.curve(model, X[:n], 2, by=3),
        "pairs": rt.pairs(model, X[:n]),
    }
    for name, answer in found.items():
        yield f"{name}, to_frame", answer.to_frame, None
        yield f"{name}, plot", functools.partial(saved, answer.plot, folder), None
        yield f"{name}, save", functools.partial(answer.save, folder / "answer.safetensors"), None
    yield "to_html with all four", functools.partial(rt.explain(model, X[:n]).to_html, folder / "a.html", **found), None


def saved(plot, folder):
    figure, ax = file_axes((6, 4))
    plot(ax=ax)
    figure.savefig(folder / "plot.png")
