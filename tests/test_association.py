"""``fit`` and ``variance`` on genotypes, from the files to the loci."""

import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rate_torch.cli.workflow import choice, problem
from rate_torch.io.genotypes.markers import Markers
from rate_torch.io.loading import load_study
from rate_torch.io.study import StudyRequest
from rate_torch.models import MixedScan
from tests.commands import ranking, report, run
from tests.genomes import chromosomes, siblings, unrelated, write_bed

X = unrelated(400, 200)
NOISE = np.random.default_rng(5).normal(size=400)
Y = X[:, 20] + 1.5 * (X[:, 70] - 0.8) * (X[:, 160] - 0.8) + NOISE


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bed("a.bed", X, Y)


def table(name, folder="out"):
    return pd.read_csv(f"{folder}/{name}", sep="\t" if name.endswith("tsv") else ",", dtype={"chromosome": str})


def test_loci_pairs_and_summary_statistics():
    write_bed("a.bed", X, Y, sid=[f"rs{j}" if j != 160 else "<b>$x^$" for j in range(200)])
    printed = run("fit a.bed --target pheno1 --out out").stdout
    assert printed.startswith("Loci: 1")
    (locus,) = table("loci.csv").itertuples()
    assert (locus.chromosome, locus.lead, locus.markers.split(";")[0]) == ("1", "rs20", "rs20")
    assert locus.start <= 20_001 <= locus.end
    assert_allclose(locus.rate, ranking().query(f"{locus.start} <= position <= {locus.end}")["rate"].sum())
    assert table("pairs.csv").iloc[:, :2].to_numpy().tolist() == [["rs70", "<b>$x^$"]]
    statistics, scan = table("sumstats.tsv"), MixedScan().fit(X, Y, chromosomes=chromosomes(200))
    assert " ".join(statistics) == (
        "chromosome base_pair_location effect_allele other_allele beta standard_error effect_allele_frequency p_value "
        "marker n"
    )
    assert_allclose(statistics[["beta", "p_value"]].T, [scan.effect_size, scan.p_value], rtol=2e-3, atol=1e-4)
    assert_allclose(statistics["effect_allele_frequency"], X.mean(0) / 2, rtol=1e-6)
    assert_allclose(ranking().set_index("feature")["effect_size"]["rs20"], statistics["beta"][20], rtol=1e-6)
    assert {"manhattan.svg", "manhattan_p.svg", "qq.svg", "locus_1.svg", "pair_1.svg"} == {
        *os.listdir("out/report_figures")
    }
    assert "<b>" not in report()
    assert "means nothing" not in printed


