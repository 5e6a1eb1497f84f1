"""The page for a network."""

from collections.abc import Mapping
from typing import Any

from rate_torch.models.ndag import NDAG
from rate_torch.reports.page import picture, records, render
from rate_torch.views.narrative import Narrative
from rate_torch.views.networks import CURVE_SIZE, MATRIX_SIZE, NETWORK_SIZE


def network_report(network: NDAG, run: Narrative) -> str:
    edges = records(network.to_frame().query("selected"))

    def curve(edge: Mapping[Any, Any]) -> str:
        return picture(lambda ax: network.plot_curve(edge["parent"], edge["child"], ax=ax), CURVE_SIZE)

    figures = {
        "graph": picture(lambda ax: network.plot(ax=ax), NETWORK_SIZE),
        "matrix": picture(lambda ax: network.plot_pip(ax=ax), MATRIX_SIZE),
    }
    curves = [
        (edge, curve(edge)) for edge in sorted(edges, key=lambda edge: -edge["pip"] * (edge["nonlinear"] or 0))[:6]
    ]
    hubs = network.hubs().query("hub")["node"].tolist()
    return render("network.html", run, {}, network=network, edges=edges, figures=figures, curves=curves, hubs=hubs)
