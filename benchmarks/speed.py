"""Time and memory of the main job. Run as ``python -m benchmarks.speed [study ...]`` on an idle machine."""

import functools
import itertools
import tempfile

import pyro
import pyro.distributions as dist
import torch
from lightning.pytorch.loggers import CSVLogger
from pyro.infer import Predictive
from pyro.infer.autoguide import AutoNormal
from pyro.nn import PyroModule, PyroSample
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import rate_torch as rt
from benchmarks.common import cost, main, race, seconds, train, train_plain
from benchmarks.problems import friedman
from examples.reproduce.timing import genetic_problem
from rate_torch.callbacks import RATECallback
from rate_torch.data import simulate_genotypes, simulate_trait
from rate_torch.linalg.design import standardised
from rate_torch.models import BKRR, BayesianMLP
from rate_torch.posteriors import MCDropout


def table_s7(device="cpu"):
    """2,500 × 20,000 with 5,000 draws, the largest cell of Table S7"""
    draws, X = genetic_problem(2500, 20_000, 5000, device)
    jobs = {method: lambda method=method: rt.rate(draws, X, method=method) for method in ("paper", "adaptive")}
    if device == "cpu":
        memory = {method: round(cost(job)[1], 2) for method, job in jobs.items()}
        print(f"inputs {(X.nbytes + draws.nbytes) / 1e9:.2f} GB, extra GB {memory}")
    times = race(product=lambda: X @ X.T, **jobs)
    for name, time in times.items():
        print(f"{name}: {time:.3f} s, {time / times['product']:.2f} × X @ X.T")


def table_s7_gpu():
    """the same on a CUDA GPU, if there is one"""
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name())
        table_s7("cuda")


def per_marker():
    """500 × 1,000 with 5,000 draws, against one QR solve per marker (section 1.3 of the supplement)"""
    draws, X = genetic_problem(500, 1000, 5000)

    def supplement():
        U, d, Vt = torch.linalg.svd(X, full_matrices=False)
        kept = d > 1e-10 * d[0]
        coordinates, V = draws @ U[:, kept] / d[kept], Vt[kept].T
        variances, axes = torch.linalg.eigh(coordinates.T.cov())
        L, mean, alphas = V @ axes / variances.sqrt(), V @ coordinates.mean(0), []
        for j in range(len(L)):
            others = torch.cat([L[:j], L[j + 1 :]])
            alphas.append(torch.linalg.lstsq(others, others @ L[j, :, None], driver="gels").solution.square().sum())
        klds.append(torch.stack(alphas) * mean.square() / 2)

    klds = []
    slow, fast = seconds(supplement), race(5, ours=lambda: rt.rate(draws, X, method="paper"))["ours"]
    error = (rt.rate(draws, X, method="paper").kld / klds[0] - 1).abs().max()
    print(f"per marker {slow:.1f} s, ours {fast:.3f} s: {slow / fast:.0f} × faster, relative difference {error:.0e}")


class PyroMLP(PyroModule):
    def __init__(self, *widths):
        super().__init__()
        self.layers = PyroModule[nn.ModuleList]([PyroModule[nn.Linear](*pair) for pair in itertools.pairwise(widths)])
        for layer in self.layers:
            layer.weight = PyroSample(dist.Normal(0.0, 0.3).expand(layer.weight.shape).to_event(2))
            layer.bias = PyroSample(dist.Normal(0.0, 0.3).expand(layer.bias.shape).to_event(1))

    def forward(self, x, y=None):
        for layer in self.layers[:-1]:
            x = layer(x).relu()
        f = self.layers[-1](x).squeeze(-1)
        with pyro.plate("rows", len(x)):
            pyro.sample("y", dist.Normal(f, 1.0), obs=y)
        return f


def trained_pyro_mlp(X, *widths):
    pyro.clear_param_store()
    model = PyroMLP(X.shape[1], *widths, 1)
    guide = AutoNormal(model, init_scale=0.01)
    svi = pyro.infer.SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), pyro.infer.Trace_ELBO())
    for _ in range(100):
        svi.step(X[:2000], 3 * X[:2000, 0] + 2 * X[:2000, 1] * X[:2000, 2])
    return model, guide


