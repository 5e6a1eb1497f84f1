"""Testing features and sets of them, and choosing which to report."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rate_torch._base.progress import Progress
from rate_torch.engine.explainer import Explainer
from rate_torch.inputs.coded import CodedColumns
from rate_torch.questions.discoveries.held_out import HeldOut
from rate_torch.questions.discoveries.result import Discoveries
from rate_torch.questions.discoveries.selection import focused_bh
from rate_torch.questions.discoveries.statistic import SetTest
from rate_torch.questions.discoveries.tree import Node, candidate_sets
from rate_torch.questions.importance.reliance import leading_features

#: So many features, those that the model relies on most, are tested first. That doubles while a quarter are found.
_FIRST_TESTED, _MOST_TESTED = 64, 512

#: A set is tested in full if a first look gives it a p-value below this.
_PROMISING = 0.1


def find_discoveries(
    explainers: Sequence[Explainer], held_out: HeldOut, fdr: float, progress: Progress, given: Sequence[int] = ()
) -> Discoveries:
    """Test on the held-out rows, with one explainer for each fold. The features ``given`` are never tested."""
    features = explainers[0].features
    order = _order(explainers, held_out.X)
    order = order[~torch.isin(order, order.new_tensor(given))]
    columns = CodedColumns.of(held_out.X, features, order[:_MOST_TESTED])
    test = SetTest(explainers, held_out, columns)
    known: dict[Node, float | None] = {}
    n_leaders = _FIRST_TESTED
    while True:
        nodes = candidate_sets(columns, order[:n_leaders], given)
        for i, node in enumerate(nodes):
            if node not in known:
                known[node] = test.p_value(node, max(_PROMISING, fdr))
            progress((i + 1) / len(nodes))
        p_values = {node: p for node in nodes if (p := known[node]) is not None}
        # One model chose what to test without the held-out targets. Those of several folds have seen them all.
        n_untested = len(features.names) - sum(len(node) == 1 for node in p_values) if len(explainers) > 1 else 0
        n_tests = len(p_values) + n_untested
        if n_leaders >= min(len(order), _MOST_TESTED) or 4 * len(focused_bh(p_values, fdr, n_tests)) < n_leaders:
            break
        n_leaders *= 2
    place = {j: i for i, j in enumerate(order.tolist())}
    leaders_first = (sorted(node, key=lambda j: place.get(j, math.inf)) for node in p_values)
    return Discoveries(
        names=features.names,
        tested=tuple(tuple(features.names[j] for j in node) for node in leaders_first),
        tested_p_value=torch.tensor(list(p_values.values()), dtype=torch.float64),
        n_tests=n_tests,
        fdr=float(fdr),
        n_rows=len(held_out.y),
    )


def _order(explainers: Sequence[Explainer], X: Tensor) -> Tensor:
    """Return the features by their best place in any model's order of reliance. Of many, only those that are read."""
    orders = [leading_features(explainer, X).tolist() for explainer in explainers]
    in_turn = [j for place in itertools.zip_longest(*orders) for j in place if j is not None]
    n_features = len(explainers[0].features.names)
    rest = range(n_features if n_features <= _FIRST_TESTED else 0)
    return torch.tensor(list(dict.fromkeys([*in_turn, *rest])), dtype=torch.long)
