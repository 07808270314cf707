"""Training a fusion on synthetic clips."""

import numpy as np
import pytest

from helpers.cli import assert_cli_error, run_cli
from helpers.clips import write_clip
from helpers.gaze_datasets import SCORE_CENTER_BIAS, make_square_clip, write_gaze_dataset


def test_fit_fusion_without_validation_split_stores_usable_model(tmp_path):
    data_directory = write_gaze_dataset(tmp_path / "data")
    (data_directory / "index.csv").unlink()
    run_directory = tmp_path / "run"
    options = (
        "--task",
        "saliency",
        "--saliency",
        "fusion",
        "--fusion.maps",
        "[flow, center]",
        "--video.size",
        96,
    )
    run_cli("train", *options, "--data", data_directory, "--out", run_directory)
    frames, centers = make_square_clip(99)
    run_cli("predict", write_clip(tmp_path / "new.avi", frames), "--model", run_directory, "--out", tmp_path)
    y, x = np.unravel_index(np.load(tmp_path / "new.npy")[12].argmax(), (18, 24))
    assert (4 * x + 2, 4 * y + 2) == pytest.approx(tuple(centers[12]), abs=8)
    options = "--saliency", run_directory, "--data", data_directory, "--out", tmp_path / "overlap"
    assert_cli_error("trained on all", *SCORE_CENTER_BIAS, *options)
