"""Nonlinear network selection over nodes whose order is known."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import networkx as nx
import pandas as pd
import torch
from torch import Tensor

from rate_torch._base.arrays import Array, as_rows, column_names
from rate_torch._base.checks import require_level
from rate_torch.inputs.features import Column, Features
from rate_torch.models.inputs import matching_rows
from rate_torch.models.ndag.base import Rule, Selection
from rate_torch.views.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Edges = Iterable[tuple[Column, Column]]


class NDAG(Selection):
    """A directed acyclic graph in which each node is a sum of splines of some earlier nodes, plus noise.

    The order of the nodes is your knowledge. The model cannot learn it, and a wrong order gives wrong edges.
    Every matrix is indexed [parent, child], with the nodes as in :attr:`order`. The arguments are those of
    :class:`~.ndag.base.Selection`, with 200 scans by default. A scan costs O(n·G²) for G nodes.
    """

    _default_scans = 200

    def fit(
        self,
        data: Array,
        *,
        names: Sequence[str] | None = None,
        order: Sequence[Column] | None = None,
        allowed: Edges | None = None,
        forbidden: Edges = (),
    ) -> Self:
        """Fit to data with one column for each node.

        Args:
            data: A DataFrame, array or tensor of shape (n, G).
            names: A name for each column. By default a DataFrame's own, or x0, x1, …
            order: Every column, by name or position, causes first. By default the order of the columns.
            allowed: The only edges to consider, as (parent, child).
            forbidden: Edges to rule out.
        """
        rows = as_rows(data).flatten(1)
        labels = column_names(data)
        features = Features(rows.shape[1:], labels if names is None else names)
        columns = _ordered(features, order)
        names = [features.names[j] for j in columns]
        place = torch.tensor(columns).argsort().tolist()

        def marked(edges: Edges, what: str) -> Tensor:
            mask = torch.zeros(len(names), len(names), dtype=torch.bool)
            for edge in edges.itertuples(index=False) if isinstance(edges, pd.DataFrame) else edges:
                if isinstance(edge, str) or len(edge) != 2:
                    raise ValueError(f"{what} must list pairs (parent, child), but has {edge!r}.")
                mask[place[features.position(edge[0], what)], place[features.position(edge[1], what)]] = True
            return mask

        candidates = torch.ones(len(names), len(names), dtype=torch.bool).triu(1)
        if allowed is not None:
            candidates = marked(allowed, "allowed")
            if backward := [(names[j], names[g]) for j, g in candidates.tril().nonzero().tolist()]:
                raise ValueError(f"The allowed edges {backward[:5]} run against the order. Change them or order=.")
        candidates &= ~marked(forbidden, "forbidden")
        if not candidates.any():
            raise ValueError("No edge is possible. A network needs two nodes, and an edge that is not ruled out.")
        self._fit(rows[:, columns], rows[:, columns], candidates.to(rows.device), names, names)
        self._features, self._labels, self._columns, self._place = features, labels, columns, place
        return self

    @property
    def order(self) -> tuple[str, ...]:
        """The names of the nodes, causes first."""
        self._require_fit()
        return self._parents

    @property
    def pip(self) -> Tensor:
        """Each edge's posterior inclusion probability, shape (G, G)."""
        return self._pip

    @property
    def nonlinear(self) -> Tensor:
        """The probability that each edge is nonlinear, if it exists. NaN under ``prior="ndag"``."""
        return self._nonlinear

    def select(self, rule: Rule = "median", fdr: float = 0.05) -> Tensor:
        """Mark the selected edges, by the rules of :meth:`NDAGRegression.select`. ``"highest"`` goes node by node."""
        return self._select(rule, fdr)

    def to_frame(self, rule: Rule = "median", fdr: float = 0.05) -> pd.DataFrame:
        """Return one row for each candidate edge, most probable first."""
        self._require_fit()
        return self._table(self._allowed, rule, fdr)

    def hubs(self, rule: Rule = "median", fdr: float = 0.05) -> pd.DataFrame:
        """Return each node's number of selected edges, most first. A hub is two sd or more above the average."""
        edges = self._select(rule, fdr)
        pip = self._pip
        table = pd.DataFrame({"node": self.order, "parents": edges.sum(0).numpy(), "children": edges.sum(1).numpy()})
        degree = table["parents"] + table["children"]
        is_hub = (degree > 0) & (degree > degree.mean()) & (degree >= degree.mean() + 2 * degree.std())
        table = table.assign(degree=degree, expected_degree=(pip.sum(0) + pip.sum(1)).numpy(), hub=is_hub)
        return table.sort_values(["degree", "expected_degree"], ascending=False, ignore_index=True)

    def to_networkx(self, rule: Rule = "median", fdr: float = 0.05) -> "nx.DiGraph[str]":
        """Return the selected graph. Nodes have their ``order``, and edges their ``pip`` and ``nonlinear``."""
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from((name, {"order": position}) for position, name in enumerate(self.order))
        for edge in self._table(self._select(rule, fdr), rule, fdr).to_dict("records"):
            graph.add_edge(edge["parent"], edge["child"], pip=edge["pip"], nonlinear=edge["nonlinear"])
        return graph

    def to_graphml(self, path: str | Path, rule: Rule = "median", fdr: float = 0.05) -> None:
        """Write :meth:`to_networkx` as GraphML, which Cytoscape and Gephi open."""
        graph = self.to_networkx(rule, fdr)
        nx.write_graphml(nx.relabel_nodes(graph, {name: printable(name, sys.maxsize) for name in graph}), path)

    def predict(self, data: Array) -> Tensor:
        """Return each node's model-averaged prediction from the earlier nodes, with the columns of ``data``."""
        fitted = self._fitted
        rows = matching_rows(data, fitted.X, self._labels)[:, self._columns].double()
        return torch.stack([fitted.f_mean(node, rows) for node in self._place], 1)

    def curve(self, parent: Column, child: Column, *, level: float = 0.95) -> pd.DataFrame:
        """Return an edge's model-averaged, centred effect over the parent's range, with a pointwise band."""
        require_level(level)
        return self._curve(*self._edge(parent, child), level)

    def plot_curve(self, parent: Column, child: Column, *, ax: "Axes | None" = None) -> "Axes":
        """Draw :meth:`curve` with its 95% band, and return the axes."""
        return self._plot_curve(*self._edge(parent, child), ax)

    def plot(self, rule: Rule = "median", fdr: float = 0.05, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the selected graph, with its nonlinear edges marked, and return the axes."""
        from rate_torch.views.networks import plot_network

        return plot_network(self.to_networkx(rule, fdr), ax)

    def plot_pip(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the inclusion probabilities as a heat map, and return the axes."""
        from rate_torch.views.networks import plot_probabilities

        return plot_probabilities(self.pip.where(self._allowed, torch.nan).numpy(), self.order, ax)

    def __repr__(self) -> str:
        if self._result is None:
            return "NDAG: not fitted"
        edges = self.select()
        order = [*self.order[:12], "…"] if len(self.order) > 12 else self.order
        return (
            f"NDAG: {int(edges.sum())} edges among {len(self.order)} nodes, {int((self.nonlinear[edges] > 0.5).sum())} "
            f"of them nonlinear, expected FDR {self.expected_fdr():.2f}\nAssumed order: {' → '.join(order)}"
        )

    def _edge(self, parent: Column, child: Column) -> tuple[int, int]:
        names = self.order
        j, g = (self._place[self._features.position(node, "The edge")] for node in (parent, child))
        if not self._allowed[j, g]:
            raise ValueError(f"The edge {names[j]} → {names[g]} was not a candidate, given the order and any limits.")
        return j, g


def _ordered(features: Features, order: Sequence[Column] | None) -> list[int]:
    if order is None:
        return list(range(len(features.names)))
    columns = [features.position(node, "order") for node in order]
    counts = torch.tensor(columns, dtype=torch.long).bincount(minlength=len(features.names)).tolist()
    for fault, wrong in (("repeats", lambda count: count > 1), ("leaves out", lambda count: count == 0)):
        if names := [name for name, count in zip(features.names, counts, strict=True) if wrong(count)]:
            raise ValueError(f"order {fault} {names[:5]}. It must name every column once.")
    return columns
