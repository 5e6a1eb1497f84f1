"""Two real processes, over gloo on the loopback interface. The checks themselves are in workers.py."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


@pytest.mark.parametrize(
    ("launcher", "name", "finishers"),
    [(TORCHRUN, "explain", ["done0", "done1"]), ([], "ddp", ["done0", "done1"]), ([], "ddp_spawn", ["done0"])],
    ids=["torchrun", "ddp", "ddp_spawn"],
)
def test_two_processes_agree_with_one(launcher, name, finishers, tmp_path):
    done = subprocess.run(
        [sys.executable, *launcher, "-m", "tests.workers", name, tmp_path],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    assert sorted(path.name for path in tmp_path.glob("done*")) == finishers
    assert not list(tmp_path.glob("rate_torch_*"))
