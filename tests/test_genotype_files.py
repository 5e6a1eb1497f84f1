"""The same genotypes in every format give the same study."""

import gzip
import itertools
import struct
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from bed_reader import to_bed
from numpy.testing import assert_allclose

import rate_torch as rt
from rate_torch import data
from rate_torch.cli.workflow.problem import Problem
from rate_torch.data.crosses import Cross, expected_doses
from rate_torch.io.genotypes.formats import open_genotypes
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


def gemma_names(folder):
    bimbam(folder)
    (folder / "a.anno.txt").rename(folder / "a_snps.txt")
    return (folder / "a.geno.txt").rename(folder / "a_geno.txt")


def pgen(folder):
    pgenlib = pytest.importorskip("pgenlib")
    with pgenlib.PgenWriter(bytes(folder / "b.pgen"), 40, 300) as writer:
        writer.append_biallelic_batch(np.nan_to_num(CALLS.T, nan=-9).astype(np.int8, order="C"))
    rows = "".join(f"{c}\t{p}\t{n}\tA\tG\n" for c, p, n in zip(CHROMOSOMES, POSITIONS, NAMES, strict=True))
    (folder / "b.pvar").write_text(f"##source=a test\n#CHROM\tPOS\tID\tREF\tALT\n{rows}")
    (folder / "b.psam").write_text("#IID\tSEX\n" + "".join(f"{i}\tNA\n" for i in IDS))
    return folder / "b"


def raw(folder):
    plink(folder)
    rows = [["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE", *(f"{name}_G(/A)" for name in NAMES)]]
    values = [-9, *Y[1:]]
    rows += [[i, i, 0, 0, 1, y, *coded(own, [0, 1, 2, "NA"])] for i, y, own in zip(IDS, values, CALLS, strict=True)]
    pd.DataFrame(rows).to_csv(folder / "a.raw", sep=" ", header=False, index=False)
    return folder / "a.raw"


def hapmap(folder, codes=("AA", "GA", "GG", "NN")):
    rows = [["rs#", "alleles", "chrom", "pos", *"abcdefg", *IDS]]
    rows += [
        [n, "A/G", CHROMOSOMES[j], POSITIONS[j], *["NA"] * 7, *coded(CALLS[:, j], codes)] for j, n in enumerate(NAMES)
    ]
    pd.DataFrame(rows).to_csv(folder / "a.hmp.txt", sep="\t", header=False, index=False)
    return folder / "a.hmp.txt"


def one_marker(folder, form, calls, *, passes="PASS", names=None):
    """A VCF file whose second marker has these calls and this FILTER. Its first has the same calls."""
    lines = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
    lines.append('##FORMAT=<ID=DS,Number=1,Type=Float,Description="">')
    header = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT"
    lines.append("\t".join([*header.split(), *(names or IDS[: len(calls)])]))
    lines += ["\t".join([*f"1 {j} rs{j} A G . {own} . {form}".split(), *calls]) for j, own in ((1, "."), (2, passes))]
    (folder / "one.vcf").write_text("\n".join([*lines, ""]))
    return folder / "one.vcf"


@pytest.mark.parametrize(
    ("form", "calls", "doses"),
    [
        ("GT", ["0/0/0/0", "0/0/0/1", "0/1/0/1", "1/1/1/1", "./././."], [0, 1, 2, 4, np.nan]),
        ("GT", ["0", "1", "0/1", "./1", "."], [0, 2, 1, np.nan, np.nan]),
        ("GT:DS", ["0/0:0.25", "0/1:.", "1/1:1.75", "1:0.5", "./.:."], [0.25, 1, 1.75, 1, np.nan]),
        ("DS", ["0", "1.5", "2", ".", "1"], [0, 1.5, 2, np.nan, 1]),
    ],
)
def test_vcf_ploidies_and_dosages(form, calls, doses, tmp_path):
    genotypes = open_genotypes(one_marker(tmp_path, form, calls, passes="LowQual"))
    assert_allclose(genotypes.read(np.arange(5), np.arange(1))[:, 0], doses)
    assert (list(genotypes.markers.index), genotypes.notes[0]) == (
        ["rs1"],
        "Left out 1 markers that fail their FILTER.",
    )


def test_a_bgzip_file_that_is_cut_between_blocks(tmp_path):
    def block(content):
        packed = zlib.compress(content)[2:-4]
        head = bytes.fromhex("1f8b08040000000000ff060042430200") + struct.pack("<H", len(packed) + 25)
        return head + packed + struct.pack("<II", zlib.crc32(content), len(content))

    first = block(one_marker(tmp_path, "GT", ["0/0", "0/1"]).read_bytes())
    path = tmp_path / "a.vcf.gz"
    path.write_bytes(first + block(b""))
    assert len(open_genotypes(path).markers) == 2
    path.write_bytes(first)
    with pytest.raises(ValueError, match="cut off"):
        open_genotypes(path)


