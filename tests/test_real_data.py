"""Published values on the mice and on Arabidopsis. These tests need the data that docs/data.md describes."""

import json

import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import rate_torch as rt
from examples.real_data import arabidopsis, mouse_autosomes, mouse_traits
from rate_torch.models import BKRR, GPRegression, Scan, variance_components


@pytest.fixture(scope="module")
def mice(real_data):
    return *mouse_autosomes(), mouse_traits()


@pytest.fixture(scope="module")
def plants(real_data):
    return arabidopsis()[:2]


def assert_matches_gemma(X, traits, expected):
    for name, values in expected["traits"].items():
        found = variance_components(X, traits[name])
        assert found.n_rows == values["n"]
        assert_allclose(torch.stack([found.pve, found.se]), [values["pve"], values["se_pve"]], atol=1e-4, rtol=0)


def test_variance_components_match_gemma_on_the_mice(mice, real_data):
    genotypes, places, traits = mice
    expected = json.loads((real_data / "mice_hs/ref_gemma_vc.json").read_text())["panels"]["mice.bed"]
    assert len(places) == expected["n_markers"]
    assert_matches_gemma(genotypes, traits, expected)


def test_variance_components_match_gemma_on_arabidopsis(plants, real_data):
    assert_matches_gemma(*plants, json.loads((real_data / "arabidopsis_bay_sha/ref_gemma_vc.json").read_text()))


def test_the_scan_matches_the_published_p_values(plants, real_data):
    genotypes, traits = plants
    for name, published in pd.read_csv(real_data / "arabidopsis_bay_sha/published_rate.csv").groupby("trait"):
        scores = Scan().fit(genotypes[published["marker"]], traits[name]).scores
        assert_allclose(scores, published["scanone_neglog10p"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("make", [GPRegression, BKRR])
@pytest.mark.parametrize(("trait", "locus"), [("cd8", "17"), ("hdl", "1")])
def test_the_known_loci_lead_in_the_mice(mice, make, trait, locus):
    genotypes, places, traits = mice
    known = traits[trait].notna().to_numpy()
    X = genotypes[torch.tensor(known)]
    result = rt.explain(make().fit(X, traits[trait][known]), X, names=places.index)
    assert (places["chromosome"][result.top(10)] == locus).sum() >= 8
