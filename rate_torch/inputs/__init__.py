"""What users pass as X, as rows and features."""
