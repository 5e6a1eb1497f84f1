"""Attributions, curves, pairs and the speed of discoveries. Run as ``python -m benchmarks.effects``."""

import contextlib
import functools
import io
import itertools
import math

import numpy as np
import shap
import torch
from captum.attr import ShapleyValueSampling
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.inspection import partial_dependence
from sklearn.metrics import roc_auc_score
from torch import nn

import rate_torch as rt
from benchmarks.common import main, race, timed, train, train_plain
from benchmarks.problems import autocorrelated
from rate_torch.models import BayesianMLP
from rate_torch.posteriors import MCDropout

ROWS, BACKGROUND = 20, 100

#: The relative error at which times are compared.
ERROR = 0.02


def target(X, n_used=None):
    """Eight features have curves and products, and the first ``n_used``, by default all, have small slopes."""
    used = X[:, :n_used]
    slopes = torch.randn(used.shape[1], generator=torch.Generator().manual_seed(0)) / used.shape[1] ** 0.5
    return X[:, 0] * X[:, 1] + (X[:, 2:6].sum(1)).tanh() + X[:, 6].abs() * X[:, 7] + used @ slopes


def network_and_rows(p, n_used=None):
    torch.manual_seed(0)
    X = autocorrelated(2000, p, 0.5)
    y = target(X, n_used)
    layers = nn.Linear(p, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1), nn.Flatten(0)
    return train_plain(nn.Sequential(*layers), X, y, nn.functional.mse_loss, epochs=20).requires_grad_(False), X


def on_arrays(network):
    return lambda x: network(torch.as_tensor(np.asarray(x), dtype=torch.float32)).numpy()


def peers(network, X, background):
    """Each maps an effort of 1, 2, 4, … to Shapley values."""
    f, p = on_arrays(network), X.shape[1]

    def permutation(effort):
        explainer = shap.PermutationExplainer(f, background.numpy(), seed=0)
        return explainer(X.numpy(), max_evals=effort * (2 * p + 1), silent=True).values

    def kernel(effort):
        explainer = shap.KernelExplainer(f, background.numpy())
        return explainer.shap_values(X.numpy(), nsamples=effort * 4 * p, l1_reg=0, silent=True)

    def captum(effort):
        """All pairs of a row and a background row in one batch. Each background row on its own takes longer."""
        inputs, baselines = X.repeat(len(background), 1), background.repeat_interleave(len(X), 0)
        values = ShapleyValueSampling(network).attribute(inputs, baselines, n_samples=effort)
        return values.reshape(len(background), *X.shape).mean(0)

    def captum_by_row(effort):
        """Each background row gets orders of its own, which lowers the error."""
        method = ShapleyValueSampling(network)
        parts = [method.attribute(X, b[None], n_samples=effort, perturbations_per_eval=p) for b in background]
        return torch.stack(parts).mean(0)

    return {"SHAP permutation": permutation, "SHAP kernel": kernel, "Captum": captum, "Captum by row": captum_by_row}


def seconds_to_reach(job, exact, patience):
    """Double the effort until the error is met. Past ``patience`` seconds, assume that error² × time is constant."""
    for effort in (2**k for k in itertools.count()):
        values, time = timed(lambda: job(effort))  # noqa: B023
        error = float((torch.as_tensor(values) - exact).norm() / exact.norm())
        if error <= ERROR or time > patience:
            return f"{time * max(error / ERROR, 1) ** 2:.2f} s" + " (extrapolated)" * (error > ERROR)


def attributions():
    """Seconds for 20 rows against 100 background rows, to a relative error of 2%."""
    for p in (10, 50, 200):
        network, rows = network_and_rows(p)
        X, background = rows[:ROWS], rows[-BACKGROUND:]
        exact = rt.attribute(network, X, background=background, tolerance=0 if p == 10 else 0.006, seed=1).values
        for label, model in (("attribute", network), ("with the posterior sd", MCDropout(network))):
            result, time = timed(lambda: rt.attribute(model, X, background=background))  # noqa: B023
            error = (result.values - exact).norm() if model is network else result.error.norm()
            print(f"{p} features, {label}: {time:.2f} s, error {error / exact.norm():.3f}", flush=True)
        for name, job in peers(network, X, background).items():
            if p == 10:
                job(1)  # SHAP compiles on its first call
            print(f"{p} features, {name}: {seconds_to_reach(job, exact, 1.5)}", flush=True)


class Fitted(RegressorMixin, BaseEstimator):
    def __init__(self, f):
        self.f = f
        self.is_fitted_ = True

    def fit(self, X, y):
        return self

    def predict(self, X):
        return self.f(X)


def curves():
    """Seconds for ten features on 2,000 rows. The peers get the network without dropout, and give no band."""
    import effector

    network, X = network_and_rows(50)
    f, rows = on_arrays(network), X.numpy()

    def by_effector():
        with contextlib.redirect_stdout(io.StringIO()):
            method = effector.ALE(rows, f)
            method.fit(list(range(10)))
            return [method.eval(j, np.linspace(-2, 2, 33), centering=True) for j in range(10)]

    times = race(
        with_band=lambda: [rt.curve(MCDropout(network), X, j) for j in range(10)],
        without_band=lambda: [rt.curve(network, X, j) for j in range(10)],
        effector=by_effector,
        partial_dependence=lambda: [partial_dependence(Fitted(f), rows, [j]) for j in range(10)],
    )
    print({name: round(time, 3) for name, time in times.items()})


