"""Fixtures and settings of the whole test suite."""

import importlib.util
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from gazenet.benchmark.simulated_gpu import simulate_gpu

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the suite runs one process per core

REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GAZENET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("the research data sets are absent")
    return REAL_DATA


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.cuda)])
def gpu(request):
    """Return a context manager that yields a CUDA device. The simulated one also rejects mixed devices and NumPy."""
    if request.param == "simulated" and (torch.cuda.is_available() or not importlib.util.find_spec("triton")):
        pytest.skip("a GPU is simulated only with Triton, and without a real one")
    return simulate_gpu if request.param == "simulated" else partial(nullcontext, torch.device("cuda"))
