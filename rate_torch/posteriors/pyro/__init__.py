"""Pyro's models, guides and Gaussian processes."""
