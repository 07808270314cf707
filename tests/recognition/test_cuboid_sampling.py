"""The settings of sampled cuboids, and the selection of Harris corners, on synthetic clips."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gazenet.config.base import VideoConfig
from gazenet.config.recognition import CuboidConfig
from gazenet.data.item import Item
from gazenet.features import harris
from gazenet.features.stream import iter_chunks
from gazenet.recognition.cuboid_extractor import get_harris_corners
from gazenet.recognition.cuboids import (
    describe_cuboids,
    detect_harris_points,
    select_harris_points,
    select_interest_points,
)
from gazenet.runtime.context import ExecutionContext
from gazenet.saliency.source import SaliencySource, get_map_size

from helpers.clips import make_sliding_frames, write_clip

CPU = torch.device("cpu")
VIDEO = VideoConfig(size=96)


class LeftBias(SaliencySource):
    """The left half of the frame is twice as salient as the right half."""

    def compute_scores(self, chunk):
        scores = torch.ones(len(chunk), *get_map_size(chunk))
        scores[..., : scores.shape[2] // 2] = 2
        return scores


@pytest.fixture(scope="module")
def item(tmp_path_factory):
    """A square that moves right and then back."""
    frames = np.full((24, 64, 96), 60, np.uint8)
    for index, frame in enumerate(frames):
        left = 41 - 2 * abs(index - 12)
        frame[20:33, left : left + 12] = 200
    path = write_clip(tmp_path_factory.mktemp("clips") / "square.avi", frames)
    return Item(path, path.name)


def sample_cuboids(item, **values):
    (chunk,) = iter_chunks(item, VIDEO, CPU)
    config = CuboidConfig(per_frame=400, **values)
    return select_interest_points(
        chunk, config, LeftBias().compute_maps(chunk), None, 1.5, torch.Generator().manual_seed(0)
    )


@pytest.mark.parametrize("sharpness", [0.5, 1, 3, 16])
def test_select_interest_points_raises_the_map_to_the_sharpness(item, sharpness):
    left_fraction = (sample_cuboids(item, sharpness=sharpness)[:, 0] < 48).float().mean()
    assert left_fraction == pytest.approx(2**sharpness / (2**sharpness + 1), abs=0.015)


def test_describe_cuboids_scales_only_the_spatial_extent(item):
    (chunk,) = iter_chunks(item, VIDEO, CPU)
    points = sample_cuboids(item)[::100]
    expected = dict(describe_cuboids(chunk, points * torch.tensor([1, 1, 1, 2, 1]), CuboidConfig()))
    actual = dict(describe_cuboids(chunk, points, CuboidConfig(pixels_per_sigma=20)))
    torch.testing.assert_close(actual, expected)


def test_get_harris_corners_of_a_flipped_clip_match_their_detection(item):
    flipped = item.flip_horizontally()
    expected = detect_harris_points(iter_chunks(flipped, VIDEO, CPU, harris.CONTEXT_FRAMES))[:, :5]
    actual = get_harris_corners(flipped, VIDEO, CuboidConfig(), ExecutionContext(CPU))
    assert len(expected) > 0
    assert sorted(actual.tolist()) == sorted(expected.tolist())


def get_corner_set(item, **values):
    corners = get_harris_corners(item, VIDEO, CuboidConfig(**values), ExecutionContext(CPU))
    return set(map(tuple, corners.tolist()))


def test_get_harris_corners_adds_corners_at_a_lower_threshold(item):
    assert get_corner_set(item, harris_threshold=1e-8) < get_corner_set(item, harris_threshold=1e-20)


def test_get_harris_corners_reaches_the_minimum_rate_in_a_low_contrast_clip(tmp_path):
    frames = make_sliding_frames(12, 64, 96) // 6 + 100
    path = write_clip(tmp_path / "faint.avi", np.concatenate([frames, frames[::-1]]))
    faint_item = Item(path, path.name)
    assert not get_corner_set(faint_item)
    assert len(get_corner_set(faint_item, harris_min_rate=0.25)) == 6


def test_get_harris_corners_ignores_a_minimum_rate_that_the_threshold_reaches(item):
    expected = get_corner_set(item)
    assert get_corner_set(item, harris_min_rate=(len(expected) - 1) / 24) == expected


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), max_size=12), st.integers(0, 9), st.integers(0, 14))
def test_select_harris_points_keeps_the_strongest_in_temporal_order(responses, threshold, min_count):
    corners = torch.zeros(len(responses), 6)
    corners[:, 2] = torch.arange(len(responses))
    corners[:, 5] = torch.tensor(responses)
    indices = select_harris_points(corners, threshold, min_count)[:, 2].long().tolist()
    expected_count = max(min_count, sum(response > threshold for response in responses))
    assert indices == sorted(indices)
    assert (
        sorted((responses[index] for index in indices), reverse=True)
        == sorted(responses, reverse=True)[:expected_count]
    )
