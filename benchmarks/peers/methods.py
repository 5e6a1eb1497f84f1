"""What a user might pick instead of RATE. Each maps a function of rows and a problem to one score per feature.

They run at their own defaults, on the rows that RATE gets. SHAP, which is slow, explains 200 of them.
"""

import numpy as np
import shap
import torch
from captum.attr import FeaturePermutation, IntegratedGradients
from sklearn.base import BaseEstimator
from sklearn.inspection import permutation_importance
from torch import nn


def outputs(f, problem):
    return range(f(problem.X[:2]).shape[1])


def by_feature(attributions, problem):
    """Add up each row's attributions within a feature's columns, and average their sizes over the rows."""
    flat = attributions.detach().flatten(1).float()
    return flat.new_zeros(len(flat), len(problem.causal)).index_add_(1, problem.owner, flat).abs().mean(0)


def integrated_gradients(f, problem):
    """From the mean row, which beats the default of zeros here."""
    method, X = IntegratedGradients(f), problem.X
    parts = (method.attribute(X, X.mean(0, keepdim=True), c, internal_batch_size=len(X)) for c in outputs(f, problem))
    return sum(by_feature(part, problem) for part in parts)


@torch.no_grad()
def feature_permutation(f, problem):
    X = problem.X
    changes = FeaturePermutation(f).attribute(X, feature_mask=problem.owner.view_as(X[:1]))
    sizes = changes.flatten(1).abs().mean(0)
    return sizes.new_zeros(len(problem.causal)).index_copy_(0, problem.owner, sizes)


class _Module(nn.Module):
    def __init__(self, f):
        super().__init__()
        self.forward = f


def gradient_shap(f, problem):
    values = shap.GradientExplainer(_Module(f), problem.X, batch_size=200).shap_values(problem.X[:200], rseed=0)
    return sum(by_feature(part, problem) for part in torch.tensor(values).unbind(-1))


class _Fitted(BaseEstimator):
    def fit(self, X, y):
        return self


@torch.no_grad()
def permutation_of_loss(f, problem):
    """Where a feature has several columns, scikit-learn shuffles row numbers, so that those move together."""
    flat, n_features = problem.X.flatten(1), len(problem.causal)
    grouped = n_features < flat.shape[1]

    def score(_, table, y):
        table = torch.from_numpy(table)
        rows = flat.gather(0, table[:, problem.owner]) if grouped else table
        return -problem.loss(f(rows.view_as(problem.X)), problem.y).item()

    table = np.arange(len(flat))[:, None].repeat(n_features, 1) if grouped else flat.numpy()
    return permutation_importance(_Fitted(), table, problem.y.numpy(), scoring=score, random_state=0).importances_mean


PEERS = {
    "Captum IG": integrated_gradients,
    "Captum permutation": feature_permutation,
    "SHAP": gradient_shap,
    "sklearn permutation": permutation_of_loss,
}
