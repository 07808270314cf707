"""Sampling of training frames from synthetic clips, whose fixations cover frames 0 to 19."""

import numpy as np
import pytest

from gazenet.config.saliency import GroundTruthConfig, SaliencyJobConfig
from gazenet.data.dataset import read_dataset
from gazenet.data.gaze_table import attach_gaze
from gazenet.errors import InputError
from gazenet.training.gaze_frames import sample_gaze_frames

from helpers.gaze_datasets import write_gaze_dataset


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    return attach_gaze(read_dataset(write_gaze_dataset(tmp_path_factory.mktemp("gaze")))).items


@pytest.mark.parametrize("frame_count", [3, 30, 1000])
def test_sample_gaze_frames_balances_fixated_frames_after_skip(items, frame_count):
    clip_frames = sample_gaze_frames(items, frame_count, SaliencyJobConfig()).values()
    counts = [len(frames) for frames in clip_frames]
    assert sum(counts) == min(frame_count, 70)
    assert len(counts) == min(frame_count, len(items))
    assert np.ptp(counts) <= 1
    assert all(frames == sorted(set(frames) & set(range(10, 20))) for frames in clip_frames)


@pytest.mark.parametrize(("stride", "expected"), [(6, [12, 18]), (25, list(range(10, 20)))])
def test_sample_gaze_frames_prefers_multiples_of_stride(items, stride, expected):
    assert sample_gaze_frames(items, 1000, SaliencyJobConfig(), stride) == dict.fromkeys(items, expected)


def test_sample_gaze_frames_rejects_skip_past_last_fixation(items):
    with pytest.raises(InputError, match=r"truth\.skip_seconds=0\.9"):
        sample_gaze_frames(items, 10, SaliencyJobConfig(truth=GroundTruthConfig(skip_seconds=0.9)))