@pytest.mark.parametrize(
    ("name", "advice"), [("a.ped", "plink --file"), ("a.bgen", "plink2 --bgen"), ("a.gen.gz", "GEN")]
)
def test_other_formats_are_named_with_their_conversion(name, advice, tmp_path):
    with pytest.raises(ValueError, match=advice):
        open_genotypes(tmp_path / name)


@pytest.mark.parametrize("write", [plink, pgen, raw, vcf, bimbam, gemma_names, hapmap, lambda at: hapmap(at, "ARGN")])
def test_every_format_with_a_shuffled_phenotype_file(write, tmp_path):
    pd.DataFrame({"IID": IDS, "trait": Y}).sample(frac=1, random_state=0).to_csv(tmp_path / "pheno.csv", index=False)
    study = load_study(StudyRequest(write(tmp_path), "trait", tmp_path / "pheno.csv"))
    assert tuple(study.names) == CLEANED.names
    assert_allclose(study.X[:, :], CLEANED.X, rtol=1e-6)
    assert_allclose(study.y, Y)
    assert study.positions.loc["rs200"].tolist() == ["X", 200_001]
    assert any("Imputed 1 missing calls" in note for note in study.notes)


@pytest.mark.parametrize("codes", [[*"AHB-"], [*"BHDU"], [*"BHC-"], ["BB", "CB", "CC", "NA"]])
@pytest.mark.parametrize("rotated", [False, True])
def test_every_coding_and_layout_of_a_cross(codes, rotated, tmp_path):
    path = rqtl(tmp_path, codes)
    if rotated:
        pd.read_csv(path, header=None, dtype=str, keep_default_na=False).T.to_csv(path, header=False, index=False)
    study = load_study(StudyRequest(path, "size"))
    assert tuple(study.names) == CLEANED.names
    assert_allclose(study.X[:, :][4:], CLEANED.X[4:])
    assert_allclose(study.y, Y)


@pytest.mark.parametrize("shares", [(0.5, 0.5, 0), (0.5, 0, 0.5), (0.25, 0.5, 0.25)])
def test_imputing_a_cross_is_the_sum_over_all_paths(shares):
    cross = Cross(np.array(shares), is_inbred=shares[1] == 0)
    centimorgans = np.array([0, 5, 20, 22.0])
    allowed = np.array([[1, 0, 0], [1, 1, 1], [0, 1, 1], [1, 1, 1]], bool)
    r = (1 - np.exp(-np.diff(centimorgans) / 50)) / 2
    r = 2 * r / (1 + 2 * r) if cross.is_inbred else r
    gametes = np.array(list(itertools.product((0, 1), repeat=4)))
    chances = np.where(np.diff(gametes) != 0, r, 1 - r).prod(1)
    doses = gametes * (2 if cross.is_inbred else 1)
    if cross.is_intercross:
        doses, chances = (gametes[:, None] + gametes).reshape(-1, 4), np.outer(chances, chances).ravel()
    chances = chances * np.where(allowed[np.arange(4), doses], 1, 1e-4).prod(1)
    assert_allclose(expected_doses(allowed[:, None], centimorgans, cross)[:, 0], chances @ doses / chances.sum())


def test_markers_with_few_calls_are_dropped(tmp_path):
    calls = CALLS.copy()
    calls[::2, 5] = np.nan
    to_bed(plink(tmp_path).with_name("b.bed"), calls, {"sid": NAMES})
    study = load_study(StudyRequest(tmp_path / "b.bed"))
    assert set(CLEANED.names) - set(study.names) == {"rs5"}
    assert "rs5" in load_study(StudyRequest(tmp_path / "b.bed", min_call_rate=0.5)).names


def test_a_sample_is_its_fid_and_iid(tmp_path):
    bed, pheno = plink(tmp_path), tmp_path / "p.txt"
    table = pd.DataFrame({"#FID": ["other", *IDS[1:]], "IID": IDS, "PHENO1": Y})
    table.to_csv(pheno, sep="\t", index=False)
    assert_allclose(load_study(StudyRequest(bed, "pheno1", pheno)).y, Y[1:])
    joined = one_marker(tmp_path, "GT", coded(CALLS[:, 5], ["0/0", "0/1", "1/1"]), names=[f"{i}_{i}" for i in IDS])
    for data_file in (bed, joined):
        table[::-1].to_csv(pheno, sep=" ", index=False, header=False)
        assert_allclose(load_study(StudyRequest(data_file, "pheno1", pheno)).y, Y[1:])


