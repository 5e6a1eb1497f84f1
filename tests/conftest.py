import os
from pathlib import Path

import pyro
import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    with pyro.get_param_store().scope():
        yield


@pytest.fixture(scope="session")
def real_data():
    if "RATE_TORCH_DATA" not in os.environ:
        pytest.skip("RATE_TORCH_DATA does not name a folder of real data; see docs/data.md")
    return Path(os.environ["RATE_TORCH_DATA"])
