"""Tests of markers in related samples: the mixed model, its loci and its interacting pairs."""