def test_plinks_codes_for_missing_traits(tmp_path):
    assert_allclose(load_study(StudyRequest(raw(tmp_path), "phenotype")).y, Y[1:])
    pd.DataFrame({"FID": IDS, "IID": IDS, "status": np.arange(40) % 3}).to_csv(tmp_path / "p.csv", index=False)
    study = load_study(StudyRequest(vcf(tmp_path), "status", tmp_path / "p.csv"))
    assert (study.classes, len(study.y)) == (["1", "2"], 26)


def test_bimbam_traits_with_commas(tmp_path):
    path = bimbam(tmp_path)
    (tmp_path / "a.pheno.txt").write_text("".join(f"NA,{y}\n" for y in Y))
    assert_allclose(load_study(StudyRequest(path, "pheno2")).y, Y)


@pytest.mark.parametrize(
    ("columns", "header", "names"),
    [
        (["FID", "IID"], True, ["age"]),
        (["FID", "IID"], False, ["covar1"]),
        (["IID"], False, ["covar1"]),
        (["one"], False, ["covar1", "covar2"]),
    ],
)
def test_covariate_files(columns, header, names, tmp_path):
    table = pd.DataFrame({"FID": IDS, "IID": IDS, "one": 1, "age": np.arange(40) + 0.5})[[*columns, "age"]]
    (table if "one" in columns else table[::-1]).to_csv(tmp_path / "c.txt", sep=" ", index=False, header=header)
    study = load_study(StudyRequest(plink(tmp_path), "pheno2", covar=tmp_path / "c.txt", chromosomes=["1"]))
    assert list(study.covariates) == names
    assert_allclose(study.covariates[names[-1]], table["age"])


def test_choosing_samples_chromosomes_and_markers(tmp_path):
    (tmp_path / "keep").write_text("".join(f"{i} {i}\n" for i in IDS[:9:-1]))
    (tmp_path / "list").write_text("rs5\nrs7\nrs200\n")
    request = StudyRequest(plink(tmp_path), "pheno2", keep=tmp_path / "keep", extract=tmp_path / "list")
    study = load_study(replace(request, chromosomes=["chr1-5"]))
    assert (study.names, len(study.markers.kept) > 250) == (["rs5", "rs7"], True)
    assert_allclose(study.y, Y[10:])
    with pytest.raises(ValueError, match=r"--chr 7 matches no chromosome\. The data has 1, X"):
        load_study(replace(request, chromosomes=["x,7"]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("genes.bed", "chr1\t4000\t6001\tA\t0\t+\nchr9\t0\t9\tB\t0\t-\n"),
        ("genes.txt", "1 4001 6001 A\n9 1 9 B\n"),
        ("genes.csv", "Gene name,Chromosome,Gene start (bp),Gene end (bp)\nA,1,4001,6001\nB,9,1,9\n"),
        ("genes.gff3", "##gff-version 3\n1\t.\tgene\t4001\t6001\t.\t+\t.\tID=g1;Name=A\n"),
    ],
)
def test_genes_as_intervals(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert load_study(StudyRequest(plink(tmp_path), groups=tmp_path / name)).groups == {"A": ["rs4", "rs5", "rs6"]}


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
    assert_allclose(model.predict(study.X), held.predict(study.X[:, :]))


@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_the_commands_kernel_models_need_only_the_markers_products(kernel, tmp_path):
    study = load_study(StudyRequest(plink(tmp_path), "pheno2"))
    rows = torch.arange(40)
    predictions = []
    for problem in (Problem.of(own, None, 0) for own in (study, study.held())):
        model = BKRR(kernel=kernel, noise=0.5, signal=1).fit(problem.kernel_design(rows), study.y)
        predictions.append(model.predict(problem.kernel_rows(rows)))
    assert_allclose(*predictions, atol=0.05)


@pytest.mark.parametrize(
    ("write", "damaged", "keep", "cause"),
    [
        (plink, "a.bed", 0.9, "cut off"),
        (plink, "a.bim", 0.503, "cut off"),
        (plink, "a.fam", 0, "empty"),
        (vcf, "a.vcf.gz", 0.7, "cut off"),
        (pgen, "b.pgen", 0.8, "cut off"),
        (raw, "a.raw", 0.91, "cut off"),
        (hapmap, "a.hmp.txt", 0.9, "cut off"),
        (bimbam, "a.geno.txt", 0.9, "cut off"),
        (rqtl, "cross.csv", 0.95, "cut off"),
    ],
)
def test_damaged_files_are_refused(write, damaged, keep, cause, tmp_path):
    path, content = write(tmp_path), (tmp_path / damaged).read_bytes()
    (tmp_path / damaged).write_bytes(content[: int(keep * len(content))])
    with pytest.raises(ValueError, match=cause):
        load_study(StudyRequest(path))
