"""The mixed model, its loci and its pairs. Run as ``python -m benchmarks.genetics [study ...]``."""

from benchmarks.common import main
from benchmarks.genetics.errors import false_loci, false_pairs, loci, pairs
from benchmarks.genetics.peers import gemma, pairs_on_a_gpu, plink, susie

main(gemma, plink, pairs_on_a_gpu, susie, false_loci, false_pairs, loci, pairs)
