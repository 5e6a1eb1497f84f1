"""False and true findings for simulated traits, on the real genotypes of the mice."""

import os

import numpy as np
import pandas as pd

from examples.real_data import mouse_autosomes, mouse_traits
from rate_torch.models import MixedScan

REPLICATES = int(os.environ.get("REPLICATES", 100))


class Mice:
    def __init__(self):
        X, self.places = mouse_autosomes()
        self.X = X.float().numpy()
        self.Z = (self.X - self.X.mean(0)) / self.X.std(0)
        self.traits = mouse_traits()
        self.random = np.random.default_rng(1)

    def part(self, values, share):
        return (values - values.mean()) / values.std() * share**0.5

    def noise(self, share):
        return self.part(self.random.normal(size=len(self.X)), share)

    def shared(self, name, share):
        codes = pd.factorize(self.traits[name], use_na_sentinel=False)[0]
        return self.part(self.random.normal(size=codes.max() + 1)[codes], share)

    def markers(self, count):
        return self.random.choice(self.X.shape[1], count, replace=False)

    def additive(self, markers, share):
        return self.part(self.Z[:, markers] @ self.random.normal(size=len(markers)), share)

    def scan(self, y, *, hidden=(), **options):
        """``hidden`` markers are untyped."""
        typed = ~np.isin(np.arange(self.X.shape[1]), hidden)
        places = self.places[typed]
        where = {"chromosomes": places["chromosome"], "positions": places["position"], "names": places.index}
        return MixedScan(progress=False).fit(self.X[:, typed], y, **where, **options)


def false_loci():
    """Traits with no causal marker: families explain 25%, and cages 20%"""
    mice = Mice()
    families = {"families": mice.traits["FID"]}
    kinds = {
        "with the .fam file's families": (lambda y: y, families),
        "with no labels": (lambda y: y, {}),
        "with the cages named too": (lambda y: y, {"shared": mice.traits["cage"], **families}),
        "log-normal": (np.exp, families),
        "5% cases": (lambda y: y > np.quantile(y, 0.95), families),
    }
    for i, (kind, (scale, options)) in enumerate(kinds.items()):
        count = REPLICATES if i < 2 else REPLICATES // 4
        traits = (mice.shared("FID", 0.25) + mice.shared("cage", 0.2) + mice.noise(0.55) for _ in range(count))
        scans = (mice.scan(scale(y), **options) for y in traits)
        markers, loci = np.sum([(bool(scan.significant.any()), len(scan.loci()) > 0) for scan in scans], 0)
        print(f"{kind}: of {count}, {markers} have a significant marker, and {loci} a locus", flush=True)


def false_pairs():
    """Additive traits: three markers explain 30%, and 200 others 20%. Each kind has a quarter of the traits"""
    mice = Mice()
    for kind in ("plain", "log-normal", "noise that grows with a marker", "the three untyped"):
        count = 0
        for _ in range(REPLICATES // 4):
            large = mice.markers(3)
            noise = mice.noise(0.5) * (mice.X[:, large[0]] / 2 + 0.5 if "noise" in kind else 1)
            y = mice.additive(large, 0.3) + mice.additive(mice.markers(200), 0.2) + noise
            scan = mice.scan(np.exp(y) if kind == "log-normal" else y, hidden=large if "untyped" in kind else ())
            count += len(scan.pairs()) > 0
        print(f"{kind}: {count} of {REPLICATES // 4} have a pair", flush=True)


def loci():
    """Four markers explain 3% each, beside 25% from all markers and 10% from cages"""
    mice = Mice()
    sets = []
    for _ in range(REPLICATES // 2):
        causal = mice.markers(4)
        y = sum(mice.additive([j], 0.03) for j in causal) + mice.additive(mice.markers(len(mice.places)), 0.25)
        found = mice.scan(y + mice.shared("cage", 0.1) + mice.noise(0.53), families=mice.traits["FID"]).loci()
        sets += [(len(own), mice.places.index[causal].isin(own).any()) for own in found["markers"]]
    sizes, covers = np.array(sets).T
    print(f"{len(sets)} loci for {2 * REPLICATES} causal markers; {covers.sum()} of the sets hold one")
    print(f"median size {np.median(sizes):g}")


def pairs():
    """A product of two markers explains 4%, beside 30% from 200 additive ones"""
    mice = Mice()
    found = false = 0
    for _ in range(REPLICATES // 4):
        pair = mice.markers(2)
        y = mice.part(mice.Z[:, pair].prod(1), 0.04) + mice.additive(mice.markers(200), 0.3) + mice.noise(0.66)
        named = mice.scan(y).pairs()[["first_chromosome", "second_chromosome"]].to_numpy()
        right = [set(ends) == set(mice.places["chromosome"].iloc[pair]) for ends in named]
        found += any(right)
        false += len(right) - any(right)
    print(f"{found} of {REPLICATES // 4} found on the right chromosomes, with {false} other pairs")
