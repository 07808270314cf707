"""Input checks and peer comparisons of `gazenet benchmark`."""

from unittest import mock

import pytest
import torch

from gazenet.benchmark import classification
from gazenet.commands.benchmark import STEPS

from helpers.cli import assert_cli_error


@pytest.mark.parametrize(
    ("file_names", "message"),
    [([], "found none in"), (["flow10.flo", "frame10.png"], "frame11.png is missing")],
)
def test_benchmark_checks_middlebury_before_any_step(tmp_path, monkeypatch, file_names, message):
    (tmp_path / "sequence").mkdir()
    for name in file_names:
        (tmp_path / "sequence" / name).touch()
    monkeypatch.setitem(STEPS, "sift", lambda _context: pytest.fail("a step ran"))
    assert_cli_error(
        message, "benchmark", "--steps=[sift,flow]", f"--middlebury={tmp_path}", f"--out={tmp_path}/out"
    )
    assert not (tmp_path / "out").exists()


def test_time_kernels_compares_only_the_same_function_on_the_same_input(monkeypatch):
    def measure_checksum(function, warm_up=True):
        """Return a value that depends on the result in place of a duration. scikit-learn's χ² is negated."""
        return abs(float(function().sum()))

    monkeypatch.setattr(classification, "_SAMPLE_COUNT", 5)
    context = mock.Mock(device=torch.device("cpu"), measure_best_ms=measure_checksum)
    speedups = [row.get("speedup") for row in classification.time_kernels(context)]
    assert speedups == [pytest.approx(1, rel=1e-4)] * 2 + [None] * 2
