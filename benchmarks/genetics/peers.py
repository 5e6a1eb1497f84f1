"""Against GEMMA, PLINK and susieR, which are the Debian packages gemma, plink1.9 and r-cran-susier."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from bed_reader import open_bed, to_bed

from benchmarks.common import run_quietly, seconds, timed
from examples.real_data import mouse_autosomes, mouse_traits
from rate_torch.models import MixedScan, SuSiE


def mice_with(trait):
    X, places = mouse_autosomes()
    traits = mouse_traits()
    known = traits[trait].notna().to_numpy()
    return X.numpy()[known].astype(np.float32), places, traits[known]


def write_plink(path, X, places, y):
    properties = {"sid": places.index, "chromosome": places["chromosome"], "bp_position": np.arange(len(places)) + 1}
    to_bed(path, X, {"pheno": y.astype(str), **properties})


def gemma():
    """The scan of the mice with sex as a covariate, from .bed files to p-values, with each chromosome left out"""
    for trait in ("cd8", "hdl"):
        X, places, traits = mice_with(trait)
        y, sex = traits[trait].to_numpy(), (traits["sex"] == "M").to_numpy(float)
        theirs, tests = 0, []
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            np.savetxt(folder / "covariates.txt", np.c_[np.ones_like(sex), sex])
            run = functools.partial(run_quietly, "gemma", folder=folder)
            for chromosome in places["chromosome"].unique():
                own = (places["chromosome"] == chromosome).to_numpy()
                write_plink(folder / "own.bed", X[:, own], places[own], y)
                write_plink(folder / "rest.bed", X[:, ~own], places[~own], y)
                theirs += seconds(functools.partial(run, "-bfile", "rest", "-gk"))
                scan = "-bfile", "own", "-k", "output/result.cXX.txt", "-c", "covariates.txt", "-lmm"
                theirs += seconds(functools.partial(run, *scan))
                tests.append(pd.read_csv(folder / "output/result.assoc.txt", sep="\t", index_col="rs"))
            write_plink(folder / "all.bed", X, places, y)
            fit = functools.partial(MixedScan().fit, y=y, covariates=sex, chromosomes=places["chromosome"])
            X, reading = timed(open_bed(folder / "all.bed").read)
            scan, ours = timed(functools.partial(fit, X))
        ours += reading
        tests = pd.concat(tests).reindex(places.index)
        agreement = (-np.log10(tests["p_wald"])).corr(pd.Series(scan.scores, places.index))
        print(f"{trait}: GEMMA {theirs:.1f} s, ours {ours:.2f} s: {theirs / ours:.0f} × faster; r = {agreement:.4f}")


def plink():
    """All pairs of some of the mice's markers for HDL. Ours includes the scan, the loci and the exact tests"""
    X, places, traits = mice_with("hdl")
    y = traits["hdl"].to_numpy()
    for count in (1500, 4000, len(places)):
        some = np.linspace(0, len(places) - 1, count).astype(int)
        with tempfile.TemporaryDirectory() as folder:
            write_plink(Path(folder, "some.bed"), X[:, some], places.iloc[some], y)
            command = "plink1.9", "--bfile", "some", "--epistasis", "--allow-no-sex"
            theirs = seconds(functools.partial(run_quietly, *command, folder=folder))
        fit = functools.partial(MixedScan(dominance=False).fit, chromosomes=places["chromosome"].iloc[some])
        scan, scanning = timed(functools.partial(fit, X[:, some], y))
        scanning += seconds(scan.loci)
        ours = seconds(scan.pairs)
        ratios = f"{theirs / ours:.1f} × faster, or {theirs / (ours + scanning):.1f} × with the scan and the loci"
        print(f"{count:,} markers: PLINK {theirs:.2f} s, ours {ours:.2f} s: {ratios}", flush=True)


SUSIE_IN_R = """
library(susieR)
X <- as.matrix(read.table("X.txt")) * 1.0; Y <- as.matrix(read.table("Y.txt"))
invisible(susie(X, Y[, 1]))
time <- system.time(sets <- lapply(seq_len(ncol(Y)), function(k) susie(X, Y[, k])$sets$cs))[["elapsed"]]
lines <- sapply(sets, function(s) paste(sapply(s, paste, collapse = " "), collapse = ";"))
writeLines(c(lines, time), "sets.txt")
"""


def susie():
    """200 loci with one to three causal variants, in susieR's human genotypes and in 1,000 of the mice's markers"""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        export = 'data(N3finemapping, package="susieR"); write(t(N3finemapping$X), "X.txt", 1001)'
        run_quietly("Rscript", "-e", export, folder=folder)
        panels = {"humans": np.loadtxt(folder / "X.txt"), "mice": mouse_autosomes()[0][:, 2000:3000].numpy().copy()}
        for panel, X in panels.items():
            causal, Y = _loci(X, 200)
            np.savetxt(folder / "X.txt", X, "%.8g")
            np.savetxt(folder / "Y.txt", Y.T)
            (folder / "susie.R").write_text(SUSIE_IN_R)
            run_quietly("Rscript", "susie.R", folder=folder)
            *lines, theirs = (folder / "sets.txt").read_text().splitlines()
            their_sets = [[[int(j) - 1 for j in s.split()] for s in line.split(";") if s] for line in lines]
            sets, ours = timed(lambda X=X, Y=Y: [SuSiE().fit(X, y).sets for y in Y])
            for method, found, time in (("susieR", their_sets, float(theirs)), ("ours", sets, ours)):
                pairs = [(set(members), truth) for own, truth in zip(found, causal, strict=True) for members in own]
                sizes = [len(members) for members, _ in pairs]
                print(
                    f"{panel}, {method}: {len(pairs)} sets, of which {np.mean([bool(s & t) for s, t in pairs]):.3f} "
                    f"cover; size {np.mean(sizes):.1f}, median {np.median(sizes):g}; {time / len(Y):.3f} s"
                )


def _loci(X, count):
    """Each causal variant explains 2% to 8% of the variance of its trait."""
    random = np.random.default_rng(0)
    causal, traits = [], []
    for k in range(count):
        chosen = random.choice(X.shape[1], 1 + k % 3, replace=False)
        shares = random.uniform(0.02, 0.08, len(chosen))
        effects = np.sqrt(shares) * random.choice([-1, 1], len(chosen)) / X[:, chosen].std(0)
        traits.append(X[:, chosen] @ effects + random.normal(0, np.sqrt(1 - shares.sum()), len(X)))
        causal.append(set(chosen.tolist()))
    return causal, np.array(traits)


def pairs_on_a_gpu():
    """All pairs of 500,000 markers in 2,000 samples, if there is a CUDA GPU"""
    if torch.cuda.is_available():
        X = torch.randint(3, (2000, 500_000), device="cuda", dtype=torch.int8)
        scan = MixedScan(dominance=False).fit(X, torch.randn(2000), chromosomes=torch.arange(500_000) // 25_000)
        pairs, time = timed(scan.pairs)
        print(f"{torch.cuda.get_device_name()}: {time:.1f} s. {pairs.attrs['searched']}")
