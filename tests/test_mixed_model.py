"""MixedScan and SuSiE against literal formulas, planted effects and null traits."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from rate_torch.engine.processes import Processes
from rate_torch.models import MixedScan, SuSiE, heritability
from rate_torch.models.genetics import relatedness
from rate_torch.models.genetics.cases import saddlepoint
from rate_torch.models.genetics.pairs import best_partners
from tests.genomes import chromosomes, haplotypes, siblings, unrelated


def noise(n, seed=0):
    return np.random.default_rng(100 + seed).normal(size=n)


def scanned(X, y, *covariates, **options):
    return MixedScan().fit(X, y, *covariates, chromosomes=chromosomes(X.shape[1]), **options)


def kinship(X):
    Z = (X - X.mean(0)) / X.std(0)
    return Z @ Z.T / X.shape[1]


def literal_reml(parts, C, y):
    def deviance(logs):
        V = sum(np.exp(log) * part for log, part in zip(logs, parts, strict=True))
        W = np.linalg.inv(V)
        residual = y - C @ np.linalg.solve(C.T @ W @ C, C.T @ W @ y)
        return np.linalg.slogdet(V)[1] + np.linalg.slogdet(C.T @ W @ C)[1] + residual @ W @ residual

    return np.exp(optimize.minimize(deviance, np.zeros(len(parts))).x)


@pytest.mark.parametrize("p", [20, 120], ids=["tall", "wide"])
def test_the_scan_is_generalised_least_squares_at_the_reml_variances(p):
    X, family = siblings(20, 8, p)
    age = noise(160, 1)
    y = X @ noise(p, 2) / p**0.5 + noise(20, 3)[family] + 3 * age + noise(160)
    y[:10] = np.nan
    scan = scanned(X, y, age, shared=family)
    C, same = np.c_[np.ones(150), age[10:]], (family[:, None] == family)[10:, 10:]
    variances = literal_reml([kinship(X)[10:, 10:], same, np.eye(150)], C, y[10:])
    assert_allclose(scan.heritability, variances[0] / variances.sum(), atol=3e-3)
    assert_allclose(heritability(X, y, age, shared=family)["share"], variances[:2] / variances.sum(), atol=3e-3)
    for j in range(0, p, 7):
        others = chromosomes(p) != chromosomes(p)[j]
        W = np.linalg.inv(
            variances[0] * kinship(X[:, others])[10:, 10:] + variances[1] * same + variances[2] * np.eye(150)
        )
        D = np.c_[C, X[10:, j]]
        covariance = np.linalg.inv(D.T @ W @ D)
        beta = covariance @ D.T @ W @ y[10:]
        se = np.sqrt((y[10:] - D @ beta) @ W @ (y[10:] - D @ beta) / 147 * covariance[2, 2])
        expected = beta[2], se, -np.log10(2 * stats.t.sf(abs(beta[2]) / se, 147))
        assert_allclose([scan.effect_size[j], scan.se[j], scan.scores[j]], expected, rtol=5e-3, atol=2e-3)


def test_the_shortcuts_for_many_samples_change_little(monkeypatch):
    X, family = siblings(60, 8, 800)
    y = X @ noise(800, 2) / 20 + noise(60, 3)[family] + noise(480)
    options = {"chromosomes": np.arange(800) // 20, "shared": family}
    exact = MixedScan().fit(X, y, **options)
    monkeypatch.setattr(relatedness, "_EXACT_ROWS", 0)
    quick = MixedScan().fit(X, y, **options)
    assert abs(quick.heritability - exact.heritability) < 0.3 * exact.heritability_se
    assert_allclose(quick.scores, exact.scores, rtol=0.06, atol=0.03)
    assert not quick.scores.equal(exact.scores)


def test_several_traits_float32_and_the_order_of_the_markers():
    X = unrelated(200, 120)
    Y = np.c_[X[:, 5] + noise(200), X[:, 70] + noise(200, 1) > 1]
    both = scanned(X, Y)
    order = np.random.default_rng(0).permutation(120)
    for k in range(2):
        places = {"chromosomes": chromosomes(120)[order], "positions": order, "names": [f"x{j}" for j in order]}
        alone = MixedScan().fit(X[:, order].astype("float32"), Y[:, k], **places)
        assert_allclose(alone.scores, both.scores[k, order], atol=2e-3)
        assert_allclose(alone.threshold, both.threshold[k], rtol=1e-2)
        assert list(alone.loci()["lead"]) == list(both.loci(k)["lead"]) == [("x5", "x70")[k]]


def test_the_threshold_follows_the_number_of_distinct_markers():
    X = unrelated(300, 40, stay=0)
    thresholds = [scanned(np.repeat(X, copies, 1), noise(300)).threshold for copies in (1, 10)]
    assert_allclose(thresholds, 0.05 / 40, rtol=0.4)


def test_cases_get_log_odds():
    X = unrelated(3000, 20, stay=0)
    y = np.random.default_rng(1).random(3000) < special.expit(-4 + 0.9 * X[:, 3])
    design = np.c_[np.ones(3000), X[:, 3]]
    fit = optimize.minimize(lambda b: np.logaddexp(0, design @ b).sum() - y @ design @ b, [0, 0])
    assert_allclose(scanned(X, y).effect_size[3], fit.x[1], rtol=0.1)


def test_the_saddlepoint_is_near_the_exact_tail_for_a_rare_allele():
    """Five of the 40 carriers are cases, at a prevalence of 1%."""
    g = (torch.arange(20_000) < 40).double()[:, None]
    z = torch.tensor([(5 - 0.4) / (40 * 0.01 * 0.99) ** 0.5], dtype=torch.float64)
    corrected = saddlepoint(g - g.mean(), torch.full((20_000,), special.logit(0.01), dtype=torch.float64), z)
    assert stats.binom.sf(5, 40, 0.01) < 2 * stats.norm.sf(float(corrected)) < stats.binom.sf(4, 40, 0.01)


def test_two_signals_in_one_region_and_a_purely_dominant_one():
    X = unrelated(1500, 400)
    y = 0.5 * X[:, 20] + 0.5 * X[:, 27] + 0.8 * (X[:, 250] == 1) - 0.16 * X[:, 250] + noise(1500)
    loci = scanned(X, y, positions=np.arange(400)).loci().set_index("lead")
    assert dict(loci["test"]) == {"x20": "additive", "x27": "additive", "x250": "dominance"}
    assert loci["start"]["x20"] <= 20 <= loci["end"]["x20"]
    assert_allclose(loci["dominance"]["x250"], 0.8, atol=0.15)


def test_what_families_share_makes_no_loci_and_no_pairs():
    X, family = siblings(12, 25, 400)
    scans = [scanned(X, 1.5 * noise(12, seed)[family] + noise(300, seed + 50)) for seed in range(20)]
    assert sum(len(scan.loci()) > 0 for scan in scans) <= 3
    assert sum(len(scan.pairs()) > 0 for scan in scans) <= 2


def test_the_screen_is_the_literal_score_of_every_pair():
    A, r = torch.randn(50, 80, dtype=torch.float64), torch.randn(80, dtype=torch.float64)
    parts = A[:, None] * A * r
    expected = (parts.sum(2).abs() / parts.norm(dim=2)).fill_diagonal_(0).max(1)
    z, partners = best_partners(list(A.split(16)), r, Processes(), lambda _: None)
    assert_allclose(z, expected.values, rtol=1e-6)
    assert partners.equal(expected.indices)


def test_pairs_without_effects_of_their_own():
    X = unrelated(1200, 200)
    centred, heterozygous = X - X.mean(0), (X == 1) - (X == 1).mean(0)
    y = 0.8 * centred[:, 10] * centred[:, 120] + 1.8 * heterozygous[:, 60] * heterozygous[:, 180] + noise(1200)
    scan = scanned(X, y)
    pairs = scan.pairs().set_index(["first", "second"])
    assert dict(pairs["kind"]) == {("x10", "x120"): "additive × additive", ("x60", "x180"): "dominance × dominance"}
    assert_allclose(pairs["effect"]["x10", "x120"], 0.8, atol=0.2)
    assert "a subset: all pairs of the 30 markers" in scan.pairs(most=30).attrs["searched"]


@pytest.mark.parametrize("kind", ["skewed scale", "skewed noise", "unequal noise", "untyped"])
def test_what_fools_the_usual_test_makes_no_pair(kind):
    X = unrelated(1500, 80)
    both = X[:, 5] + X[:, 50]
    alleles = haplotypes(np.random.default_rng(0), 3000, 80)
    X, y = {
        "skewed scale": (X, np.exp(both + 0.5 * noise(1500))),
        "skewed noise": (X, 2 * both + np.exp(noise(1500))),
        "unequal noise": (X, noise(1500) * np.exp(both)),
        "untyped": (
            alleles[::2] + alleles[1::2],
            4 * (alleles[:, 5] * (1 - alleles[:, 9])).reshape(-1, 2).sum(1) + noise(1500),
        ),
    }[kind]
    assert scanned(X, y).pairs().empty


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"chromosomes": [1, 2]}, "one value for each"),
        ({"shared": np.arange(50)}, "one for each"),
        ({"covariates": noise(50)}, "explain all of y"),
        ({"tested": [False] * 8}, "at least one"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(ValueError, match=cause):
        MixedScan().fit(unrelated(50, 8), noise(50), **options)


def test_one_single_effect_is_the_closed_form():
    X = unrelated(200, 40)
    y = 0.5 * X[:, 4] + noise(200)
    Z, y = (X - X.mean(0)) / X.std(0), y - y.mean()

    def log_likelihoods(logs):
        prior, variance = np.exp(logs)
        fit = (y @ y - (y @ Z) ** 2 * prior / (variance + 200 * prior)) / variance
        return -(199 * np.log(variance) + np.log1p(200 * prior / variance) + fit) / 2

    best = optimize.minimize(lambda logs: -special.logsumexp(log_likelihoods(logs)), [-2, 0]).x
    assert_allclose(SuSiE(1).fit(X, y).pip, special.softmax(log_likelihoods(best)), atol=2e-3)


def test_credible_sets_cover_and_noise_has_none():
    X = unrelated(400, 200, stay=0.98)
    random = np.random.default_rng(1)
    covers = []
    for seed in range(100):
        causal = random.choice(200, 2, replace=False)
        sets = SuSiE().fit(pd.DataFrame(X), X[:, causal] @ [0.5, -0.4] + noise(400, seed)).sets
        covers += [np.isin(causal, members).any() for members in sets]
    assert len(covers) > 150
    assert np.mean(covers) > 0.92
    assert sum(len(SuSiE().fit(X, noise(400, seed)).sets) for seed in range(30)) <= 2
