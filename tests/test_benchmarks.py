"""The benchmarks' own parts are right. Nothing here is timed."""

import pytest
import torch

from benchmarks.peers.methods import PEERS
from benchmarks.peers.problem import regression


@pytest.mark.parametrize("owner", [None, torch.tensor([0, 1, 1, 2, 3])], ids=["columns", "groups"])
@pytest.mark.parametrize("name", PEERS)
def test_a_peer_orders_the_features_of_a_linear_function(name, owner):
    X, slopes = torch.randn(200, 5), torch.tensor([0.0, 3, -2, 1, 0.3])
    problem = regression(X, X @ slopes, [1], explained=1.0, owner=owner)
    scores = torch.as_tensor(PEERS[name](lambda x: (x @ slopes / slopes.norm())[:, None], problem))
    assert scores.argsort(descending=True).tolist() == ([1, 2, 3, 4, 0] if owner is None else [1, 2, 3, 0])
