import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import correlate1d

from gazenet import MBH, HoG, dense_sift, dense_trajectories, optical_flow, volume_of
from gazenet.config.base import VideoConfig
from gazenet.config.recognition import TrajectoryConfig
from gazenet.data.item import Item
from gazenet.features import stream as stream_module
from gazenet.features.camera import estimate_camera_flow
from gazenet.features.edges import count_edge_points
from gazenet.features.flow import resize_flow
from gazenet.features.harris import detect_harris_corners
from gazenet.features.stream import iter_chunks
from gazenet.features.trajectories import SHAPE_CHANNEL, iter_trajectory_features
from gazenet.ops.differences import compute_central_differences
from gazenet.ops.integral import compute_box_histograms
from gazenet.ops.separable import compute_gaussian_taps

from helpers.clips import make_sliding_frames, make_texture, write_clip

CPU = torch.device("cpu")


def make_moving_block(frame_count, height=96, width=128, step=2, pan=0):
    """Return synthetic frames of a textured square that moves right from (20, 30) over a panning background."""
    frames = make_sliding_frames(frame_count, height, width, (pan, 0)).copy()
    for t, frame in enumerate(frames):
        frame[30:66, 20 + step * t : 56 + step * t] = make_texture(36, 36, seed=1)
    return frames


@given(st.integers(-6, 6), st.integers(-6, 6), st.integers(90, 110), st.integers(120, 140))
def test_optical_flow_is_forward_with_x_first(x, y, height, width):
    flow = optical_flow(torch.from_numpy(make_sliding_frames(2, height, width, (x, y))))
    assert flow.shape == (1, 2, height, width)
    assert (flow[0, :, 16:-16, 16:-16] - torch.tensor([x, y])[:, None, None]).abs().mean() < 0.15


def test_optical_flow_preserves_motion_boundaries():
    u = optical_flow(torch.from_numpy(make_moving_block(2, step=3)))[0, 0]
    assert (u[38:58, 28:48] - 3).abs().mean() < 0.3
    assert u[:20].abs().mean() < 0.1


@pytest.mark.parametrize("shape", [(1, 20, 30), (2, 1, 1), (3, 7, 33)])
def test_optical_flow_is_zero_for_tiny_and_static_clips(shape):
    frames = torch.from_numpy(
        make_texture(*shape[1:]) if shape[1] > 1 else np.zeros((1, 1), np.uint8)
    ).expand(shape)
    assert torch.equal(optical_flow(frames), torch.zeros(shape[0] - 1, 2, *shape[1:]))


def test_optical_flow_is_consistent_under_float_input_flips_and_resizing():
    frames = torch.from_numpy(make_sliding_frames(2, step=(3, 1)))
    flow = optical_flow(frames)
    torch.testing.assert_close(optical_flow(frames / 255), flow, atol=1e-3, rtol=0)
    mirrored = flow.flip(3) * torch.tensor([-1, 1])[:, None, None]
    torch.testing.assert_close(optical_flow(frames.flip(2)), mirrored, atol=0.01, rtol=0)
    assert resize_flow(flow, (192, 64)).flatten(2).median(2).values[0].tolist() == pytest.approx(
        [1.5, 2], rel=0.1
    )


