"""Choosing the sets to report."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

S = TypeVar("S", bound=tuple[Hashable, ...])


def focused_bh(p_values: Mapping[S, float], fdr: float, n_tests: int) -> list[S]:
    """Return the narrowest significant sets, best first (Katsevich, Sabatti and Bogomolov 2023).

    As in Benjamini and Hochberg's procedure, the threshold is the largest t with t · n_tests ≤ fdr · R(t). But R(t)
    counts only the sets that would be reported: those with p ≤ t that hold no other such set.
    """
    narrowest: list[S] = []
    found: list[S] = []
    for node, p in sorted(p_values.items(), key=lambda item: item[1]):
        members = set(node)
        if not any(members.issuperset(other) for other in narrowest):
            narrowest = [*(other for other in narrowest if not members.issubset(other)), node]
        if p * n_tests <= fdr * len(narrowest):
            found = narrowest
    return found