def test_family_and_cage_effects_alone_mean_nothing():
    genotypes, family = siblings(20, 20, 200)
    write_bed("a.bed", genotypes, 2 * NOISE[family] + NOISE[::-1][np.arange(400) // 4] + NOISE, fid=family.astype(str))
    assert "means nothing" in run("fit a.bed --target pheno1 --out out").stdout.splitlines()[0]
    assert table("loci.csv").empty
    assert table("pairs.csv").empty


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_trait_that_differs_by_sex_leaves_x_alone(is_recorded):
    is_male = np.arange(400) % 2
    genotypes = np.where(is_male[:, None] & (np.arange(200) >= 150), 2 * (X > 1), X)
    places = {"chromosome": np.repeat([*"123X"], 50), "sex": (2 - is_male) * is_recorded}
    write_bed("a.bed", genotypes, 4 * is_male + 0.7 * X[:, 20] + NOISE, **places)
    assert "Adjusted for sex" in run("fit a.bed --target pheno1 --out out").stdout
    assert (set(table("loci.csv")["chromosome"]), ranking()["chromosome"][0]) == ({"1"}, "1")


def test_cases_cages_one_chromosome_and_genes():
    status = np.where(X[:, 20] + NOISE > 1.5, "case", "control")
    pd.DataFrame({"id": [f"s{i}" for i in range(400)], "status": status, "cage": np.arange(400) * 3 // 5}).to_csv(
        "p.csv"
    )
    pd.DataFrame([["1", 18_000, 23_000, "GENE"]]).to_csv("genes.txt", sep=" ", header=False, index=False)
    printed = run("fit a.bed --pheno p.csv --target status --shared cage --chr 1 --groups genes.txt --out out").stdout
    assert "log odds of case" in printed
    assert "cage explains" in printed
    assert (len(table("sumstats.tsv")), ranking()["feature"][0]) == (50, "GENE")
    assert table("loci.csv")["effect"][0] > 1


def test_a_file_that_is_too_tall_for_a_kernel_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(choice, "_KERNEL_ROWS", 100)
    monkeypatch.setattr(problem, "_NETWORK_CALLS", 1)
    monkeypatch.setattr(problem, "_FEWEST_MARKERS", 20)
    assert "RATE ranks the 20 of 200 markers" in run("fit a.bed --target pheno1 --out out").stdout
    assert (len(ranking()), ranking()["feature"][0]) == (200, "rs20")
    assert {"rs70", "rs160"} < set(ranking()["feature"][:20])


def test_too_many_samples_are_refused_before_any_genotype_is_read(monkeypatch):
    monkeypatch.setattr("rate_torch._base.memory.free_memory", lambda _: 10**6)
    monkeypatch.delattr(Markers, "filtered")
    assert "--keep" in run("fit a.bed --target pheno1 --out out", 1).stderr


def test_two_processes_find_what_one_does():
    run("fit a.bed --target pheno1 --out out")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = "-m rate_torch fit a.bed --target pheno1 --out two"
    done = subprocess.run([*torchrun, *command.split()], capture_output=True, text=True, timeout=240, check=True)
    assert done.stdout.count("Wrote") == 1
    for name in ("sumstats.tsv", "loci.csv", "pairs.csv"):
        pd.testing.assert_frame_equal(table(name, "two"), table(name), rtol=1e-3, atol=1e-4)


def test_the_backcross_has_its_two_loci(real_data):
    path = real_data / "crosses/hyper.csv"
    run(f"fit {path} --target bp --out out")
    assert list(table("loci.csv")["chromosome"]) == ["4", "1"]
    assert table("loci.csv")["lead"][0] == ranking()["feature"][0] == "D4Mit164"
    study = load_study(StudyRequest(path, "bp"))
    lod = -125 * np.log10(1 - np.corrcoef(study.y, study.X[:, :].T)[0, 1:] ** 2)
    published = pd.read_csv(real_data / "crosses/hyper_scanone.csv", index_col=0).iloc[:, -1][study.names]
    assert np.quantile(abs(lod - published), 0.9) < 0.1


def test_the_inbred_lines_have_their_pair(real_data):
    run(f"fit {real_data / 'crosses/multitrait.csv'} --target X3.Butenyl --out out")
    assert table("pairs.csv")[["first_chromosome", "second_chromosome"]].to_numpy().tolist() == [[4, 5]]


def test_the_heritability_of_cd8_is_gemmas(real_data):
    folder = real_data / "mice_hs"
    printed = run(f"variance {folder / 'mice.bed'} --pheno {folder / 'phenotypes.csv'} --target cd8").stdout
    assert printed.startswith("heritability: 0.61 ± 0.03")


def test_the_mice_from_a_bed_file_and_shuffled_phenotypes(real_data):
    folder = real_data / "mice_hs"
    pd.read_csv(folder / "phenotypes.csv").sample(frac=1, random_state=0).to_csv("pheno.csv", index=False)
    printed = run(f"fit {folder / 'mice.bed'} --pheno pheno.csv --target CD8 --out out").stdout
    assert (ranking()["chromosome"][:10].astype(str) == "17").sum() >= 8
    assert list(table("loci.csv")["chromosome"][:2]) == ["17", "17"]
    assert "126 rows of pheno.csv match no sample" in printed
    assert re.search(r'<td class="number">1</td>.*?<td class="number">17</td>', report(), re.DOTALL)
    assert "along the genome" in report()


def test_arabidopsis_from_csv_files(real_data):
    folder = real_data / "arabidopsis_bay_sha"
    run(f"fit {folder / 'cross.csv'} --target Allyl --out cross")
    assert ranking("cross")["chromosome"][0] == 4
    run(f"fit {folder / 'genotypes.csv.gz'} --pheno {folder / 'phenotypes.csv'} --target Allyl --out out")
    assert pd.read_csv(folder / "markers.csv", index_col="marker")["chr"][ranking()["feature"][0]] == 4
