"""The statistical baselines against their peers. Run as ``python -m benchmarks.baselines [study ...]``.

The studies ``scan`` and ``variance`` need the programs plink1.9 and gemma, which are Debian packages.
"""

import functools
import tempfile
from pathlib import Path

import gpytorch
import numpy as np
import pandas as pd
import torch

import rate_torch as rt
from benchmarks.common import cost, main, race, run_quietly, seconds
from benchmarks.problems import friedman
from examples import real_data
from examples.real_data import mouse_genotypes, mouse_traits
from rate_torch.data import simulate_genotypes, simulate_trait
from rate_torch.linalg.design import standardised
from rate_torch.models import BKRR, GPRegression, Scan, variance_components


def gibbs():
    """10,000 iterations at n = 2,000, p = 500, with everything else that fit does"""
    X = simulate_genotypes(2000, 500)
    y, Z = simulate_trait(X).y, standardised(X)
    K, eye = (-torch.cdist(Z, Z).square() / 2000).exp(), torch.eye(2000, dtype=X.dtype)

    def dense_iteration():
        """Algorithm 1 as printed, with its variance corrected: a solve and a Cholesky factor each time."""
        covariance = 0.7 * torch.linalg.solve(K + 0.7 * eye, K)
        f = covariance @ y / 0.7 + torch.linalg.cholesky(covariance) @ torch.randn_like(y)
        return (2 + (y - f).square().sum()) / torch.distributions.Chi2(2005.0).sample()

    models = {"GP": GPRegression(), "BKRR": BKRR()}
    fits = {name: functools.partial(model.fit, X, y) for name, model in models.items()}
    times = race(5, eigh=lambda: torch.linalg.eigh(K), dense=dense_iteration, **fits)
    print(f"eigh {times['eigh']:.2f} s; dense sampler {10_000 * times['dense']:.0f} s, extrapolated from single steps")
    for name, model in models.items():
        time, table = times[name], model.diagnostics()
        print(f"{name}: {time:.2f} s, {time / times['eigh']:.2f} × eigh, {10_000 * times['dense'] / time:.0f} × faster")
        print(f"  largest R-hat {table['r_hat'].max():.3f}, smallest effective sample size {table['ess'].min():.0f}")


class ExactGP(gpytorch.models.ExactGP):
    def __init__(self, x, y):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean, self.kernel = (
            gpytorch.means.ConstantMean(),
            gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel()),
        )
        self.kernel.base_kernel.lengthscale = torch.pdist(x).median()

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    def fit(self):
        """The recipe of GPyTorch's regression tutorial: 50 steps of Adam at 0.1."""
        likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        for _ in range(50):
            optimizer.zero_grad()
            (-likelihood(self(*self.train_inputs), self.train_targets)).backward()
            optimizer.step()


def gpytorch_fit():
    """2,000 training and 1,000 held-out rows, 5 seeds; GPyTorch in float32, from the median lengthscale"""
    rows = []
    for seed in range(5):
        torch.manual_seed(seed)
        genotypes, smooth = simulate_genotypes(3000, 500, seed=seed), friedman(3000, torch.default_generator)
        cases = {"genotypes": (genotypes, simulate_trait(genotypes, seed=seed).y), "Friedman 1": (smooth.X, smooth.y)}
        for case, (X, y) in cases.items():
            X, y = (((values - values[:2000].mean(0)) / values[:2000].std(0)).float() for values in (X, y))
            peer = ExactGP(X[:2000], y[:2000])
            fits = {"GPyTorch": seconds(peer.fit)}
            with torch.no_grad():
                predictions = {"GPyTorch": peer.eval()(X[2000:]).mean}
            for name, model in {"GP": GPRegression(), "BKRR": BKRR()}.items():
                fits[name] = seconds(functools.partial(model.fit, X[:2000], y[:2000]))
                predictions[name] = model.predict(X[2000:])
            rows += [(case, name, fits[name], (f - y[2000:]).square().mean().item()) for name, f in predictions.items()]
    table = pd.DataFrame(rows, columns=["case", "model", "seconds", "held-out MSE"])
    print(table.groupby(["case", "model"], sort=False).mean().round(4))


def mice():
    """fit and RATE for body weight, 1,814 × 10,346"""
    X, y = mouse_genotypes(), mouse_traits()["body_weight"]

    def analysis():
        rt.explain(GPRegression().fit(X, y), X)

    memory, times = cost(analysis)[1], race(product=lambda: X @ X.T, analysis=analysis)
    print(f"{times['analysis']:.2f} s, {times['analysis'] / times['product']:.1f} × X @ X.T, {memory:.2f} GB extra")


def scan():
    """body weight on the mice, from the .bed file to the p-values"""
    traits = mouse_traits()
    with tempfile.TemporaryDirectory() as folder:
        traits.reset_index()[["FID", "IID", "body_weight"]].to_csv(Path(folder) / "trait.txt", sep=" ", index=False)
        plink = [
            "plink1.9",
            "--bfile",
            real_data.folder("mice_hs") / "mice",
            "--pheno",
            "trait.txt",
            "--linear",
            "--allow-no-sex",
        ]
        times = race(
            plink=lambda: run_quietly(*plink, folder=folder),
            ours=lambda: Scan().fit(mouse_genotypes(), traits["body_weight"]),
        )
    print(f"plink {times['plink']:.2f} s, ours {times['ours']:.2f} s: {times['plink'] / times['ours']:.1f} × faster")


def variance():
    """body weight on the mice; GEMMA is given the three kernels, and we start from the genotypes"""
    X, y = mouse_genotypes(), mouse_traits()["body_weight"]
    Z = (X - X.mean(0)) / X.std(0, correction=0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for power in (1, 2, 3):
            np.savetxt(folder / f"K{power}.txt", (Z @ Z.T / Z.shape[1]) ** power, fmt="%.10g", delimiter="\t")
        (folder / "kernels.txt").write_text("K1.txt\nK2.txt\nK3.txt\n")
        np.savetxt(folder / "trait.txt", y)
        gemma = ["gemma", "-p", "trait.txt", "-mk", "kernels.txt", "-vc", 1, "-silence"]
        times = race(gemma=lambda: run_quietly(*gemma, folder=folder), ours=lambda: variance_components(X, y))
    print(f"GEMMA {times['gemma']:.2f} s, ours {times['ours']:.2f} s: {times['gemma'] / times['ours']:.1f} × faster")


if __name__ == "__main__":
    main(gibbs, gpytorch_fit, mice, scan, variance)
