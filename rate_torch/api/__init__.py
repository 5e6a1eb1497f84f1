"""The public functions, with explicit keywords. They load Pyro only when a model is passed."""
