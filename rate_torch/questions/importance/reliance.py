"""How much the model relies on each feature, for the fewest evaluations that will tell."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from scipy.cluster import hierarchy
from torch import Tensor

from rate_torch.engine.explainer import Explainer
from rate_torch.engine.replacing import AlteredRowsError
from rate_torch.linalg.association import average_linkage, mid_ranks
from rate_torch.linalg.design import Scaling, standardised
from rate_torch.linalg.tolerances import TINY
from rate_torch.questions.importance.first_order import FirstOrder
from rate_torch.questions.importance.perturbation import Perturbation, Tally

#: Up to this many features are all replaced one by one. Of more, that is done to half as many leaders.
_ONE_BY_ONE = 64

#: Pairs of rows for a first look at a set, for the second look at all sets together, and for a cluster.
_FIRST_PAIRS, _SECOND_PAIRS, _CLUSTER_PAIRS = 32, 2048, 384


#: A block of features is split in this many parts when it holds this share of all reliance that its gradients miss.
_PARTS, _MISSED = 4, 0.003

#: Features move together when their rank correlation is at least this, on average. Only the leading ones are tried.
_TOGETHER, _CLUSTERED = 0.8, 128

#: As shares of the largest reliance: a feature is faint below the first, and below the second only rounding moves f.
FAINT, IGNORED = 1e-4, 1e-9


class UnmovedError(AlteredRowsError):
    """No change of the rows changes f."""


@dataclass(frozen=True)
class Reliance:
    """R = E δ² / 2 for each feature, and for each cluster.

    Attributes:
        by_output: Shape (features, C).
        variance: That of the posterior mean over the rows, summed over the outputs.
        root_variance: The variance of √R, summed over the outputs.
        has_posterior: Whether that includes the posterior's variance.
        measured: False for a feature that was the same in all pairs of rows, of which nothing is known.
        clusters: The features of each cluster.
        joint: The clusters' own tally.
        explains: Each feature's largest r² with the mean of f.
        codes: The columns of whole numbers that the model reads but has no gradient in: those that it embeds.
    """

    by_output: Tensor
    variance: float
    root_variance: Tensor
    has_posterior: Tensor
    measured: Tensor
    clusters: list[list[int]]
    joint: Tally
    explains: Tensor
    codes: list[int]

    def below(self, share: float) -> Tensor:
        """Mark the features that stay under this share of the largest reliance for every output."""
        return (self.by_output <= share * self.by_output.amax(0)).all(1) & self.measured

    def cluster_factors(self) -> Tensor:
        """Return, for each feature and output, its cluster's joint reliance over the sum of the members' own.

        k copies that split an effect each have 1/k² of its reliance. This gives them 1/k.
        """
        factors = torch.ones_like(self.by_output)
        for members, joint in zip(self.clusters, self.joint.reliance, strict=True):
            factors[members] = (joint / self.by_output[members].sum(0).clamp(min=TINY)).clamp(max=len(members))
        return factors


def measure_reliance(explainer: Explainer, X: Tensor, columns: Scaling) -> Reliance:
    """Measure it on the flat rows X, whose columns are summarised in ``columns``."""
    return _Survey(explainer, X, columns).run()


def leading_features(explainer: Explainer, X: Tensor) -> Tensor:
    """Return the positions of the features that the model reads, in the order of its reliance on them."""
    try:
        reliance = measure_reliance(explainer, X, Scaling.of(X, standardise=True)).by_output.sum(1)
    except UnmovedError:
        return torch.arange(0)
    return reliance.argsort(descending=True, stable=True)[: int((reliance > 0).sum())].cpu()


class _Survey:
    def __init__(self, explainer: Explainer, X: Tensor, columns: Scaling) -> None:
        self.features = explainer.features
        self.embeds = explainer.posterior.embeds
        self.sets = self.features.sets.to(X.device)
        self.variances = columns.sd.square()
        self.ask = Perturbation(explainer, X, columns)
        self.differs = self.sets.sums(self.ask.distances.sum(0)) > 0

    def run(self) -> Reliance:
        ask = self.ask
        explains = self._explained()
        line = FirstOrder(ask, self.sets, self.variances, wanted=self.sets.count > _ONE_BY_ONE or self.embeds)
        estimate = line.reliance
        leaders, tally = self._first_look(estimate, explains, line)
        tally += ask.tally(
            self._masks(leaders[:, None]), self._further_pairs(tally.reliance.maximum(estimate[leaders]))
        )
        estimate[leaders] = torch.where(tally.reliance > 0, tally.reliance, estimate[leaders])
        if not estimate.any():
            raise UnmovedError("it gives the same values whatever the rows hold")

        clusters = self._clusters(estimate.sum(1))
        cluster_pairs = math.ceil(ask.effort * _CLUSTER_PAIRS / max(len(clusters), 1) ** 0.5)
        is_code = line.is_flat & (ask.rows == ask.rows.floor()).all(0) & self.embeds
        return Reliance(
            by_output=estimate,
            variance=float(ask.replacer.values.mean(0).double().var(0).sum()),
            root_variance=torch.zeros_like(explains).index_copy_(0, leaders, tally.root_variance),
            has_posterior=torch.zeros_like(self.differs).index_fill_(0, leaders, tally.by_draw.shape[1] > 1),
            measured=self.differs | (estimate.sum(1) > 0),
            clusters=clusters,
            joint=ask.tally(self._masks(clusters), cluster_pairs),
            explains=explains,
            codes=is_code.nonzero()[:, 0].tolist(),
        )

    def _first_look(self, estimate: Tensor, explains: Tensor, line: FirstOrder) -> tuple[Tensor, Tally]:
        """Choose the features to replace one by one, and try each on a few pairs. It corrects ``estimate``."""
        leaders = torch.arange(self.sets.count, device=estimate.device)
        if len(leaders) > _ONE_BY_ONE:
            tops = (estimate.sum(1).topk(_ONE_BY_ONE * 3 // 8), explains.topk(_ONE_BY_ONE // 8))
            leaders = torch.cat([top.indices for top in tops]).unique()
        tally = self.ask.tally(self._masks(leaders[:, None]), _FIRST_PAIRS)
        estimate[leaders] = tally.reliance
        found = self._search_blocks(estimate, leaders, line)
        if len(found):
            leaders = torch.cat([leaders, found]).unique()
            tally = self.ask.tally(self._masks(leaders[:, None]), _FIRST_PAIRS)
        return leaders, tally

    def _further_pairs(self, reliance: Tensor) -> Tensor:
        """Share out the second look, in powers of two, so that rounding in the model can hardly change the shares."""
        sizes = reliance.sum(1) ** 0.25
        shares = self.ask.effort * _SECOND_PAIRS * sizes / sizes.sum().clamp(min=TINY)
        return torch.where(shares > _FIRST_PAIRS / 2, shares.log2().round().exp2(), 0).long()

    def _masks(self, blocks: Iterable[Tensor | list[int]]) -> Tensor:
        return self.sets.masks(blocks, len(self.variances))

    def _explained(self) -> Tensor:
        f = standardised(self.ask.replacer.values.mean(0).double())
        r2 = (f.T @ standardised(self.ask.rows.double()) / max(len(f) - 1, 1)).square().amax(0)
        return r2.new_zeros(self.sets.count).scatter_reduce_(0, self.sets.owner, r2[self.sets.column], "amax")

    def _search_blocks(self, estimate: Tensor, leaders: Tensor, line: FirstOrder) -> Tensor:
        """Test the other features in blocks, and split those that hold more than expected (adaptive group testing).

        It corrects ``estimate``, and returns the single features that it arrives at. Those in which nothing has been
        seen so far are one block, on many pairs, since they may act in few rows.
        """
        totals = estimate.sum(1)
        unseen = ((totals == 0) & self.differs).nonzero()[:, 0]
        order = totals.argsort(descending=True, stable=True)
        rest = order[(totals[order] > 0) & ~torch.isin(order, leaders)]
        blocks = [block for block in (unseen, *rest.tensor_split(2 * _PARTS)) if len(block)]
        counts = torch.tensor([len(self.ask.rows) if block is unseen else _FIRST_PAIRS for block in blocks])
        found = [leaders[:0]]
        scale = totals.sum()
        while blocks:
            joint = self.ask.tally(self._masks(blocks), counts.to(totals.device)).reliance
            scale = max(scale, joint.sum())
            parts: list[Tensor] = []
            for block, own in zip(blocks, joint, strict=True):
                expected = totals[block].sum().maximum(line.joint(block))
                if own.sum() > _PARTS * expected + _MISSED * scale and len(block) > 1:
                    parts += [part for part in block.tensor_split(_PARTS) if len(part)]
                elif own.sum() > _PARTS * expected:
                    estimate[block] += own / len(block)
                    found.append(block if len(block) == 1 or len(totals) <= _ONE_BY_ONE else block[:0])
            blocks = parts
            counts = torch.full((len(parts),), 2 * _FIRST_PAIRS)
        return torch.cat(found)

    def _clusters(self, reliance: Tensor) -> list[list[int]]:
        """Join single numeric columns by average linkage on Spearman's correlation."""
        sets = self.sets
        is_category = torch.isin(sets.column, sets.column.new_tensor(self.features.categorical))
        is_tried = (sets.sizes == 1) & (reliance > FAINT * reliance.max())
        sets = sets.where(is_tried[sets.owner] & ~is_category)
        sets = sets.where(reliance[sets.owner].argsort(descending=True, stable=True)[:_CLUSTERED])
        if len(sets.owner) < 2:
            return []
        ranks = standardised(mid_ranks(self.ask.rows[:, sets.column]).double())
        tree = average_linkage((ranks.T @ ranks).abs() / (len(ranks) - 1))
        labels = hierarchy.fcluster(tree, 1 - _TOGETHER, "distance")
        clusters: dict[int, list[int]] = {}
        for feature, label in zip(sets.owner.tolist(), labels, strict=True):
            clusters.setdefault(label, []).append(feature)
        return [sorted(members) for members in clusters.values() if len(members) > 1]
