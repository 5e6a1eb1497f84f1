"""Data: simulators and quality control."""
