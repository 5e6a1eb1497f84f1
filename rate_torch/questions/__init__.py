"""One computation and one result type for each question about a model."""
