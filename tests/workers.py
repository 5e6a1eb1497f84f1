"""Programs that the tests run on two processes: ``python -m tests.workers NAME FOLDER``."""

import atexit
import gc
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed
from torch.utils import data

import rate_torch as rt
from rate_torch.callbacks import RATECallback
from rate_torch.engine import processes
from rate_torch.models import BayesianMLP, GPRegression
from rate_torch.posteriors import MCDropout
from tests.networks import mlp
from tests.problems import normal
from tests.training import loader, trainer

X = normal(101, 4)
Y = X[:, 0] + X[:, 1] ** 2


class Stream(data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


@atexit.register
def close_the_process_group():
    """Lightning leaves gloo's threads running, and one that frees a tensor while Python stops aborts the process."""
    if distributed.is_initialized():
        gc.collect()  # the threads end only with the last reference to the group
        distributed.destroy_process_group()


def assert_same(shared, alone):
    assert shared.n_rows == alone.n_rows
    torch.testing.assert_close(shared.kld, alone.kld, rtol=1e-6, atol=1e-9)


def explain(folder):
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    torch.manual_seed(0)
    network, seen = mlp().double(), []
    model = MCDropout(network)
    torch.manual_seed(rank)
    dataset = data.TensorDataset(X)
    sources = [
        X,
        X[rank::2],
        X.tensor_split([100])[rank],
        data.DataLoader(dataset, 8, shuffle=True),
        data.DataLoader(dataset, 8, sampler=data.DistributedSampler(dataset)),
        data.DataLoader(Stream(X[torch.randperm(101)]), 8),
        data.DataLoader(Stream(X[rank::2]), 8),
    ]
    for source in sources:
        assert_same(rt.explain(model, source), rt.explain(model, X, distributed=False))
    gp = GPRegression(n_iterations=100).fit(X, Y)
    assert_same(rt.explain(gp, X[rank::2]), rt.explain(gp, X, distributed=False))

    many = normal(24_001, 4)
    alone = rt.explain(model, many, n_draws=8, distributed=False)
    network.register_forward_pre_hook(lambda _, args: seen.append(len(args[0])))
    assert_same(rt.explain(model, many, n_draws=8), alone)
    assert sum(seen) < 12_001 + 5_000 + 2_200  # its half of the rows, of the sample and of the altered rows
    assert_same(rt.explain(model, many.tensor_split([500])[rank], n_draws=8), alone)

    broken = X.clone()
    broken[-1, 0] = torch.nan
    with pytest.raises((ValueError, RuntimeError), match="must be finite"):
        rt.explain(model, data.DataLoader(data.TensorDataset(broken), 8))
    if rank == 0:
        processes._PATIENCE /= 240
        with pytest.raises(RuntimeError, match="distributed=False"):
            rt.explain(model, X)
    distributed.barrier()
    (folder / f"done{rank}").touch()


def train(strategy, folder):
    torch.manual_seed(0)
    model, callback = BayesianMLP(4).double(), RATECallback(2, keep_draws=True, dirpath=folder)
    run = trainer(
        callback, strategy=strategy, devices=2, precision="64-true", default_root_dir=folder, enable_checkpointing=True
    )
    run.fit(model, loader(X, Y))
    assert (callback.epochs, callback.draws.shape, int(model.n_train)) == ([2, 4], (256, 101), 101)
    assert_same(callback.result, rt.explain(model, X, distributed=False))
    assert callback.result.n_rows == 101
    (folder / f"done{run.global_rank}").touch()


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    explain(folder) if name == "explain" else train(name, folder)
