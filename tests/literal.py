"""The supplement's formulas as printed, one marker at a time, in NumPy."""

import numpy as np


def pinv(matrix):
    return np.linalg.pinv(matrix, rcond=1e-11, hermitian=True)


def effect_posterior(draws, X, rank=None):
    """Return the mean, covariance and precision of X†f."""
    U, d, Vt = np.linalg.svd(np.asarray(X), full_matrices=False)
    r = min(rank or len(d), int((d > 1e-10 * d[0]).sum()))
    beta = np.asarray(draws) @ U[:, :r] / d[:r] @ Vt[:r]
    covariance = np.cov(beta.T)
    return beta.mean(0), covariance, pinv(covariance)


def alpha(precision, members):
    others = np.setdiff1d(np.arange(len(precision)), members)
    cross = precision[np.ix_(others, members)]
    return cross.T @ pinv(precision[np.ix_(others, others)]) @ cross


def kld(draws, X, sets, *, nullified=(), exact=False, rank=None):
    mean, covariance, precision = effect_posterior(draws, X, rank)
    values = []
    for members in sets:
        members = sorted({*members, *nullified})
        value = mean[members] @ alpha(precision, members) @ mean[members]
        if exact:
            others = np.setdiff1d(np.arange(len(mean)), members)
            product = covariance[np.ix_(others, others)] @ precision[np.ix_(others, others)]
            value += np.trace(product) - np.linalg.slogdet(product)[1] - len(others)
        values.append(value / 2)
    return np.array(values)