def drawing():
    """1,000 draws of an MLP 100-64-64-1 with an AutoNormal guide, at 2,000 rows"""
    torch.manual_seed(0)
    X = torch.randn(2000, 100)
    model, guide = trained_pyro_mlp(X, 64, 64)
    with torch.no_grad():
        weights = [list(guide().values()) for _ in range(1000)]

    def forward_passes():
        linear = nn.functional.linear
        return torch.stack([linear(linear(linear(X, *w[:2]).relu(), *w[2:4]).relu(), *w[4:]) for w in weights])

    times = race(
        5,
        plain=forward_passes,
        ours=lambda: rt.draw(model, X, guide=guide, n_draws=1000),
        predictive=lambda: Predictive(model, guide=guide, num_samples=1000, return_sites=["_RETURN"])(X),
    )
    print({name: round(time, 3) for name, time in times.items()})
    plain, ours, predictive = times.values()
    print(f"{ours / plain:.2f} × plain, {predictive / ours:.2f} × faster than Predictive")


class TimedCallback(RATECallback):
    """Adds up the time in every hook, which is steadier than the difference between two runs."""

    spent = 0.0

    def __getattribute__(self, name):
        member = super().__getattribute__(name)
        if name not in vars(RATECallback) or not name.startswith(("on_", "setup")):
            return member
        return lambda *args, **kwargs: setattr(self, "spent", self.spent + seconds(lambda: member(*args, **kwargs)))


def callback():
    """the callback's time over the rest of 100 epochs of BayesianMLP on Friedman 1"""
    for n, batch_size in ((1500, 32), (1500, 128), (15_000, 128)):
        problem = friedman(n, torch.Generator().manual_seed(0))
        with tempfile.TemporaryDirectory() as folder:
            for logger in (False, CSVLogger(folder)):
                timed = TimedCallback()
                job = functools.partial(train, BayesianMLP(30), problem.X, problem.y, timed)
                total = seconds(functools.partial(job, batch_size=batch_size, logger=logger))
                rest = total - timed.spent
                case = f"{n} rows, batch {batch_size}, {'with' if logger else 'no'} files"
                print(f"{case}: {timed.spent:.2f} s on {rest:.1f} s, {timed.spent / rest:.1%}")


def streaming():
    """explain() on a DataLoader of 200 features, with an MLP 200-32-1"""
    torch.manual_seed(0)
    X = torch.randn(1_000_000, 200)
    model, guide = trained_pyro_mlp(X, 32)
    for n in (100_000, 1_000_000):
        job = functools.partial(rt.explain, model, DataLoader(TensorDataset(X[:n]), batch_size=1024), guide=guide)
        _, memory = cost(job)
        print(f"{n:,} rows: {seconds(job):.1f} s, {memory:.2f} GB extra")


def asking():
    """what asking the model adds to explain at 10,000 features and 1,800 rows"""
    torch.manual_seed(0)
    X = standardised(simulate_genotypes(1800, 10_000))
    y = simulate_trait(X).y
    network = nn.Sequential(nn.Linear(10_000, 64), nn.ReLU(), nn.Dropout(0.25), nn.Linear(64, 1))
    train_plain(network, X.float(), y.float()[:, None], nn.functional.mse_loss, epochs=3)
    gp, dropout = BKRR().fit(X, y), MCDropout(network)
    cases = {"BKRR": (gp, gp.training_moments), "dropout": (dropout, lambda: rt.draw(dropout, X, n_draws=32))}
    for name, (model, draws) in cases.items():
        times = race(2, both=functools.partial(rt.explain, model, X), alone=lambda draws=draws: rt.rate(draws(), X))
        print(f"{name}: {times['both']:.1f} s, {times['both'] / times['alone']:.2f} × the projection alone")


def classes():
    """100 outputs with 256 draws at 2,000 × 500, together and one by one"""
    torch.manual_seed(0)
    X = torch.randn(2000, 500)
    draws = X[:, :100] + 0.3 * torch.randn(256, 2000, 100)
    times = race(2, together=lambda: rt.rate(draws, X), apart=lambda: [rt.rate(f, X) for f in draws.unbind(2)])
    print({name: round(time, 1) for name, time in times.items()})


if __name__ == "__main__":
    main(table_s7, table_s7_gpu, per_marker, drawing, callback, streaming, asking, classes)
