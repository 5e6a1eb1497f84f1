"""What the regression and the network share: the settings, the fit, and the summaries of edges."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import pandas as pd
import torch
from pyro.ops import stats
from rich.console import Console
from rich.progress import track
from torch import Tensor

from rate_torch._base.checks import require_count, require_finite
from rate_torch._base.isolation import seeded
from rate_torch._base.memory import require_memory
from rate_torch.linalg.summary import varying
from rate_torch.linalg.tolerances import TINY
from rate_torch.models.ndag.engine import Chains, sample
from rate_torch.models.ndag.fitted import Fitted
from rate_torch.models.ndag.priors import Prior, PriorName, TauPrior
from rate_torch.models.ndag.splines import SplineBasis, without_intercept
from rate_torch.posteriors.base import UntrainedError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Rule = Literal["median", "highest", "fdr"]

_MIN_ROWS = 15
_AGREEMENT = 0.3


class Selection:
    """Bayesian selection among additive spline effects.

    Args:
        prior: ``"default"``, which ignores units; the paper's ``"nmixdag"`` or ``"ndag"``, which expect responses
            of about unit scale; or ``"ssvs"``, which allows straight lines only.
        n_chains: Chains, which run as one batch.
        n_scans: Scans to keep in each chain. A scan updates every candidate edge.
        n_burn_in: Scans to discard first.
        edge_prior: The two shapes of the Beta prior on the probability of an edge.
        tau_prior: For the paper's priors, (a, b) of the inverted Pareto and (shape, scale) of the Gamma on τ.
        seed: Seeds the sampler.
        progress: Show a progress bar, in a terminal or a notebook. Or a function to tell the share that is done.
    """

    _default_scans: int

    def __init__(
        self,
        prior: PriorName = "default",
        *,
        n_chains: int = 4,
        n_scans: int | None = None,
        n_burn_in: int = 50,
        edge_prior: tuple[float, float] | None = None,
        tau_prior: TauPrior | None = None,
        seed: int = 0,
        progress: bool | Callable[[float], None] = True,
    ) -> None:
        require_count("n_chains", n_chains)
        require_count("n_scans", n_scans, 4)
        require_count("n_burn_in", n_burn_in, 0)
        self._prior = Prior.named(prior, edge_prior, tau_prior)
        self.n_chains = n_chains
        self.n_burn_in = n_burn_in
        self.n_scans = n_scans or self._default_scans
        self.seed = seed
        self.progress = progress
        self._result: Fitted | None = None

    def _fit(self, X: Tensor, y: Tensor, allowed: Tensor, parents: Sequence[str], children: Sequence[str]) -> None:
        prior = self._prior
        n, J = X.shape
        R = y.shape[1]
        _check_columns(X, parents)
        M = prior.variances.shape[1]
        needed = 8 * (J * R * self.n_chains * (M + 4) + 5 * J * n * (M + 4) + 2 * R * n * self.n_chains)
        require_memory(needed, X.device, f"Fitting {J * R:,} edges to {n:,} rows", "Use fewer columns or chains.")
        X = X.to(torch.float64, copy=True)
        y = y.to(torch.float64, copy=True)
        shift, scale = (0 * y[0], 0 * y[0] + 1) if prior.from_paper else (y.mean(0), y.std(0))
        basis = SplineBasis.fit(X, prior)
        columns = basis(X)
        with seeded(self.seed):
            responses = without_intercept((y - shift) / scale, prior.kappa).T
            design = without_intercept(columns, prior.kappa)
            trace = sample(Chains(design, responses, allowed, prior, self.n_chains), self._scans(), self.n_burn_in)
            jitter = y.new_empty(R, self.n_chains * self.n_scans).normal_()
        self._result = Fitted(X, y, shift, scale, prior, basis, columns.mean(1), trace, jitter)
        self._parents = tuple(parents)
        self._children = tuple(children)
        self._allowed = allowed.cpu()
        if self.disagreement > _AGREEMENT:
            warnings.warn(
                f"The chains' inclusion probabilities differ by up to {self.disagreement:.2f}. "
                "The column `spread` of the edge table shows where. Raise n_scans to settle them.",
                RuntimeWarning,
                stacklevel=3,
            )

    def _scans(self) -> Iterator[int]:
        total = self.n_burn_in + self.n_scans
        console = Console(stderr=True)
        shown = self.progress is True and (console.is_terminal or console.is_jupyter)
        for scan in track(range(total), "Sampling", console=console) if shown else range(total):
            if callable(self.progress):
                self.progress(scan / total)
            yield scan

    def _require_fit(self) -> Fitted:
        if self._result is None:
            raise UntrainedError(f"This {type(self).__name__} is untrained. Call fit first.")
        return self._result

    @property
    def _fitted(self) -> Fitted:
        return self._require_fit()

    @property
    def _pip(self) -> Tensor:
        return self._fitted.trace.pip.mean(2).cpu()

    @property
    def _nonlinear(self) -> Tensor:
        fitted = self._fitted
        if fitted.prior.name == "ndag":
            return torch.full_like(self._pip, torch.nan)
        bends = ((fitted.X.amin(0) < fitted.X) & (fitted.X.amax(0) > fitted.X)).any(0)  # two values make no curve
        return (fitted.trace.curved.mean(2) * bends[:, None]).cpu() / self._pip.clamp(min=TINY)

    @property
    def _spread(self) -> Tensor:
        pip = self._fitted.trace.pip
        return (pip.amax(2) - pip.amin(2)).cpu()

    @property
    def disagreement(self) -> float:
        """The largest difference between two chains' inclusion probabilities for one edge."""
        return float(self._spread.max())

    @property
    def waic(self) -> float:
        """The widely applicable information criterion, on the deviance scale and summed over responses."""
        return sum(self._fitted.waic(response) for response in range(self._fitted.y.shape[1]))

    @property
    def traces(self) -> dict[str, Tensor]:
        """The draws of ρ, of ω and of each response's noise sd, each with shape (chains, scans)."""
        fitted = self._fitted
        rho, omega = fitted.trace.shares.cpu()
        noise = {f"noise sd of {name}": fitted.noise_sd(g).cpu().view_as(rho) for g, name in enumerate(self._children)}
        return {"rho": rho} | ({"omega": omega} if fitted.prior.curved.any() else {}) | noise

    def diagnostics(self) -> pd.DataFrame:
        """Return the mean, split R-hat and effective sample size of each of :attr:`traces`."""
        traces = self.traces
        draws = torch.stack(list(traces.values()), 2)
        figures = {
            "mean": draws.mean((0, 1)),
            "r_hat": stats.split_gelman_rubin(draws),
            "ess": stats.effective_sample_size(draws),
        }
        return pd.DataFrame({"parameter": list(traces)} | {name: values.numpy() for name, values in figures.items()})

    def _select(self, rule: Rule, fdr: float) -> Tensor:
        pip = self._pip
        if rule == "median":
            return pip > 0.5
        if rule == "highest":
            chosen = torch.zeros_like(self._allowed)
            for response in range(chosen.shape[1]):
                chosen[self._fitted.most_visited(response), response] = True
            return chosen
        if rule != "fdr" or not 0 < fdr < 1:
            raise ValueError(
                f"rule must be 'median', 'highest' or 'fdr', with 0 < fdr < 1, but got {rule!r} and {fdr}."
            )
        ranked = pip[self._allowed].sort(descending=True)
        expected = (1 - ranked.values).cumsum(0) / torch.arange(1, len(ranked.values) + 1)
        return torch.zeros_like(self._allowed).masked_scatter_(
            self._allowed, (expected <= fdr)[ranked.indices.argsort()]
        )

    def expected_fdr(self, rule: Rule = "median", fdr: float = 0.05) -> float:
        """Return the posterior expected share of false edges among those that the rule selects."""
        chosen = self._pip[self._select(rule, fdr)]
        return float((1 - chosen).mean()) if len(chosen) else 0.0

    def _table(self, shown: Tensor, rule: Rule, fdr: float) -> pd.DataFrame:
        parents, children = shown.nonzero().T.tolist()
        columns = {
            "pip": self._pip,
            "nonlinear": self._nonlinear,
            "selected": self._select(rule, fdr),
            "spread": self._spread,
        }
        names = {"parent": [self._parents[j] for j in parents], "child": [self._children[g] for g in children]}
        table = pd.DataFrame(names | {name: values[shown].numpy() for name, values in columns.items()})
        return table.sort_values("pip", ascending=False, kind="stable", ignore_index=True)

    def _curve(self, parent: int, child: int, level: float) -> pd.DataFrame:
        values = self._fitted.X[:, parent]
        x = torch.linspace(float(values.min()), float(values.max()), 100, dtype=values.dtype, device=values.device)
        draws = self._fitted.curve_draws(parent, child, x)
        lower, upper = draws.quantile(x.new_tensor([1 - level, 1 + level]) / 2, 0)
        curve = {"x": x, "mean": draws.mean(0), "lower": lower, "upper": upper}
        return pd.DataFrame({name: column.cpu().numpy() for name, column in curve.items()})

    def _plot_curve(self, parent: int, child: int, ax: "Axes | None") -> "Axes":
        from rate_torch.views.networks import plot_curve

        observed = self._fitted.X[:, parent].cpu().numpy()
        pip = float(self._pip[parent, child])
        return plot_curve(
            self._curve(parent, child, 0.95), observed, self._parents[parent], self._children[child], pip, ax
        )


def _check_columns(X: Tensor, names: Sequence[str]) -> None:
    if len(X) < _MIN_ROWS:
        raise ValueError(f"Fitting splines takes at least {_MIN_ROWS} rows, but there are {len(X)}.")
    if gaps := [names[j] for j in (~X.isfinite()).any(0).nonzero()[:, 0].tolist()]:
        require_finite(X, "The data", f"Missing values are in the columns {gaps[:5]}. Impute them or drop their rows.")
    if constant := [names[j] for j in (~varying(X.amin(0), X.amax(0))).nonzero()[:, 0].tolist()]:
        raise ValueError(f"The columns {constant[:5]} are constant, so they can have no effect. Drop them.")
