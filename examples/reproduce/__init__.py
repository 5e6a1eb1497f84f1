"""The studies of the RATE and nDAG supplements. docs/reproduction.md has the results."""
