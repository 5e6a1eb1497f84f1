"""Web Figures 1, 3 and 4: the priors on the smoothing parameter τ, and the five fitted curves."""

import math

import numpy as np
import pandas as pd
from scipy import optimize, stats

from rate_torch.data import simulate_regression
from rate_torch.models import NDAGRegression
from rate_torch.models.ndag.priors import PAPER_TAU

#: Equation 1 of Web Appendix D.
TRUTH = {
    "3x": lambda x: 3 * x,
    "−4x²": lambda x: -4 * x**2,
    "−exp(x)": lambda x: -np.exp(x),
    "4 cos(4πx/7)": lambda x: 4 * np.cos(4 * math.pi * x / 7),
    "2 sin(8πx/7)": lambda x: 2 * np.sin(8 * math.pi * x / 7),
}


def inverted_pareto(run):
    tau = np.linspace(0.05, 10, 400)
    with run.figure("web_figure_1", "Web Figure 1: the inverted Pareto density, b = 10", panel=(5.5, 3.5)) as [[ax]]:
        for a, colour in ((0.5, "red"), (1, "cyan"), (1.5, "black"), (3, "blue")):
            ax.plot(tau, stats.powerlaw(a, scale=10).pdf(tau), color=colour, label=f"a = {a}")
        ax.set(xlabel="τ", ylim=(0, 0.5))
        ax.legend()


def mixture(run):
    (a, b), (k, theta) = PAPER_TAU
    linear, nonlinear, tau = stats.powerlaw(a, scale=b), stats.gamma(k, scale=theta), np.linspace(0, b, 2000)
    cut = optimize.brentq(lambda t: linear.pdf(t) - nonlinear.pdf(t), k * theta, b)
    with run.figure("web_figure_3", "Web Figure 3: the mixture prior on τ", panel=(5.5, 3.5)) as [[ax]]:
        ax.plot(tau, nonlinear.pdf(tau), "k-")
        ax.plot(cut, nonlinear.pdf(cut), "ro")
        ax.set(xlabel="τ", ylabel=f"Gamma({k:g}, scale {theta:g}), solid")
        right = ax.twinx()
        right.plot(tau, linear.pdf(tau), "k--")
        right.set_ylabel(f"Ip({a:g}, {b:g}), dashed")
    run.table("web_figure_3", pd.DataFrame({"ours": [cut], "published": ["around 30"]}, ["the densities cross at τ"]))


def reconstruction(run):
    made, rows = simulate_regression(250, 49, 4.0), []
    title = "Web Figure 4: the true curves (solid), the estimates (dashed) and their 95% bands"
    with run.figure("web_figure_4", title, 2, 5, panel=(2.6, 2.4), sharex=True, sharey="col") as axes:
        for row, prior in zip(axes, ("nmixdag", "default"), strict=True):
            model = NDAGRegression(prior, n_scans=50 if run.quick else None, progress=False).fit(made.X, made.y)
            row[0].set_ylabel(f'prior="{prior}"')
            for j, (ax, (name, f)) in enumerate(zip(row, TRUTH.items(), strict=True)):
                curve = model.curve(j)
                true = f(curve["x"]) - f(made.X[:, j].numpy()).mean()
                ax.plot(curve["x"], true, "k-", curve["x"], curve["mean"], "C0--")
                ax.plot(curve["x"], curve[["lower", "upper"]], "C0:")
                ax.set_title(name)
                error = math.sqrt(((curve["mean"] - true) ** 2).mean())
                rows.append((prior, name, error, true.between(curve["lower"], curve["upper"]).mean()))
    run.table("web_figure_4", pd.DataFrame(rows, columns=["prior", "f", "RMSE", "in band"]).set_index(["prior", "f"]))


def main(run):
    inverted_pareto(run)
    mixture(run)
    reconstruction(run)