def test_hog_matches_float64_reference():
    frames = make_sliding_frames(4, 24, 32, (1, 1))
    padded = np.pad(frames.astype(float), ((0, 0), (1, 1), (1, 1)), "edge")
    cells = np.zeros((2, 1, 3, 8))
    for t, y, x in np.ndindex(4, 12, 24):  # the box spans x 4-28 and y 8-20
        dx = (padded[t, y + 9, x + 6] - padded[t, y + 9, x + 4]) / 2
        dy = (padded[t, y + 10, x + 5] - padded[t, y + 8, x + 5]) / 2
        position = math.atan2(dy, dx) / math.tau * 8 % 8
        for shift, fraction in enumerate([1 - position % 1, position % 1]):
            cells[t // 2, 0, x // 8, (int(position) + shift) % 8] += fraction * math.hypot(dx, dy)
    expected = np.minimum(cells.ravel() / np.linalg.norm(cells), 0.7)
    actual = HoG((3, 1, 2))(torch.from_numpy(frames), torch.tensor([[16, 14, 2, 24, 12, 4]]))[0]
    np.testing.assert_allclose(actual / actual.norm(), expected / np.linalg.norm(expected), atol=1e-3)


def test_hog_clips_dominant_bin():
    ramp = (torch.arange(32) * 8).byte().expand(2, 32, 32).clone()
    ramp[:, 20:] = (torch.arange(12) * 8).byte()[:, None] + 100
    box = torch.tensor([[16.0, 16, 1, 32, 32, 2]])
    raw = volume_of(ramp, ("hog",))
    means = compute_box_histograms(raw.sums, raw.compute_corners(box), (1, 1, 1), range(8), 0, 0)[0]
    actual = HoG((1, 1, 1))(ramp, box)[0]
    clipped = (means / means.norm()).clamp(max=0.7)
    assert means.max() / means.norm() > 0.7
    torch.testing.assert_close(actual / actual.norm(), clipped / clipped.norm())


def test_mbh_responds_to_object_motion_but_not_to_panning():
    box = torch.tensor([[42.0, 48, 2, 64, 64, 4]])
    assert MBH()(torch.from_numpy(make_moving_block(4)), box).norm() > 0.5
    assert MBH()(torch.from_numpy(make_sliding_frames(4)), box).norm() < 0.15


@pytest.mark.parametrize("frame_count", [1, 2, 5])
def test_descriptors_are_zero_for_black_and_static_clips(frame_count):
    assert not HoG((2, 2, 2))(torch.zeros(frame_count, 21, 35)).any()
    assert not MBH((2, 2, 2))(torch.from_numpy(make_sliding_frames(frame_count, step=(0, 0)))).any()


def test_descriptors_dense_output_equals_boxes_on_lattice():
    volume = volume_of(torch.from_numpy(make_moving_block(6)))
    for module in (HoG(), MBH((3, 3, 2))):
        dense = module(volume)
        assert dense.shape == (6, 12, 16, module.dimensions)
        torch.testing.assert_close(
            dense[2, 5, 3], module(volume, torch.tensor([[28, 44, 2.5, 32, 32, 8]]))[0]
        )
        assert module(volume, torch.empty(0, 6)).shape == (0, module.dimensions)


@pytest.mark.parametrize("rate", [12, 25, 60])
def test_iter_chunks_is_independent_of_chunk_length_and_source_rate(tmp_path, rate):
    image = make_texture(96, 128)
    frames = [np.roll(image, round(t * 60 / rate), 1) for t in range(rate * 3 // 2)]
    item = Item(write_clip(tmp_path / "a.avi", frames, rate), "a")

    def read_clip(length):
        chunks = iter_chunks(item, VideoConfig(128), CPU, context=5, length=length)
        parts = [
            (
                chunk.flow[chunk.core_slice],
                chunk.volume.sums[chunk.core_slice.start + 1 : chunk.core_slice.stop + 1],
            )
            for chunk in chunks
        ]
        return [torch.cat(tensors) for tensors in zip(*parts, strict=True)]

    single_chunk = read_clip(100)
    torch.testing.assert_close(read_clip(4), single_chunk, atol=0, rtol=0)
    assert single_chunk[0][:, 0].median() == pytest.approx(60 / 25, abs=0.3)


def test_estimate_camera_flow_follows_background():
    y, x = torch.meshgrid(torch.arange(30.0) - 15, torch.arange(40.0) - 20, indexing="ij")
    camera = torch.stack([3 + 0.1 * x - 0.05 * y, -1 + 0.05 * x + 0.1 * y])[None]
    flow = camera.clone()
    flow[..., 5:20, 10:28] += 6
    assert (estimate_camera_flow(flow) - camera).abs().max() < 0.05


def test_dense_trajectories_follow_moving_block(tmp_path):
    positions, descriptors = dense_trajectories(write_clip(tmp_path / "a.avi", make_moving_block(30, step=1)))
    x, y, t = positions.T
    assert descriptors.shape[1] == 426
    assert len(t) > 50
    assert (((x - t - 38).abs() < 24) & ((y - 48).abs() < 24)).float().mean() > 0.95
    assert descriptors[:, :30].median(0).values.view(15, 2).sum(0).tolist() == pytest.approx([1, 0], abs=0.05)
    assert descriptors[:, 126:234].view(-1, 12, 9).mean((0, 1)).argmax() == 0  # HoF points along +x


@pytest.mark.parametrize(("frame_count", "step"), [(15, 2), (1, 2), (30, 0)])
def test_dense_trajectories_are_empty_for_short_and_static_clips(tmp_path, frame_count, step):
    assert dense_trajectories(
        write_clip(tmp_path / "a.avi", make_sliding_frames(frame_count, step=(step, 0)))
    ).descriptors.shape == (0, 426)


def test_dense_trajectories_stabilization_drops_camera_motion(tmp_path):
    path = write_clip(tmp_path / "a.avi", make_moving_block(20, pan=-1))
    raw, stabilized = (dense_trajectories(path, stabilize).positions for stabilize in (False, True))
    assert 0 < len(stabilized) < 0.4 * len(raw)
    assert ((stabilized[:, 1] - 48).abs() < 26).float().mean() > 0.9


def test_iter_trajectory_features_is_independent_of_chunk_length(tmp_path, monkeypatch):
    item = Item(write_clip(tmp_path / "a.avi", make_moving_block(50, step=1)), "a")
    descriptors = []
    for length in (7, 64):
        monkeypatch.setattr(stream_module, "_choose_chunk_length", lambda *_, length=length: length)
        batches = list(iter_trajectory_features(item, VideoConfig(128), TrajectoryConfig(), CPU))
        descriptors.append(
            [
                torch.cat([batch[name].descriptors for batch in batches])
                for name in (SHAPE_CHANNEL, "track mbh")
            ]
        )
    assert len(descriptors[0][0]) > 50
    torch.testing.assert_close(*descriptors, atol=1e-4, rtol=0)


def test_detect_harris_corners_finds_reversal_but_not_static_corner():
    def detect_corners(offsets):
        frames = torch.zeros(len(offsets), 96, 128, dtype=torch.uint8)
        for frame, offset in zip(frames, offsets, strict=True):
            frame[48:, : 20 + offset] = 255
        return detect_harris_corners(frames)

    x, y, t, *_ = detect_corners([40 - 2 * abs(t - 20) for t in range(41)]).T
    assert (((t - 20).abs() <= 1) & ((x - 58).abs() < 8) & ((y - 48).abs() < 8)).any()
    assert len(detect_corners([30] * 41)) == 0


def test_dense_sift_matches_float64_reference():
    image = make_texture(27, 35).astype(float)
    taps = np.array(compute_gaussian_taps(1.0))
    smoothed = correlate1d(correlate1d(image / image.max(), taps, 0, mode="nearest"), taps, 1, mode="nearest")
    derivative = np.convolve(taps, [1, 0, -1])
    dy, dx = (
        correlate1d(smoothed, [-1, 0, 1], axis, mode="nearest") * 2 / np.abs(derivative).sum()
        for axis in (0, 1)
    )
    expected = np.zeros((4, 4, 8))
    for y, x, row, column, k in np.ndindex(16, 16, 4, 4, 8):  # the patch whose corner is (9, 1)
        weight = max(0, 1 - abs(y - 4 * row - 1.5) / 4) * max(0, 1 - abs(x - 4 * column - 1.5) / 4)
        gx, gy = dx[y + 1, x + 9], dy[y + 1, x + 9]
        expected[row, column, k] += (
            weight * math.hypot(gx, gy) * max(0, math.cos(math.atan2(gy, gx) - k * math.pi / 4)) ** 9
        )
    expected = np.minimum(expected.ravel() / np.linalg.norm(expected), 0.2)
    positions, descriptors = dense_sift(torch.from_numpy(image))
    assert positions.tolist() == [[x, y] for y in (9, 17) for x in (9, 17, 25)]
    np.testing.assert_allclose(descriptors[1], expected / np.linalg.norm(expected), atol=1e-5)


def test_dense_sift_handles_low_contrast_and_tiny_images():
    low_contrast = 200 + torch.from_numpy(make_texture(32, 32)) // 64
    assert 0 < dense_sift(low_contrast).descriptors.norm(dim=1).max() < 0.5
    positions, descriptors = dense_sift(torch.zeros(5, 9))
    assert (positions.tolist(), descriptors.abs().sum()) == ([[4.5, 2.5]], 0)


def test_count_edge_points_reports_direction_and_position():
    image = torch.zeros(64, 96)
    image[48:] = 1
    positions, counts = count_edge_points(image)
    assert counts.sum(0).nonzero()[:, 0].tolist() == [2, 10]
    assert (positions[:, 1] * counts.sum(1)).sum() / counts.sum() == pytest.approx(48)


@pytest.mark.parametrize("row_dim", [-2, 1])
def test_compute_central_differences_matches_numpy_gradient(row_dim):
    images = np.random.default_rng(0).random((2, 5, 7, 4))
    dy, dx = np.gradient(images, axis=(row_dim, row_dim + 1))
    interior = [slice(None)] * images.ndim
    interior[row_dim] = interior[row_dim + 1] = slice(1, -1)
    actual = compute_central_differences(torch.from_numpy(images), row_dim)
    np.testing.assert_allclose(actual, [2 * dx[tuple(interior)], 2 * dy[tuple(interior)]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": (2, 0, 1)}, r"grid .* \(2, 0, 1\)"),
        ({"stride": (0, 8, 1)}, r"stride=\(0, 8, 1\)"),
        ({"bins": 1}, "bins .* got 1"),
    ],
)
def test_hog_error_names_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        HoG(**arguments)
