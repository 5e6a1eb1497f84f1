"""Linear algebra in float64 and in blocks: designs, decompositions, and their tolerances."""
