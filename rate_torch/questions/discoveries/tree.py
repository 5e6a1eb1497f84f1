"""The sets of features to test: each leading feature alone, then with ever more of those that it depends on."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rate_torch.core.sample import evenly
from rate_torch.inputs.coded import CodedColumns, rank_forms
from rate_torch.linalg.association import average_linkage
from rate_torch.linalg.sets import Sets

#: Features are joined while their average dependence is above this, and above so many standard errors.
_LEAST_DEPENDENCE, _STANDARD_ERRORS = 0.25, 4

#: The most features that join the leaders in the tree.
_MOST_NEIGHBOURS = 512

#: A set is tested only if it is this much larger than any tested set within it, or if no other holds it.
_GROWTH = 1.2

#: The values of ranks from which dependence is measured.
_CELLS = 2**24

Node = tuple[int, ...]


def candidate_sets(columns: CodedColumns, leaders: Tensor, given: Sequence[int]) -> list[Node]:
    """Return nested sets, by average linkage, the narrower first. Each holds a leader, and no ``given``."""
    nodes: list[Node] = [(j,) for j in leaders.tolist()]
    ranks = columns.ranks[evenly(len(columns.ranks), max(_CELLS // columns.ranks.shape[1], 256))]
    least = max(_LEAST_DEPENDENCE, _STANDARD_ERRORS / len(ranks) ** 0.5)
    everything = torch.arange(columns.sets.count)
    closeness = _dependence(ranks, columns.sets, leaders, everything).amax(0) if nodes else 0 * everything
    closeness[list(given)] = 0
    neighbours = closeness.index_fill(0, leaders, 0).topk(min(_MOST_NEIGHBOURS, len(everything)))
    members = torch.cat([leaders, neighbours.indices[neighbours.values > least]])
    if len(members) < 2:
        return nodes
    branches = {i: (j,) for i, j in enumerate(members.tolist())}
    tested_size = {i: int(i < len(leaders)) for i in branches}
    tree = average_linkage(_dependence(ranks, columns.sets, members, members))
    for i, (left, right, distance, _) in enumerate(tree.tolist(), len(members)):
        if 1 - distance < least:
            break
        branches[i] = tuple(sorted(branches.pop(left) + branches.pop(right)))
        tested_size[i] = max(tested_size[left], tested_size[right])
        if tested_size[i] and len(branches[i]) >= _GROWTH * tested_size[i]:
            nodes.append(branches[i])
            tested_size[i] = len(branches[i])
    return nodes + [node for i, node in branches.items() if 0 < tested_size[i] < len(node)]


def _dependence(ranks: Tensor, sets: Sets, first: Tensor, second: Tensor) -> Tensor:
    """Return the largest correlation between any forms of two features."""
    forms, owners = [], []
    for features in (first, second):
        place = torch.full((sets.count,), -1).index_copy_(0, features, torch.arange(len(features))).to(ranks.device)
        own = sets.where(place[sets.owner] >= 0)
        forms.append(rank_forms(ranks[:, own.column]))
        owners.append(place[own.owner].repeat(2))
    by_row = ranks.new_zeros(len(first), forms[1].shape[1])
    for block, owner in zip(forms[0].split(256, 1), owners[0].split(256), strict=True):
        correlations = (block.T @ forms[1]).abs() / (len(ranks) - 1)
        by_row.scatter_reduce_(0, owner[:, None].expand_as(correlations), correlations, "amax")
    return (
        ranks.new_zeros(len(first), len(second)).scatter_reduce_(1, owners[1].expand_as(by_row), by_row, "amax").cpu()
    )
