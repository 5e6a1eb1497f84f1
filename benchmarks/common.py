"""Timing, memory, training and data for the benchmarks."""

import ctypes
import gc
import logging
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path

import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, TensorDataset

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module="lightning")


def seconds(function):
    start = time.perf_counter()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def timed(function):
    """Return the function's value, and the seconds that it took."""
    values = []
    time = seconds(lambda: values.append(function()))
    return values[0], time


def race(repeats=3, **functions):
    """Run the functions in turn, several times, and return each one's best time."""
    rounds = [[seconds(function) for function in functions.values()] for _ in range(repeats)]
    return dict(zip(functions, map(min, zip(*rounds, strict=True)), strict=True))


def cost(function):
    """Return the call's seconds, and its peak resident memory less that before it, in GB. It needs Linux with glibc."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or memory that earlier work freed would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_memory()
    time = seconds(function)
    return time, peak_memory() - before


def run_quietly(*command, folder):
    subprocess.run(
        list(map(str, command)), cwd=folder, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def peak_memory():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e9


def quiet_trainer(*, logger=False, **options):
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(accelerator="cpu", logger=logger, **quiet, **options)


def train(module, X, y, *callbacks, epochs=100, batch_size=128, logger=False):
    trainer = quiet_trainer(max_epochs=epochs, callbacks=list(callbacks), logger=logger)
    trainer.fit(module, DataLoader(TensorDataset(X, y), batch_size=batch_size, shuffle=True))
    return module


def train_plain(network, X, y, loss, *, epochs):
    optimizer = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(50):
            optimizer.zero_grad()
            loss(network(X[batch]), y[batch]).backward()
            optimizer.step()
    return network.eval()


def main(*studies):
    """Run the studies that the command line names, or all of them."""
    by_name = {study.__name__: study for study in studies}
    for name in sys.argv[1:] or by_name:
        if name not in by_name:
            sys.exit(f"Choose from: {', '.join(by_name)}")
        print(f"\n## {name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()
