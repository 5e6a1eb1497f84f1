"""Published values on the mice and on Arabidopsis. These tests need the data that docs/data.md describes."""

import json

import pandas as pd
import pytest
import torch
from bed_reader import open_bed
from numpy.testing import assert_allclose

import rate_torch as rt
from rate_torch import data
from rate_torch.models import BKRR, GPRegression, Scan, variance_components


@pytest.fixture(scope="module")
def mice(real_data):
    with open_bed(real_data / "mice_hs/mice.bed") as bed:
        genotypes, chromosome = pd.DataFrame(bed.read(), columns=bed.sid), pd.Series(bed.chromosome, bed.sid)
        traits = pd.read_csv(real_data / "mice_hs/phenotypes.csv", index_col="IID").loc[bed.iid]
    autosomal = chromosome.isin([str(number) for number in range(1, 20)])
    return data.filter_maf(genotypes.loc[:, autosomal], 0.05), traits, chromosome


@pytest.fixture(scope="module")
def plants(real_data):
    folder = real_data / "arabidopsis_bay_sha"
    markers = pd.read_csv(folder / "markers.csv").query("in_paper == 1")["marker"]
    genotypes = pd.read_csv(folder / "genotypes.csv.gz", index_col="id")[markers]
    return genotypes, pd.read_csv(folder / "phenotypes.csv", index_col="id").loc[genotypes.index]


def assert_matches_gemma(X, traits, expected):
    for name, values in expected["traits"].items():
        found = variance_components(X, traits[name])
        assert found.n_rows == values["n"]
        assert_allclose(torch.stack([found.pve, found.se]), [values["pve"], values["se_pve"]], atol=1e-4, rtol=0)


def test_variance_components_match_gemma_on_the_mice(mice, real_data):
    cleaned, traits, _ = mice
    expected = json.loads((real_data / "mice_hs/ref_gemma_vc.json").read_text())["panels"]["mice.bed"]
    assert len(cleaned.names) == expected["n_markers"]
    assert_matches_gemma(cleaned.X, traits, expected)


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
    cleaned, traits, chromosome = mice
    known = traits[trait].notna().to_numpy()
    X = cleaned.X[torch.tensor(known)]
    result = rt.explain(make().fit(X, traits[trait][known]), X, names=cleaned.names)
    assert (chromosome[result.top(10)] == locus).sum() >= 8