def discoveries():
    """discover on 1,000 held-out rows with 2,000 of background, beside one explain of the same rows."""
    for p, n_used in ((50, 10), (500, 10), (500, 500)):
        network, X = network_and_rows(p, n_used)
        new = autocorrelated(1000, p, 0.5)
        model = MCDropout(network)
        explain = race(2, explain=functools.partial(rt.explain, model, new))["explain"]
        found, time = timed(functools.partial(rt.discover, model, new, target(new, n_used), background=X))
        print(f"{n_used} of {p}: explain {explain:.2f} s, discover {time:.2f} s, {len(found.sets)} found", flush=True)


#: Functions of ten inputs from −1 to 1, in the manner of Tsang, Cheng and Liu (2018). Each term names its inputs.
FUNCTIONS = [
    {
        (0, 1, 2): lambda a, b, c: math.pi ** (a * b) * (c + 1.2).sqrt(),
        (3,): torch.asin,
        (4, 5): lambda a, b: (a + b + 2.2).log(),
        (6, 7): torch.mul,
    },
    {
        (0, 1): lambda a, b: (a - b).abs().exp(),
        (1, 2): lambda a, b: (a * b).abs(),
        (3, 4, 6): lambda a, b, c: (0.1 + a**2 + b**2 + c**2).log(),
        (8,): torch.clone,
    },
    {
        (0, 1, 2): lambda a, b, c: 1 / (1 + a**2 + b**2 + c**2),
        (3, 4): lambda a, b: (a + b).exp().sqrt(),
        (5, 6): lambda a, b: (a + b).abs(),
        (7, 8, 9): lambda a, b, c: a * b * c,
    },
    {
        (0, 1): lambda a, b: ((a * b).abs() + 1).exp(),
        (2, 3): lambda a, b: ((a + b).abs() + 1).exp() / 4,
        (4, 5, 7): lambda a, b, c: (a + b - c).cos(),
    },
    {
        (0, 1): lambda a, b: (a.atan() + b.atan()) ** 2,
        (2, 3, 5): lambda a, b, c: (a * b + c).relu(),
        (6, 8): torch.maximum,
        (9,): torch.sin,
    },
    {
        (0, 1): torch.mul,
        (2, 4, 5): lambda a, b, c: 2 ** (a + b + c),
        (6, 7, 8): lambda a, b, c: (a * (b + c).sin()).sin(),
        (9,): lambda a: (0.9 * a).acos(),
    },
    {
        (0, 1, 2, 3): lambda a, b, c, d: (a * b + c * d).tanh(),
        (5, 6): lambda a, b: (a + b).exp(),
        (8, 9): lambda a, b: 1 / (1 + a.abs() + b.abs()),
    },
    {
        (0, 1): lambda a, b: (a + b).sinh(),
        (2, 4, 6): lambda a, b, c: (a + b + c).tanh().acos(),
        (3, 4): lambda a, b: (a + b).cos(),
        (7, 8): lambda a, b: 1 / (a * b).cos(),
    },
    {
        (0, 1): lambda a, b: (a > 0) * b,
        (2, 3): lambda a, b: (3 * a * b).sin(),
        (4,): lambda a: 3 * a**2,
        (5, 9): torch.minimum,
        (7,): lambda a: 2 * a,
    },
    {
        (0, 1, 2): lambda a, b, c: (a + b + c) ** 2 / 2,
        (3, 4): lambda a, b: a / (1.5 + b),
        (5, 6): lambda a, b: 0.3 * a * b,
        (7, 8): lambda a, b: (-4 * (a**2 + b**2)).exp(),
    },
]


def pairs():
    """The AUC of the true pairs: of each function, and of BayesianMLP on 10,000 noisy rows of it."""
    scores = []
    for seed, terms in enumerate(FUNCTIONS):
        torch.manual_seed(seed)
        X = 2 * torch.rand(10_000, 10) - 1
        f = evaluated(terms, X)[0]
        model = train(BayesianMLP(10), X, f + 0.1 * f.std() * torch.randn(len(X)), epochs=30, batch_size=200)
        scores.append([auc(rt.pairs(each, X), terms) for each in (functools.partial(evaluated, terms), model)])
        print(f"function {seed + 1}: {np.round(scores[-1], 3)}", flush=True)
    print(f"mean: {np.mean(scores, 0).round(3)}")


def evaluated(terms, X):
    return sum(term(*X[:, list(inputs)].T) for inputs, term in terms.items())[None]


def auc(result, terms):
    truth = [any(set(pair) <= set(inputs) for inputs in terms) for pair in result.members.tolist()]
    return roc_auc_score(truth, result.strength)


if __name__ == "__main__":
    main(attributions, curves, pairs, discoveries)
