"""The default method: a Bayesian projection on the features and the terms that f needs."""
