"""Genotype files, and the markers and samples that an analysis takes from them."""
