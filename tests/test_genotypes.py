"""Quality control and the simulator."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from rate_torch import data
from tests.problems import normal

NAN = float("nan")
CALLS = pd.DataFrame(
    {
        "common": [0, 2, NAN, 1, 1, NAN],
        "fixed": [2, 2, 2, 2, 2, 2],
        "rare": [2, 2, 2, 2, 2, 1],
        "empty": [NAN] * 6,
        "mirror": [2, 0, NAN, 1, 1, NAN],
        "gap": [NAN, NAN, NAN, 0, 2, 2],
    }
)


def test_the_steps_chain_and_report_what_they_drop():
    cleaned = data.prune(data.impute(data.filter_maf(CALLS, 0.1)))
    assert (cleaned.names, cleaned.kept.tolist()) == (("common", "gap"), [0, 5])
    assert cleaned.dropped == {
        "fixed": "minor allele frequency 0.0000",
        "rare": "minor allele frequency 0.0833",
        "empty": "minor allele frequency 0.0000",
        "mirror": "r² ≥ 0.99 with common",
    }
    assert [sentence[:14] for sentence in cleaned.report] == ["Dropped 3 of 6", "Imputed 7 miss", "Dropped 1 of 3"]


def test_imputation_prefers_the_family_mean():
    cleaned = data.impute(CALLS[["gap", "empty", "common"]].assign(common=[0, 1, NAN, 2, 2, NAN]), [*"aaabb", None])
    assert_allclose(cleaned.X.T, [[4 / 3, 4 / 3, 4 / 3, 0, 2, 2], [0, 1, 0.5, 2, 2, 1.25]])
    assert cleaned.report == ("Imputed 5 missing calls, 1 of them by a family's mean. Dropped 1 markers with no call.",)


@pytest.mark.parametrize("window", [None, 3, 600])
def test_pruning_matches_a_plain_loop(window):
    X = normal(40, 1200).cumsum(1) / 3 + normal(40, 1200, seed=1)
    r2, kept = np.corrcoef(X.T) ** 2, []
    for j in range(1200):
        if not any(r2[j, k] >= 0.9 for k in kept if j - k <= (window or j)):
            kept.append(j)
    assert data.prune(X, 0.9, window=window).kept.tolist() == kept
    assert 10 < len(kept) < 1000


@pytest.mark.parametrize("shape", [(80, 20), (20, 80)])
def test_principal_components_match_scikit_learn(shape):
    X = normal(*shape)
    expected = PCA(3, svd_solver="full").fit_transform((X - X.mean(0)) / X.std(0))
    assert_allclose(data.principal_components(X, 3).abs(), abs(expected / expected.std(0)), atol=1e-8)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda: data.filter_maf(CALLS.fillna(-9)), "-9 by NaN"),
        (lambda: data.filter_maf(CALLS / 2), "ploidy=1"),
        (lambda: data.filter_maf(CALLS[["fixed"]]), "None is left"),
        (lambda: data.prune(CALLS), "Impute"),
        (lambda: data.principal_components(normal(4, 9), 5), "rank 3"),
        (lambda: data.simulate_trait(normal(50, 20)), "only 20 markers"),
        (lambda: data.simulate_trait(normal(50, 40), 0.8, scenario="II"), "from 0 to 0.7"),
    ],
)
def test_bad_input_names_its_cause(step, cause):
    with pytest.raises(ValueError, match=cause):
        step()


def test_simulated_genotypes_are_independent_and_in_equilibrium():
    X = data.simulate_genotypes(4000, 60)
    frequency = X.mean(0) / 2
    assert 0.04 < frequency.min() < 0.1 < 0.45 < frequency.max() < 0.52
    assert_allclose((X == 1).double().mean(0), 2 * frequency * (1 - frequency), atol=0.03)
    assert X.T.corrcoef().fill_diagonal_(0).abs().max() < 0.07


@pytest.mark.parametrize(("scenario", "k"), [("I", 0), ("II", 5), ("III", 10)])
@pytest.mark.parametrize("rho", [0.25, 1.0])
def test_a_simulated_trait_is_built_from_its_truth(scenario, k, rho):
    X = data.simulate_genotypes(300, 80)
    trait, Z = data.simulate_trait(X, 0.6, rho, scenario, seed=3), (X - X.mean(0)) / X.std(0, correction=0)
    shares = [0.6 * rho, 0.6 * (1 - rho), 0.3 * bool(k), 0.4 - 0.3 * bool(k)]
    assert_allclose([part.var() for part in trait.parts.values()], shares, atol=1e-12)
    assert_allclose(sum(trait.parts.values()), trait.y)
    assert (len(trait.group1), len(trait.group2), trait.causal.tolist()) == (5, 25, (trait.effect_size != 0).tolist())
    assert_allclose(Z @ trait.effect_size, trait.parts["additive"], atol=1e-12)
    products = torch.einsum("ni,nj,ij->n", Z[:, trait.group1], Z[:, trait.group2], trait.interaction_size)
    assert_allclose(products, trait.parts["interaction"], atol=1e-12)
    U = torch.linalg.svd(Z).U[:, :k]
    assert_allclose(U @ U.T @ trait.parts["structure"], trait.parts["structure"], atol=1e-10)
    assert data.simulate_trait(X, 0.6, rho, scenario, seed=3).y.equal(trait.y)
