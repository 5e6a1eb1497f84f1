"""The Gibbs sampler, batched over responses and chains.

A *pair* is one response in one chain, numbered response · chains + chain. State 0 is "off". A predictor's columns
are orthogonal, so given the other predictors its state and coefficients can be drawn exactly, from z = Xᵀr alone.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.linalg.blocks import block_length
from rate_torch.models.ndag.priors import Prior

#: Candidates (predictor, pair) to weigh at once, and the fewest predictors in a block of the scan.
_CANDIDATES, _BLOCK = 2**13, 12
_NEVER = -1e300


@dataclass(frozen=True)
class Trace:
    """What the kept scans gave. Draws are numbered chain · scans + scan.

    Attributes:
        pip: Rao-Blackwellised inclusion probabilities, shape (predictors, responses, chains).
        curved: The same for being included and nonlinear.
        edges: The active edges of every draw as (response, predictor, draw), shape (3, entries), by response.
        beta: Their coefficients, shape (entries, M).
        precision: λ, shape (responses, chains, scans).
        shares: ρ and ω, shape (2, chains, scans).
    """

    pip: Tensor
    curved: Tensor
    edges: Tensor
    beta: Tensor
    precision: Tensor
    shares: Tensor


def sample(chains: "Chains", scans: Iterable[int], n_burn_in: int) -> Trace:
    """Run the scans, numbered from 0, and keep those after the burn-in. It uses torch's global generator."""
    edges, betas, precisions, shares = [], [], [], []
    for scan in scans:
        if scan == n_burn_in:
            chains.tally.zero_()
        chains.scan()
        chains.swap()
        predictor, pair, beta = chains.draw_the_rest()
        if scan >= n_burn_in:
            edges.append(torch.stack([predictor, pair, torch.full_like(pair, scan - n_burn_in)]))
            betas.append(beta)
            precisions.append(chains.precision)
            shares.append(chains.shares)
    K = chains.n_chains
    n_kept = len(edges)
    tally = chains.tally
    del chains  # frees its coefficients before the draws are copied
    predictor, pair, kept = torch.cat(edges, 1)
    order = (pair // K).argsort(stable=True)
    entries = torch.stack([pair // K, predictor, pair % K * n_kept + kept])[:, order]
    pip, curved = (tally / n_kept).clamp(max=1).unflatten(1, (-1, K)).unbind(3)
    precision = torch.stack(precisions, 1).unflatten(0, (-1, K))
    return Trace(pip, curved, entries, torch.cat(betas)[order], precision, torch.stack(shares, 2))


class Chains:
    """The state of all chains.

    Args:
        columns: The predictors' orthogonal columns, shape (J, n, M), with the intercept integrated out.
        y: The responses, shape (R, n), treated likewise.
        allowed: Which predictor may act on which response, shape (J, R).
    """

    def __init__(self, columns: Tensor, y: Tensor, allowed: Tensor, prior: Prior, n_chains: int) -> None:
        (J, n, M), device = columns.shape, y.device
        self.prior = prior
        self.n_chains = n_chains
        self.degrees = n - (prior.kappa == 0)
        self.rows = columns.mT.contiguous()
        self.norms = columns.square().sum(1)
        variances = torch.nn.functional.pad(prior.variances.to(device), (0, 0, 1, 0))
        inflation = 1 + self.norms[:, None] * variances
        self.inverse_variances = torch.where(variances > 0, 1 / variances, 0)
        self.shrinkage = variances / inflation
        self.occam = inflation.log().sum(2) / -2
        self.curved = prior.curved.to(device)
        self.log_weights = prior.weights.to(device).log()
        self.kinds = torch.nn.functional.pad(torch.stack([self.curved | True, self.curved], 1).double(), (0, 0, 1, 0))

        self.n_candidates = int(allowed.sum())
        self.allowed = allowed.repeat_interleave(n_chains, 1)
        self.first_pair = _first_true(self.allowed).flip(0).cummin(0).values.flip(0).tolist()
        self.reach = (J - _first_true(self.allowed.flip(0).T)).cummax(0).values.tolist()
        self.swap_share = 1.0 if len(y) == 1 or _has_twins(columns) else 0.125
        self.residual = y.repeat_interleave(n_chains, 0)
        self.chain = torch.arange(len(self.residual), device=device) % n_chains
        self.in_chain = torch.nn.functional.one_hot(self.chain, n_chains).double()
        self.state = torch.zeros(self.allowed.shape, dtype=torch.uint8, device=device)
        self.beta = y.new_zeros(*self.state.shape, M)
        self.tally = y.new_zeros(*self.state.shape, 2)
        self.precision = 1 / self.residual.square().mean(1)
        self._set_shares(y.new_tensor([[1 / (J + 1)], [0.5]]).expand(-1, n_chains))

    def scan(self) -> None:
        """Draw each predictor's state and coefficients in turn, for all its responses and all chains at once."""
        start, (J, P) = 0, self.state.shape
        while start < J and (low := self.first_pair[start]) < P:
            block = slice(start, min(start + max(_CANDIDATES // 8 // (P - low), _BLOCK), J))
            pairs = torch.arange(low, P, device=self.state.device)
            places = torch.zeros_like(pairs)
            while len(pairs):
                pairs, places = self._advance(block, pairs, places)
            start = block.stop

    def _advance(self, block: slice, pairs: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """Move each pair from its place in the block to the next predictor that is or turns on, and draw that one.

        A predictor that is off and stays off changes nothing, so all those before it can be weighed together.
        Returns the pairs that have more of the block to go, with their new places.
        """
        z = self._products(block, self.residual.index_select(0, pairs))
        # Single precision is enough to decide between on and off.
        odds = self._log_odds(block, z, pairs, torch.float32).clamp_(-80, 80).exp_() @ self.kinds[1:].float()
        steps = torch.arange(len(z), device=z.device)[:, None]
        ahead = (steps >= places) & self.allowed[block, pairs]
        chances = odds / (1 + odds[..., :1])
        uniform = 1 - torch.rand(ahead.shape, dtype=z.dtype, device=z.device)
        touched = ahead & ((uniform <= chances[..., 0]) | (self.state[block, pairs] > 0))
        stops = torch.where(touched, steps, len(z)).amin(0)
        self.tally[block].index_add_(1, pairs, (chances * (ahead & (steps < stops))[..., None]).double())

        local = (stops < len(z)).nonzero()[:, 0]
        pairs = pairs[local]
        stops = stops[local]
        j = block.start + stops
        old = self.beta[block.start + stops, pairs]
        z = z[stops, local].addcmul_(old, self.norms[j])
        chances = self._state_logits(j, z, pairs).softmax(1)
        self.tally[j, pairs] += chances @ self.kinds
        beta = self._set(j, pairs, _choose(chances, 1 - uniform[stops, local]), z)
        change = z.new_zeros(len(pairs), len(steps), z.shape[1])
        change[torch.arange(len(pairs), device=z.device), stops] = old - beta
        self.residual.index_add_(0, pairs, change.flatten(1) @ self.rows[block].flatten(0, 1))
        unfinished = stops < len(steps) - 1
        return pairs[unfinished], stops[unfinished] + 1

    def swap(self) -> None:
        """Take one parent from each pair, and draw its replacement from all inactive candidates, itself included.

        Without this move a chain cannot pass between two predictors that are nearly alike. It costs as much as a
        scan, so in a network that has no such predictors only some pairs make it each time.
        """
        chosen = torch.rand_like(self.precision) < self.swap_share
        with_parents = (self.state.any(0) & chosen).nonzero()[:, 0]
        step = min(max(4 * _CANDIDATES // len(self.state), 1), block_length(self.rows[0].numel()))
        for pairs in with_parents.split(step) if len(with_parents) else ():
            reach = slice(self.reach[int(pairs[-1])])
            local = torch.arange(len(pairs), device=pairs.device)
            active = self.state[reach, pairs] > 0
            old = (torch.rand(active.shape, dtype=torch.float32, device=active.device) + 2 * active).argmax(0)
            residual = self.residual[pairs] + (self.beta[old, pairs][:, None] @ self.rows[old])[:, 0]
            self.beta[old, pairs], self.state[old, pairs], active[old, local] = 0, 0, False

            z = self._products(reach, residual)
            log_odds = self._log_odds(reach, z, pairs, torch.float64)
            peaks = log_odds.amax(2, keepdim=True)
            totals = log_odds.sub_(peaks).float().clamp_(min=-80).exp_().sum(2).log_() + peaks[..., 0]
            totals.masked_fill_(active | ~self.allowed[reach, pairs], _NEVER)
            new = _choose(totals.T.softmax(1), torch.rand_like(residual[:, 0]))
            state = 1 + _choose(log_odds[new, local].softmax(1), torch.rand_like(residual[:, 0]))
            beta = self._set(new, pairs, state, z[new, local])
            self.residual[pairs] = residual - (beta[:, None] @ self.rows[new])[:, 0]

    def draw_the_rest(self) -> tuple[Tensor, Tensor, Tensor]:
        """Draw λ, ρ and ω. Return the predictor, the pair and the coefficients of each active edge."""
        prior, (predictor, pair) = self.prior, self.state.nonzero().T
        state = self.state[predictor, pair].long()
        beta = self.beta[predictor, pair]
        inverse = self.inverse_variances[state]
        counts = torch.full_like(self.precision, self.degrees).index_add_(0, pair, (inverse > 0).sum(1).double())
        squares = self.residual.square().sum(1).index_add_(0, pair, (beta.square() * inverse).sum(1))
        self.precision = torch.distributions.Gamma(prior.a + counts / 2, prior.b + squares / 2, False).sample()

        # Only active edges count toward ω.
        on, curved = beta.new_zeros(self.n_chains, 2).index_add_(0, self.chain[pair], self.kinds[state]).T
        yes = torch.stack([prior.edge_shapes[0] + on, prior.curve_shapes[0] + curved])
        no = torch.stack([prior.edge_shapes[1] + self.n_candidates - on, prior.curve_shapes[1] + on - curved])
        self._set_shares(torch.distributions.Beta(yes, no, False).sample())
        return predictor, pair, beta

    def _set_shares(self, shares: Tensor) -> None:
        self.shares = shares
        rho, omega = shares[:, :, None]
        kind = torch.where(self.curved, omega, 1 - omega).log() if self.curved.any() else 0
        self.log_prior = torch.nn.functional.pad(rho.logit() + kind + self.log_weights, (1, 0))
        # With a row for each chain, one product gives the log odds: the evidence, the prior and the Occam factor.
        self.weights = torch.cat([self.shrinkage.mT / 2, self.occam[:, None] + self.log_prior], 1)

    def _products(self, predictors: slice, residual: Tensor) -> Tensor:
        """Return z = Xᵀr, shape (predictors, pairs, M)."""
        rows = self.rows[predictors]
        return (residual @ rows.flatten(0, 1).T).unflatten(1, rows.shape[:2]).transpose(0, 1)

    def _log_odds(self, predictors: slice, z: Tensor, pairs: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the log odds of each active state against off, with the coefficients integrated out."""
        evidence = z.new_empty(*z.shape[:2], self.weights.shape[1], dtype=dtype)
        evidence[..., : z.shape[2]].copy_(z).square_().mul_(self.precision[pairs, None].to(dtype))
        evidence[..., z.shape[2] :] = self.in_chain[pairs]
        return evidence @ self.weights[predictors, :, 1:].to(dtype)

    def _state_logits(self, predictors: Tensor, z: Tensor, pairs: Tensor) -> Tensor:
        """Return the same for one predictor of each pair, with a 0 for off in front."""
        evidence = torch.cat([z.square() * self.precision[pairs, None], self.in_chain[pairs]], 1)
        return (evidence[:, None] @ self.weights[predictors])[:, 0]

    def _set(self, predictors: Tensor, pairs: Tensor, state: Tensor, z: Tensor) -> Tensor:
        """Record the states, and draw and return their coefficients."""
        shrinkage = self.shrinkage[predictors, state]
        beta = (shrinkage / self.precision[pairs, None]).sqrt_().mul_(torch.randn_like(z)).addcmul_(shrinkage, z)
        self.beta[predictors, pairs] = beta
        self.state[predictors, pairs] = state.byte()
        return beta


def _choose(chances: Tensor, uniform: Tensor) -> Tensor:
    """Draw one column of each row of probabilities. Rounding cannot select one whose probability is 0."""
    totals = chances.cumsum(1)
    return (totals[:, :-1] <= uniform[:, None] * totals[:, -1:]).sum(1)


def _has_twins(columns: Tensor) -> bool:
    """Return whether one predictor's columns explain most of another's leading column."""
    unit = torch.nn.functional.normalize(columns, dim=1)
    leading = unit[torch.arange(len(unit)), :, columns.square().sum(1).round(decimals=3).argmax(1)]
    return bool(((leading @ unit).square().sum(2).fill_diagonal_(0) > 0.7).any())


def _first_true(mask: Tensor) -> Tensor:
    """Return the position of each row's first True, or the length of a row that has none."""
    return torch.where(mask.any(1), mask.byte().argmax(1), mask.shape[1])
