"""Interest points, human maps and the fixation detector, on synthetic maps and clips."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gazenet
from gazenet.classify.chi2_map import apply_chi2_map
from gazenet.config.base import VideoConfig
from gazenet.config.experiment import ExperimentConfig
from gazenet.config.recognition import CuboidConfig
from gazenet.data.dataset import read_dataset
from gazenet.data.demo import write_demo
from gazenet.data.fixations import Fixations
from gazenet.data.gaze_table import attach_gaze
from gazenet.data.item import Item
from gazenet.features.stream import iter_chunks
from gazenet.recognition.cuboids import is_fixated, select_interest_points
from gazenet.recognition.extractors import create_extractor
from gazenet.report.overlay import draw_heatmap
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.model_io import load_saliency
from gazenet.saliency.source import Human

from helpers.clips import make_sliding_frames, write_clip

CPU = torch.device("cpu")


def make_generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def item_with_gaze(tmp_path):
    """A wide synthetic clip whose only subject fixates (0.8, 0.25) for the first 0.4 s."""
    gaze = Fixations(
        np.array(["s"]), np.array([""]), np.array([0.0]), np.array([0.4]), np.array([[0.8, 0.25]])
    )
    return Item(write_clip(tmp_path / "a.avi", make_sliding_frames(40, 64, 160)), "a", gaze=gaze)


def test_sample_points_follows_map():
    points = gazenet.sample_points(
        torch.tensor([[[0, 1.0, 0], [0, 0, 3]]]), 8000, size=(20, 30), generator=make_generator()
    )
    counts = np.histogram2d(points[:, 1], points[:, 0], [[0, 10, 20], [0, 10, 20, 30]])[0]
    np.testing.assert_allclose(counts / 8000, [[0, 0.25, 0], [0, 0, 0.75]], rtol=0.06)
    assert [points[:, 3:].min(), points[:, 3:].max()] == pytest.approx([2, 8], abs=0.01)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=9))
def test_sample_points_returns_requested_counts_for_zero_maps(counts):
    x, y, t, *_ = gazenet.sample_points(
        torch.zeros(len(counts), 3, 5), torch.tensor(counts), generator=make_generator()
    ).T
    assert torch.bincount(t.long(), minlength=len(counts)).tolist() == counts
    assert ((x >= 0) & (x < 5) & (y >= 0) & (y < 3)).all()


def test_sample_points_exceeds_multinomial_category_limit():
    maps = torch.zeros(56, 480, 640)
    maps[:, 479, 639] = 1
    assert gazenet.sample_points(maps, 2)[:, :2].long().unique(dim=0).tolist() == [[639, 479]]


@pytest.mark.parametrize(("flipped", "x"), [(False, 0.8), (True, 0.2)])
def test_human_map_keeps_position_through_resizing_flipping_and_overlay(item_with_gaze, flipped, x):
    chunk = next(
        iter_chunks(item_with_gaze.flip_horizontally() if flipped else item_with_gaze, VideoConfig(), CPU)
    )
    maps = Human(alpha=0.25).compute_maps(chunk)
    brightness = draw_heatmap(np.zeros((64, 160, 3), np.uint8), maps[0]).sum(2)
    assert np.argwhere(brightness > 0.8 * brightness.max()).mean(0) + 0.5 == pytest.approx(
        [16, 160 * x], abs=1
    )
    assert float(maps[0].min()) == pytest.approx(0.25 / maps[0].numel())
    # The fixation's interval is half-open, so it excludes frame 10 at 0.4 s.
    torch.testing.assert_close(maps[10], torch.full_like(maps[10], 1 / maps[10].numel()))


@pytest.mark.parametrize(
    ("operator", "frames", "tau"), [("fixated_frames", list(range(10)), 1 / 3), ("fixations", [5], 10 / 3)]
)
def test_select_interest_points_places_cuboids_at_fixations(item_with_gaze, operator, frames, tau):
    chunks = iter_chunks(item_with_gaze, VideoConfig(), CPU, length=4)
    points = torch.cat(
        [
            select_interest_points(chunk, CuboidConfig(operator), None, None, 1.5, make_generator())
            for chunk in chunks
        ]
    )
    np.testing.assert_allclose(points, [[256, 32, t, 2.5, tau] for t in frames], rtol=1e-6)


def test_is_fixated_is_true_only_inside_fovea(item_with_gaze):
    points = torch.tensor([[256.0, 44, 3], [256, 45, 3], [256, 32, 10]])
    assert is_fixated(item_with_gaze, points, VideoConfig(), 1.5).tolist() == [True, False, False]


def test_select_interest_points_is_independent_of_chunk_length_and_matches_harris_counts(item_with_gaze):
    detector = gazenet.load("detector")
    corners = torch.tensor([[0, 0, t, 2, 2.0] for t in (3, 3, 17, 39)])

    def sample_clip(length, config, corners=None):
        generator = make_generator()
        chunks = iter_chunks(item_with_gaze, VideoConfig(), CPU, detector.context_frames, length=length)
        return torch.cat(
            [
                select_interest_points(chunk, config, detector.compute_maps(chunk), corners, 1.5, generator)
                for chunk in chunks
            ]
        )

    assert (sample_clip(7, CuboidConfig()) == sample_clip(64, CuboidConfig())).all(1).float().mean() > 0.99
    assert sample_clip(7, CuboidConfig(per_frame="harris"), corners)[:, 2].tolist() == [3, 3, 17, 39]


def test_detector_score_tables_equal_linear_model():
    detector = gazenet.load("detector")
    volume = gazenet.volume_of(torch.from_numpy(make_sliding_frames(8, 240, 320)))
    margins = detector.compute_margins(volume, torch.tensor([4]))[0]
    center = torch.tensor([[5.5 * 320 / margins.shape[1], 7.5 * 240 / margins.shape[0], 4]])
    features = apply_chi2_map(detector.describe_windows(volume, center)[0])
    assert float(margins[7, 5]) == pytest.approx(
        float((features * detector.weight).sum() + detector.bias), abs=0.03
    )


@pytest.mark.parametrize("shape", [(1, 30, 50), (2, 3, 121, 67), (6, 16, 300)])
def test_detector_returns_uniform_maps_for_black_frames(shape):
    maps = gazenet.load("detector")(torch.zeros(shape, dtype=torch.uint8))
    uniform = torch.full((shape[0], *shape[-2:]), 1 / (shape[-2] * shape[-1]))
    torch.testing.assert_close(maps, uniform, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    "overrides",
    [{}, {"cuboids.operator": "harris"}, {"cuboids.operator": "fixations"}, {"features": ["trajectories"]}],
)
def test_extractor_output_is_independent_of_chunk_length(tmp_path, monkeypatch, overrides):
    """On a GPU, the chunk length depends on the free memory."""
    item = attach_gaze(read_dataset(write_demo(tmp_path, train_count=1, test_count=0))).items[0]
    config = ExperimentConfig().create_row_config(overrides)
    context = ExecutionContext(torch.device("cpu"))

    def extract_descriptors(length):
        monkeypatch.setattr("gazenet.features.stream._choose_chunk_length", lambda *_: length)
        batches = create_extractor(config.features[0], config, load_saliency("detector"), context)(item)
        return torch.cat([torch.cat(list(batch.values())[-1], 1) for batch in batches])

    expected = extract_descriptors(48)
    assert len(expected) > 10
    torch.testing.assert_close(extract_descriptors(16), expected, atol=2e-3, rtol=0)
