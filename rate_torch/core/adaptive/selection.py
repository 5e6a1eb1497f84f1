"""Forward selection and pruning within one pool of whitened terms."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rate_torch.core.adaptive.candidates import Candidate
from rate_torch.core.adaptive.evidence import one_degree
from rate_torch.core.terms import MAX_WIDTH, Term
from rate_torch.linalg.blocks import gram_of, top_with_ties

#: A term passes when its p-value, times the number of possible terms of its kind, is below this.
_LEVEL = 0.01
#: The most independent columns that terms may add, and the most with the copies that duplicated features bring.
_MAX_RANK, _MAX_COLUMNS = 256, 2048


@dataclass(frozen=True)
class Stage:
    """``doubt`` is the share of the posterior's variance that the test counts, beside the residual's."""

    sure: bool
    doubt: float
    max_rounds: int


@dataclass(frozen=True)
class Entry:
    """A term with its whitened columns (width, n), and their products with the factor of Ω (width, K)."""

    candidate: Candidate
    term: Term
    columns: Tensor
    noise: Tensor


class Stepwise:
    """Tests each term of a pool, given the accepted ones."""

    def __init__(self, pool: list[Entry], target: Tensor, n_features: int, stage: Stage) -> None:
        self.pool, self.target, self.stage = pool, target, stage
        self.columns = torch.cat([entry.columns for entry in pool])
        noise = torch.cat([entry.noise for entry in pool])
        self.gram, self.posterior = gram_of(self.columns), stage.doubt * gram_of(noise)
        self.products = self.columns @ target
        self.widths = torch.tensor([entry.term.width for entry in pool], device=target.device)
        offsets = torch.arange(MAX_WIDTH, device=target.device)
        self.used = offsets < self.widths[:, None]
        self.index = ((self.widths.cumsum(0) - self.widths)[:, None] + offsets) * self.used
        orders = [len(entry.term.factors) for entry in pool]
        self.rivals = target.new_tensor([n_features**order / math.factorial(order) for order in orders])

    def select(self, n_accepted: int, fixed: set[Candidate]) -> tuple[list[Entry], Tensor]:
        """Start from the first terms of the pool. Return the terms that remain, and the whitened residual."""
        accepted = torch.arange(len(self.pool), device=self.target.device) < n_accepted
        closed, loose = accepted.clone(), accepted.new_tensor([entry.candidate not in fixed for entry in self.pool])
        budget = min(_MAX_RANK, len(self.target) // 3)
        while True:
            strength, passes, residual, rank = self._test(accepted)
            if (failing := accepted & loose & ~passes).any():
                accepted[top_with_ties(failing / (1 + strength), 1)] = False
                continue
            # Each test costs more than the last, so the steps grow. A term that others make needless is dropped again.
            step = 1 + int(accepted.sum()) // 3 if self.stage.sure else len(self.pool)
            step = max(min(step, (budget - rank) // MAX_WIDTH), 1)
            best = top_with_ties((~closed & passes & (self.widths <= budget - rank)) * (1 + strength), step)
            if len(best) == 0 or self.widths[accepted].sum() + self.widths[best].sum() > _MAX_COLUMNS:
                return [self.pool[i] for i in accepted.nonzero()[:, 0].tolist()], residual
            accepted[best] = closed[best] = True

    def _test(self, accepted: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
        """Return each term's strength and whether it passes, and the residual and rank of the accepted terms' fit."""
        inside = accepted.repeat_interleave(self.widths).nonzero()[:, 0]
        inverse = torch.linalg.pinv(self.gram[inside][:, inside], hermitian=True, rtol=1e-10)
        residual = self.target - inverse @ self.products[inside] @ self.columns[inside]
        rank = round(float((inverse * self.gram[inside][:, inside]).sum()))
        variance = residual @ residual / max(len(residual) - 1 - rank, 1)

        # Each row makes a column's statistic from the products: a score if it is out, a coefficient if it is in.
        contrast = torch.eye(len(self.gram), dtype=residual.dtype, device=residual.device)
        contrast[:, inside] -= self.gram[:, inside] @ inverse
        contrast[inside[:, None], inside] = inverse
        total = self.posterior + variance * self.gram
        blocks = (contrast @ total)[self.index] @ contrast[self.index].mT  # each term's own covariance
        blocks.diagonal(dim1=1, dim2=2).add_(1e-9 * (contrast.square() @ total.diagonal())[self.index])
        statistic, single = contrast @ self.products, self.widths == 1
        blocks[single, 0, 0] += self._uneven_noise(contrast[self.index[single, 0]], residual, variance)

        blocks = torch.where(self.used[:, :, None] & self.used[:, None, :], blocks, torch.diag_embed(~self.used))
        values = statistic[self.index] * self.used
        chi_square = (values * torch.linalg.solve_ex(blocks, values).result).sum(1).nan_to_num(0).clamp(min=0)
        degrees = self.widths.double()
        passes = torch.special.gammaincc(degrees / 2, chi_square / 2) * self.rivals < _LEVEL
        strength = (one_degree(chi_square, degrees) - 2 * self.rivals.log()).clamp(min=0) + 1e-3 * chi_square
        return strength, passes, residual, rank

    def _uneven_noise(self, contrast: Tensor, residual: Tensor, variance: Tensor) -> Tensor:
        """Return the variance that a product gains because the residual is large where the product is.

        Without it, a feature whose effect is not fully captured seems to interact with null features. A product that
        rests on a few rows fits them whatever they hold, so their noise is taken to be the worst seen elsewhere.
        """
        columns = contrast @ self.columns
        norms = torch.linalg.vector_norm(columns, dim=1).square().clamp(min=1e-300)
        left = torch.addcmul(residual, columns, (columns @ residual / norms)[:, None], value=-1).square_()
        squares = columns.square_()
        outlying = (left.amax(1) - 2 * math.log(len(residual)) * left.mean(1)).clamp(min=0)
        seen = (left.mul_(squares).sum(1) - variance * norms).clamp(min=0)
        return seen + outlying * squares.square_().sum(1) / norms
