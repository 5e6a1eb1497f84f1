"""Simulated genotypes with linkage and families, on four chromosomes."""

import numpy as np
from bed_reader import to_bed


def haplotypes(random, count, p, stay=0.85):
    """Each allele copies its neighbour's with the chance ``stay``, and is otherwise drawn anew."""
    alleles = random.random((count, p)) < 0.4
    copies = (random.random((count, p)) < stay) & (np.arange(p) % (p // 4) > 0)
    return np.take_along_axis(alleles, np.maximum.accumulate(np.where(copies, 0, np.arange(p)), 1), 1).astype(float)


def unrelated(n, p, seed=0, stay=0.85):
    random = np.random.default_rng(seed)
    return haplotypes(random, n, p, stay) + haplotypes(random, n, p, stay)


def siblings(n_families, size, p, seed=0):
    """Return the genotypes and each row's family. Chromosomes are passed on in five pieces."""
    random = np.random.default_rng(seed)
    family = np.repeat(np.arange(n_families), size)
    parents = haplotypes(random, 4 * n_families, p).reshape(2, 2, n_families, p)[:, :, family]
    passed = np.repeat(random.random((2, len(family), 20)) < 0.5, p // 20, 2)
    return np.where(passed, parents[:, 0], parents[:, 1]).sum(0), family


def chromosomes(p):
    return np.repeat(["1", "2", "3", "4"], p // 4)


def write_bed(path, X, y, **properties):
    p = X.shape[1]
    ids = [f"s{i}" for i in range(len(X))]
    places = {"sid": [f"rs{j}" for j in range(p)], "chromosome": chromosomes(p), "bp_position": 1000 * np.arange(p) + 1}
    to_bed(path, X, {"fid": ids, "iid": ids, "pheno": y.astype(str), **places, **properties})
