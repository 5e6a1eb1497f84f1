"""GP regression and Bayesian kernel ridge regression."""
