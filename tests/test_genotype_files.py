"""The same genotypes in every format give the same study."""

import gzip

import numpy as np
import pandas as pd
import pytest
import torch
from bed_reader import to_bed
from numpy.testing import assert_allclose

import rate_torch as rt
from rate_torch import data
from rate_torch.io.loading import load_study
from rate_torch.io.study import StudyRequest
from rate_torch.linalg import blocks
from rate_torch.models import BKRR
from tests.problems import normal

CALLS = data.simulate_genotypes(40, 300).numpy()
CALLS[3, 1], CALLS[:, 2] = np.nan, 0
Y = (CALLS[:, 5] + normal(40).numpy()).round(3)
IDS, NAMES = [f"{i:03}" for i in range(40)], [f"rs{j}" for j in range(300)]
CHROMOSOMES, POSITIONS = ["1"] * 150 + ["X"] * 150, np.arange(300) * 1000 + 1
CLEANED = data.impute(data.filter_maf(pd.DataFrame(CALLS, columns=NAMES), 0.01))


def coded(values, codes):
    return [codes[3 if np.isnan(value) else int(value)] for value in values]


def plink(folder):
    to_bed(folder / "a.bed", CALLS, {"iid": IDS, "sid": NAMES, "chromosome": CHROMOSOMES, "bp_position": POSITIONS})
    (folder / "a.fam").write_text("".join(f"{i} {i} 0 0 1 -9 {y}\n" for i, y in zip(IDS, Y, strict=True)))
    return folder / "a.bed"


def vcf(folder):
    lines = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    lines.append("\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *IDS]))
    for j, name in enumerate(NAMES):
        calls = coded(CALLS[:, j], ["0/0", "1|0", "1/1", "./."])
        lines.append("\t".join([CHROMOSOMES[j], str(POSITIONS[j]), name, "A", "G", ".", ".", ".", "GT", *calls]))
    lines.append(lines[-1].replace("\tG\t", "\tG,T\t"))
    (folder / "a.vcf.gz").write_bytes(gzip.compress("\n".join([*lines, ""]).encode()))
    return folder / "a.vcf.gz"


def bimbam(folder):
    rows = [", ".join([name, "A", "G", *coded(CALLS[:, j], ["0", "1", "2.0", "NA"])]) for j, name in enumerate(NAMES)]
    (folder / "a.geno.txt").write_text("\n".join(rows))
    (folder / "a.anno.txt").write_text(
        "".join(f"{n}, {p}, {c}\n" for n, p, c in zip(NAMES, POSITIONS, CHROMOSOMES, strict=True))
    )
    plink(folder)
    return folder / "a.geno.txt"


def rqtl(folder, codes=("A", "H", "B", "-")):
    rows = [["id", "size", *NAMES], ["", "", *CHROMOSOMES], ["", "", *POSITIONS]]
    rows += [[i, y, *coded(calls, codes)] for i, y, calls in zip(IDS, Y, CALLS, strict=True)]
    pd.DataFrame(rows).to_csv(folder / "cross.csv", header=False, index=False)
    return folder / "cross.csv"


@pytest.mark.parametrize("write", [plink, vcf, bimbam, rqtl, lambda folder: rqtl(folder, ("BB", "CB", "CC", "NA"))])
def test_every_format_with_a_shuffled_phenotype_file(write, tmp_path):
    pd.DataFrame({"IID": IDS, "trait": Y}).sample(frac=1, random_state=0).to_csv(tmp_path / "pheno.csv", index=False)
    study = load_study(StudyRequest(write(tmp_path), "trait", tmp_path / "pheno.csv"))
    assert tuple(study.names) == CLEANED.names
    assert_allclose(study.X[:, :], CLEANED.X, rtol=1e-6)
    assert_allclose(study.y, Y)
    assert study.positions.loc["rs200"].tolist() == ["X", 200_001]
    assert any("Imputed 1 missing calls" in note for note in study.notes)


def test_traits_inside_the_formats_and_plinks_missing_code(tmp_path):
    assert_allclose(load_study(StudyRequest(rqtl(tmp_path), "Size")).y, Y)
    cross = rqtl(tmp_path)
    cross.write_text("An F2 cross\n\n" + cross.read_text().replace(",", ";"))
    assert tuple(load_study(StudyRequest(cross, "Size")).names) == CLEANED.names
    bed, fam = plink(tmp_path), tmp_path / "a.fam"
    fam.write_text(fam.read_text().replace(f" {Y[0]}\n", " -9\n"))
    study = load_study(StudyRequest(bed, "pheno2", exclude=["rs0"]))
    assert_allclose(study.y, Y[1:])
    assert (len(study.X), study.names[0]) == (39, "rs1")
    with pytest.raises(ValueError, match="Only 0 rows"):
        load_study(StudyRequest(bed, "pheno1"))
    fam.write_text("".join(f"{i} {i} 0 0 1 {k % 3}\n" for k, i in enumerate(IDS)))
    assert load_study(StudyRequest(bed, "pheno1")).classes == ["1", "2"]


def test_a_matrix_read_in_blocks_ranks_as_one_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 1)
    study = load_study(StudyRequest(plink(tmp_path), "pheno2"))
    model, held = (BKRR(n_iterations=400).fit(X, study.y) for X in (study.X, study.X[:, :]))
    expected = rt.rate(held.training_moments(), study.X[:, :])
    assert_allclose(rt.rate(model.training_moments(), study.X).kld, expected.kld, rtol=1e-6)
    assert_allclose(model.predict(study.rows(torch.tensor([7, 3]))), held.predict(study.X[:, :][[7, 3]]))


@pytest.mark.parametrize(
    ("write", "damaged", "keep", "cause"),
    [
        (plink, "a.bed", 0.9, "cut off"),
        (plink, "a.bim", 0.503, "cut off"),
        (plink, "a.fam", 0, "empty"),
        (vcf, "a.vcf.gz", 0.7, "cut off"),
        (bimbam, "a.geno.txt", 0.9, "cut off"),
        (rqtl, "cross.csv", 0.95, "cut off"),
    ],
)
def test_damaged_files_are_refused(write, damaged, keep, cause, tmp_path):
    path, content = write(tmp_path), (tmp_path / damaged).read_bytes()
    (tmp_path / damaged).write_bytes(content[: int(keep * len(content))])
    with pytest.raises(ValueError, match=cause):
        load_study(StudyRequest(path))
