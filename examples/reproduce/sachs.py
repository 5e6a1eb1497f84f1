"""A real network. The paper's glioblastoma data is not available, so the cells of Sachs and others stand in."""

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from examples import real_data
from examples.reproduce.networks import METHODS
from rate_torch.models import NDAG


def main(run):
    cells, known = real_data.sachs()
    truth = torch.tensor([[(parent, child) in known for child in cells] for parent in cells])
    candidates, rows = torch.ones_like(truth).triu(1), {}
    with run.figure("sachs", "Signalling in 853 cells, as in Web Figure 5", 2, 2, panel=(5.5, 4.8)) as axes:
        for (left, right), (method, (prior, rule)) in zip(axes, METHODS.items(), strict=True):
            network = NDAG(prior, n_scans=50 if run.quick else 1000, progress=False).fit(cells)
            selected = network.select(rule)
            rows[method] = {
                f"known edges, of {len(known)}": int((selected & truth).sum()),
                "other edges": int((selected & ~truth).sum()),
                "nonlinear": int((network.nonlinear[selected] > 0.5).sum()),
                "AUC": roc_auc_score(truth[candidates], network.pip[candidates]),
            }
            run.table(f"sachs_edges_{prior}", network.to_frame(rule).set_index(["parent", "child"]), show=False)
            network.plot(rule, ax=left)
            network.plot_pip(ax=right).set_title(method)
    run.table("sachs", pd.DataFrame.from_dict(rows, orient="index"))
