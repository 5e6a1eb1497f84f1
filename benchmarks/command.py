"""The command line on large files. Run as ``python -m benchmarks.command [study ...]``."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.common import main

COMMAND = Path(sys.executable).with_name("rate-torch")


def run(*command):
    """Return the seconds that a command takes, and its peak resident memory in GB, sampled every 5 ms."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak / 1e9


def write_bed(stem, n, p):
    """Write random genotypes with allele frequency ½, and a trait from ten markers spread along them."""
    random, causal, effects = np.random.default_rng(0), range(0, p, p // 10), 0
    with open(f"{stem}.bed", "wb") as file:
        file.write(b"\x6c\x1b\x01")
        for _ in causal:
            codes = np.array([0, 2, 2, 3], np.uint8)[random.integers(4, size=(p // 10, n), dtype=np.uint8)]
            file.write(sum(codes[:, i::4] << 2 * i for i in range(4)).tobytes())
            effects = effects + np.maximum(codes[0], 1).astype(float)
    trait = effects + random.normal(0, 2, n)
    Path(f"{stem}.fam").write_text("".join(f"{i} {i} 0 0 1 {y}\n" for i, y in enumerate(trait)))
    Path(f"{stem}.bim").write_text("".join(f"{1 + 22 * j // p} rs{j} 0 {j + 1} A G\n" for j in range(p)))
    return {f"rs{j}" for j in causal}


def fit_bed(n, p, *options):
    with tempfile.TemporaryDirectory() as folder:
        causal = write_bed(f"{folder}/a", n, p)
        seconds, peak = run(COMMAND, "fit", f"{folder}/a.bed", "--target", "pheno1", "--out", folder, *options)
        ranked = len(causal & set(pd.read_csv(f"{folder}/importance.csv")["feature"][:10]))
        leads = set(pd.read_csv(f"{folder}/loci.csv")["lead"])
        size = Path(folder, "report.html").stat().st_size / 1e6
    found = f"{ranked} of 10 lead RATE, {len(causal & leads)} of {len(leads)} loci are true"
    print(f"{n:,} × {p:,}: {seconds:.0f} s, peak {peak:.2f} GB, report {size:.2f} MB; {found}", flush=True)


def wide_bed():
    """rate-torch fit on 2,000 samples, from the .bed file to the report"""
    fit_bed(2000, 50_000)
    fit_bed(2000, 500_000)


def tall_bed():
    """The same with many samples"""
    fit_bed(20_000, 2000)
    fit_bed(20_000, 20_000)


def overhead():
    """rate-torch score on a 2,000 × 4,000 CSV with 2,000 draws, against a script that makes the library calls"""
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 4000)).round(4)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(X).add_prefix("x").to_csv(f"{folder}/X.csv", index=False)
        np.save(f"{folder}/draws.npy", X[:, :10].sum(1) + random.normal(size=(2000, 2000)))
        script = (
            f"import numpy, pandas, os, rate_torch as rt; os.chdir({folder!r});"
            "r = rt.rate(numpy.load('draws.npy'), pandas.read_csv('X.csv'));"
            "r.to_frame().to_csv('a.csv'); r.to_html('a.html'); r.save('a.safetensors')"
        )
        score = [COMMAND, "score", f"{folder}/X.csv", f"{folder}/draws.npy", "--out", folder, "--force"]
        library, command = np.min([(run(sys.executable, "-c", script), run(*score)) for _ in range(2)], 0)[:, 0]
    print(f"library {library:.1f} s, command {command:.1f} s: {command / library:.2f} ×")
    print(f"--help {run(COMMAND, '--help')[0]:.2f} s")


def memory():
    """The peak memory of rate-torch fit on 100 MB of 0, 1 and 2 in a CSV file, beyond that on a tiny table"""
    random = np.random.default_rng(0)
    for n, p in ((100, 5), (25_000, 2000), (5000, 10_000)):
        X = random.integers(3, size=(n, p), dtype=np.uint8)
        X[:, -1] = (X[:, 0] * X[:, 1] + random.normal(size=n)) > 1
        text = np.stack([X + ord("0"), np.full_like(X, ord(","))], 2).reshape(n, -1)
        text[:, -1] = ord("\n")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "data.csv")
            path.write_bytes(",".join([*(f"x{j}" for j in range(p - 1)), "y\n"]).encode() + text.tobytes())
            seconds, peak = run(COMMAND, "fit", path, "--target", "y", "--out", folder)
        print(f"{n:,} × {p:,}: {seconds:.0f} s, peak {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main(overhead, memory, wide_bed, tall_bed)
