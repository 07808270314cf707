"""Numba's disk cache, tested on a minimal copy of the package in subprocesses."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gazenet

KERNEL_SOURCE = """
import numba
from gazenet.ops.constants import FACTOR
from gazenet.ops.cpu.kernel_cache import enable_kernel_cache

def multiply(x):
    return FACTOR * x

kernel = numba.njit(multiply)
enable_kernel_cache(kernel, multiply)
print(kernel(1), len(kernel.stats.cache_hits))
"""


@pytest.fixture
def ops_directory(tmp_path):
    (tmp_path / "gazenet/ops/cpu").mkdir(parents=True)
    for name in ("__init__.py", "cleanup.py", "files.py", "ops/cpu/kernel_cache.py"):
        shutil.copy(Path(gazenet.__file__).parent / name, tmp_path / "gazenet" / name)
    (tmp_path / "gazenet/ops/cpu/example.py").write_text(KERNEL_SOURCE)
    (tmp_path / "gazenet/ops/constants.py").write_text("FACTOR = 2")
    return tmp_path / "gazenet/ops"


def run_kernel(ops_directory, **variables):
    """Return the kernel's result and its number of cache hits."""
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    command = [sys.executable, "-B", "-m", "gazenet.ops.cpu.example"]
    output = subprocess.check_output(command, cwd=ops_directory.parents[1], env=environment)
    return tuple(map(int, output.split()))


def test_kernel_cache_recompiles_after_a_change_in_another_file_or_damage(ops_directory):
    assert [run_kernel(ops_directory), run_kernel(ops_directory)] == [(2, 0), (2, 1)]
    (ops_directory / "constants.py").write_text("FACTOR = 3")
    assert run_kernel(ops_directory) == (3, 0)
    (entry,) = ops_directory.rglob("*.nbc")
    with entry.open("r+b") as file:
        file.seek(entry.stat().st_size // 2)
        file.write(b"damage")
    assert run_kernel(ops_directory) == (3, 0)


def test_kernel_runs_without_a_writable_directory(ops_directory):
    blocking_file = ops_directory / "cpu/__pycache__"  # a file blocks root too, unlike permissions
    blocking_file.touch()
    assert run_kernel(ops_directory, HOME=str(blocking_file), XDG_CACHE_HOME=str(blocking_file)) == (2, 0)
