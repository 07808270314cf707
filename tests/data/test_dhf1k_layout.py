"""Splits and gaze of a synthetic data set in the DHF1K layout."""

import shutil

import numpy as np
import pytest

from gazenet.data.dataset import read_dataset
from gazenet.data.gaze_table import attach_gaze
from gazenet.errors import InputError
from gazenet.gaze.maps import get_fixation_points

from helpers.gaze_datasets import make_square_clip, write_dhf1k_dataset


def test_attach_gaze_reads_splits_and_pooled_fixations(tmp_path):
    items = attach_gaze(read_dataset(write_dhf1k_dataset(tmp_path / "data"))).items
    assert [(item.name, item.split) for item in items] == [
        ("training/walk-001", "train"),
        ("testing/run.003", "test"),
        ("testing/walk-002", "test"),
    ]
    expected = (make_square_clip(0, 14)[1] + 0.5) / (96, 72)
    expected[10] = np.nan
    np.testing.assert_allclose(
        get_fixation_points(items[0].gaze, np.arange(14) / 25)[:, 0], expected, atol=1e-6
    )


def test_attach_gaze_rejects_blurred_or_missing_fixation_image(tmp_path):
    data_directory = write_dhf1k_dataset(tmp_path / "data")
    clip_directory = data_directory / "training/walk-001"
    shutil.copy(clip_directory / "maps/1.png", clip_directory / "fixation")
    with pytest.raises(InputError, match=r"1\.png.*one pixel per fixation"):
        attach_gaze(read_dataset(data_directory))
    (clip_directory / "fixation/1.png").unlink()
    with pytest.raises(InputError, match="13 images for 14 frames"):
        attach_gaze(read_dataset(data_directory))
