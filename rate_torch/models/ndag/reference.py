"""The supplement's own sampler (Web Appendix C, steps A to E), written plainly in NumPy.

The fast engine is tested and timed against it. It moves on the marginal likelihood, with τ continuous.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import linalg
from torch import Tensor

from rate_torch.models.ndag.priors import PAPER_COLUMNS, PAPER_TAU, Prior, PriorName
from rate_torch.models.ndag.splines import SplineBasis, penalty, uniform_splines, without_intercept

#: A node's parents, each with its τ and its indicator φ.
Parents = dict[int, tuple[float, bool]]

#: A new edge's τ is proposed from a log-normal distribution about the cut-point of Web Appendix B.
_CENTRE, _SPREAD = math.log(30), 2.0


class MarginalLikelihood:
    """log p(y | γ, τ) for each response in y (n, R), with parents among the columns of X (n, J)."""

    def __init__(self, X: Tensor, y: Tensor, prior: Prior) -> None:
        basis = SplineBasis.fit(X, prior)
        n = len(X)
        self.splines = uniform_splines(((X - basis.low) / basis.width).T, PAPER_COLUMNS)
        design = without_intercept(self.splines, prior.kappa).transpose(0, 1).flatten(1).numpy()
        responses = without_intercept(y, prior.kappa).numpy()
        self.gram = design.T @ design
        self.cross = responses.T @ design
        self.squares = (responses**2).sum(0)
        self.K = penalty(PAPER_COLUMNS).numpy()
        self.shape = prior.a + n / 2
        self.rate = prior.b
        self.log_det_K = np.linalg.slogdet(self.K)[1]
        self.constant = (math.log(prior.kappa / (n + prior.kappa)) - n * math.log(2 * math.pi)) / 2
        self.constant += prior.a * math.log(prior.b) + math.lgamma(self.shape) - math.lgamma(prior.a)

    def __call__(self, response: int, parents: Parents) -> float:
        explained, log_ratio, M = 0.0, 0.0, PAPER_COLUMNS
        if parents:
            index = (M * np.array(list(parents))[:, None] + np.arange(M)).ravel()
            H = self.gram[index[:, None], index]
            for i, (tau, _) in enumerate(parents.values()):
                H[i * M : (i + 1) * M, i * M : (i + 1) * M] += tau * self.K
                log_ratio += M * math.log(tau) + self.log_det_K
            root = linalg.lapack.dpotrf(H, lower=True)[0]
            whitened = linalg.blas.dtrsv(root, self.cross[response, index], lower=True)
            explained = whitened @ whitened
            log_ratio = log_ratio - 2 * np.log(root.diagonal()).sum()
        misfit = (self.squares[response] - explained) / 2
        return float(self.constant + log_ratio / 2 - self.shape * math.log(self.rate + misfit))


def reference_pip(
    X: Tensor, y: Tensor, allowed: Tensor, *, prior: PriorName = "nmixdag", n_sweeps: int = 20_000, seed: int = 0
) -> Tensor:
    """Return the share of sweeps in which each edge is active, shape (J, R). The first tenth are discarded.

    ``allowed`` (J, R) marks the candidate edges. ``prior`` is ``"nmixdag"`` or ``"ndag"``.
    """
    sampler = _Sampler(X.double().cpu(), y.double().cpu(), allowed.cpu().numpy(), Prior.named(prior), seed)
    visits = np.zeros(allowed.shape)
    n_burn_in = n_sweeps // 10
    for sweep in range(n_sweeps):
        sampler.sweep()
        for response, parents in enumerate(sampler.parents if sweep >= n_burn_in else ()):
            visits[list(parents), response] += 1
    return torch.tensor(visits / (n_sweeps - n_burn_in))


class _Sampler:
    def __init__(self, X: Tensor, y: Tensor, allowed: NDArray[Any], prior: Prior, seed: int) -> None:
        if not prior.from_paper:
            raise ValueError("The supplement's sampler serves the priors 'nmixdag' and 'ndag' only.")
        self.likelihood = MarginalLikelihood(X, y, prior)
        self.prior = prior
        self.mixes = prior.name == "nmixdag"
        self.random = np.random.default_rng(seed)
        self.candidates = [column.nonzero()[0].tolist() for column in allowed.T]
        self.parents: list[Parents] = [{} for _ in self.candidates]
        self.current = [self.likelihood(response, {}) for response in range(len(self.parents))]
        self.rho = 1 / (len(allowed) + 1)
        self.omega = 0.5

    def sweep(self) -> None:
        for g, candidates in enumerate(self.candidates):
            if candidates:
                self._flip(g, self._one_of(candidates))  # step A
            if self.mixes and self.parents[g]:
                self._move(g, self._one_of(list(self.parents[g])), switch=True)  # step B
            for j in list(self.parents[g]):
                self._move(g, j, switch=False)  # step C
        on = sum(map(len, self.parents))
        curved = sum(phi for parents in self.parents for _, phi in parents.values())
        (a, b), (c, d) = self.prior.edge_shapes, self.prior.curve_shapes
        self.rho = self.random.beta(a + on, b + sum(map(len, self.candidates)) - on)  # step D
        self.omega = self.random.beta(c + curved, d + on - curved)  # step E, over the active edges only

    def _one_of(self, options: list[int]) -> int:
        return options[int(self.random.random() * len(options))]

    def _flip(self, g: int, j: int) -> None:
        proposal = dict(self.parents[g])
        if adding := j not in proposal:
            proposal[j] = (self.random.lognormal(_CENTRE, _SPREAD), self.mixes and self.random.random() < 0.5)
        tau, phi = proposal[j] if adding else proposal.pop(j)
        proposed = -(((math.log(tau) - _CENTRE) / _SPREAD) ** 2) / 2 - math.log(tau * _SPREAD * math.sqrt(2 * math.pi))
        gain = math.log(self.rho / (1 - self.rho)) + self._log_prior(tau, phi) - proposed + self.mixes * math.log(2)
        self._try(g, proposal, gain if adding else -gain)

    def _move(self, g: int, j: int, *, switch: bool) -> None:
        """Propose τ from the log-normal whose *median* is the present τ, for which the proposal ratio is τ*/τ."""
        tau, phi = self.parents[g][j]
        new = (tau * self.random.lognormal(), phi != switch)
        self._try(
            g, self.parents[g] | {j: new}, self._log_prior(*new) - self._log_prior(tau, phi) + math.log(new[0] / tau)
        )

    def _log_prior(self, tau: float, phi: bool) -> float:
        """The densities are written out, because SciPy's cost more than the likelihood."""
        shape, scale = PAPER_TAU[bool(phi)]
        power = (shape - 1) * math.log(tau / scale) - math.log(scale)
        if phi:
            return math.log(self.omega) + power - tau / scale - math.lgamma(shape)
        return self.mixes * math.log(1 - self.omega) + power + math.log(shape) if tau < scale else -math.inf

    def _try(self, g: int, proposal: Parents, log_ratio: float) -> None:
        if log_ratio > -math.inf:
            likelihood = self.likelihood(g, proposal)
            if -self.random.exponential() < log_ratio + likelihood - self.current[g]:
                self.parents[g], self.current[g] = proposal, likelihood
