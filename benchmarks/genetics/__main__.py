"""The mixed model, its loci and its pairs. Run as ``python -m benchmarks.genetics [study ...]``."""

from benchmarks.common import main
from benchmarks.genetics.errors import false_loci, false_pairs, loci, pairs
from benchmarks.genetics.peers import gemma, plink, susie

main(gemma, plink, susie, false_loci, false_pairs, loci, pairs)
