"""Self-contained HTML pages, built from results."""
