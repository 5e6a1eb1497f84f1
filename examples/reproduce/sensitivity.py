"""Web Tables 3 and 4: networks of 50 nodes under other priors on ρ and τ."""

from examples.reproduce.networks import METHODS, recovery, report
from examples.reproduce.published import WEB_TABLE_3, WEB_TABLE_4
from rate_torch.data import simulate_network


def main(run):
    by_rho, by_tau = [], []
    for seed in run.seeds(20):
        made = simulate_network(50, seed=seed)
        for a, b in WEB_TABLE_3.index:
            by_rho += [{"a": a, "b": b, **recovery(made, m, quick=run.quick, edge_prior=(a, b))} for m in METHODS]
        for a, b, k, theta in WEB_TABLE_4.index:  # the default prior has no τ
            found = recovery(made, "nMixDAG", quick=run.quick, tau_prior=((a, b), (k, theta)))
            by_tau.append({"a": a, "b": b, "k": k, "θ": theta, **found})
    report(run, "web_table_3", "Web Table 3: the Beta prior on ρ (the published design differs)", by_rho, WEB_TABLE_3)
    report(run, "web_table_4", "Web Table 4: the priors on τ (the published design differs)", by_tau, WEB_TABLE_4)
