"""Table 7's predictor maps, on synthetic images and clips with known maps."""

import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gazenet
from gazenet.config.base import VideoConfig
from gazenet.data.item import Item
from gazenet.errors import InputError
from gazenet.features.stream import iter_chunks
from gazenet.saliency import object_maps, static_maps
from gazenet.saliency.keyframes import interpolate_keyframes
from gazenet.saliency.motion_maps import compute_bimodality, compute_boundary_strength
from gazenet.saliency.registry import create_source

from helpers.clips import make_texture, write_clip
from helpers.hub import require_hub_weights

STATIC_KINDS = ("color", "subbands", "itti_koch", "torralba", "horizon")
MOTION_KINDS = ("flow", "boundaries", "bimodality", "harris")
VIDEO = VideoConfig(size=128)
CPU = torch.device("cpu")


def compute_clip_maps(kind, path, length=None, video=VIDEO):
    source = create_source(kind)
    chunks = iter_chunks(Item(path, path.name), video, CPU, source.context_frames, source.needs_color, length)
    return torch.cat([source.compute_maps(chunk) for chunk in chunks])


def find_peak(saliency):
    """Return the normalized (x, y) of the maximum."""
    y, x = np.unravel_index(int(saliency.argmax()), saliency.shape)
    return (x + 0.5) / saliency.shape[1], (y + 0.5) / saliency.shape[0]


@pytest.fixture(scope="module")
def moving_square_path(tmp_path_factory):
    """A synthetic red square that moves over a static low-contrast texture, at (0.75, 0.33) in frame 16."""
    frames = np.repeat(np.tile(make_texture(96, 128) // 4 + 90, (40, 1, 1))[..., None], 3, 3)
    for t, frame in enumerate(frames):
        frame[24 + abs(t - 16) :, 72 + t :][:16, :16] = (
            make_texture(16, 16, 1)[..., None] * (1.3, 0.1, 0.1) % 255
        )
    return write_clip(tmp_path_factory.mktemp("moving_square") / "a.avi", frames)


@pytest.mark.parametrize("kind", [kind for kind in STATIC_KINDS + MOTION_KINDS if kind != "horizon"])
def test_predictor_peaks_at_salient_object_for_any_chunk_length(kind, moving_square_path):
    maps = compute_clip_maps(kind, moving_square_path)
    assert find_peak(maps[16]) == pytest.approx((0.75, 0.33), abs=0.15)  # some predictors peak at its border
    torch.testing.assert_close(
        compute_clip_maps(kind, moving_square_path, length=7), maps, atol=1e-6, rtol=1e-3
    )


@pytest.mark.parametrize("kind", STATIC_KINDS + MOTION_KINDS)
def test_predictor_returns_distribution_for_single_black_frame(kind, tmp_path):
    maps = compute_clip_maps(kind, write_clip(tmp_path / "a.avi", np.zeros((1, 16, 128), np.uint8)))
    assert maps.sum((1, 2)).tolist() == pytest.approx([1])
    assert kind == "horizon" or maps.min() == maps.max()


@pytest.mark.parametrize("kind", STATIC_KINDS)
def test_static_map_keeps_device_and_declared_channel_count(kind, device):
    source = create_source(kind)
    images = torch.rand(2, 3, 22, 30).to(device)
    with torch.device("meta"):
        channels = source.compute_image_channels(images)
    assert (channels.device, channels.shape[:2]) == (images.device, (2, source.channel_count))
    assert channels.min() >= 0


@pytest.mark.parametrize(("scale", "orientation"), [(1, 0), (2, 1), (3, 2), (2, 3)])
def test_compute_subbands_assigns_grating_to_matching_band(scale, orientation):
    y, x = torch.meshgrid(torch.arange(64.0), torch.arange(80.0), indexing="ij")
    distance = x * np.cos(orientation * np.pi / 4) + y * np.sin(orientation * np.pi / 4)
    bands = static_maps.compute_subbands(
        (0.5 + 0.4 * (distance * np.pi / 2**scale).sin()).expand(1, 3, -1, -1)
    )[0, :, 32, 40]
    assert int(bands.argmax()) == 1 + 4 * (scale - 1) + orientation
    assert float(bands.max()) == pytest.approx(0.2, rel=0.1)  # one of the sine's two complex components


@given(st.integers(4, 36))
def test_compute_horizon_map_peaks_at_sky_boundary(row):
    image = torch.tensor([0.2, 0.4, 0.1])[:, None, None].repeat(1, 40, 50)
    image[:, :row] = torch.tensor([0.6, 0.7, 1.0])[:, None, None]
    assert abs(int(static_maps.compute_horizon_map(image[None]).argmax()) - row) <= 1


def test_motion_maps_respond_only_at_motion_edge(device):
    flow = torch.ones(1, 2, 9, 12, device=device)
    flow[:, :, :, 6:] += torch.tensor([3.0, 4.0], device=device)[:, None, None]
    with torch.device("meta"):
        modes = compute_bimodality(flow)[0, 0, 4]
        edges = compute_boundary_strength(flow[:, :1] * 0, flow)[0, 0, 4]
    assert modes.tolist() == pytest.approx([0] * 4 + [5 * np.exp(6 - 1)] * 4 + [0] * 4, rel=1e-4)
    assert edges.tolist() == pytest.approx([0] * 5 + [0.25 * 5 / 2] * 2 + [0] * 5, abs=1e-6)


@given(st.integers(0, 40), st.integers(1, 9))
def test_interpolate_keyframes_preserves_linear_function(last_index, stride):
    def compute_values(keys):
        assert all(key % stride == 0 or key == last_index for key in keys)
        return torch.tensor(keys).float()

    assert interpolate_keyframes(
        range(last_index + 1), stride, last_index, compute_values
    ).tolist() == pytest.approx(range(last_index + 1))


def test_predictor_computes_each_keyframe_once(moving_square_path, monkeypatch):
    batch_sizes = []

    def record_batch(rgb):
        batch_sizes.append(len(rgb))
        return static_maps.compute_horizon_map(rgb)

    monkeypatch.setattr(static_maps.Horizon, "compute_image_channels", staticmethod(record_batch))
    compute_clip_maps("horizon", moving_square_path, length=5)
    assert sum(batch_sizes) == len([0, 8, 16, 24, 32, 39])


def test_rasterize_boxes_keeps_largest_weight():
    boxes = torch.tensor([[0.25, 0.5, 0.5, 1.0], [0.5, 0.25, 0.5, 0.5]])
    assert object_maps.rasterize_boxes(boxes, torch.tensor([0.5, 1.0]), (2, 4)).tolist() == [
        [0.5, 1, 1, 0],
        [0.5, 0.5, 0, 0],
    ]
    assert not object_maps.rasterize_boxes(boxes[:0], torch.zeros(0), (2, 4)).any()


@pytest.mark.parametrize(("kind", "package"), [("face", "skimage"), ("person", "transformers")])
def test_object_maps_detect_astronaut(kind, package, tmp_path):
    pytest.importorskip(package)
    if kind == "person":
        require_hub_weights("facebook/detr-resnet-50")
    photograph = pytest.importorskip("skimage.data").astronaut()[::2, ::2]
    path = write_clip(tmp_path / "a.avi", np.pad(photograph, ((0, 0), (0, 256), (0, 0)))[None])
    saliency = compute_clip_maps(kind, path, video=VideoConfig())[0]
    assert saliency[9, 17] > 0.7 * saliency.max()  # the face
    assert saliency[:, 50:].sum() < 0.01


def test_load_pretrained_reports_missing_extra_in_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setattr(object_maps, "_load_detr", object_maps._load_detr.__wrapped__)  # bypasses the cache
    with pytest.raises(InputError, match=r"^.*pip install '\.\[detectors\]'$"):
        create_source("car").load_pretrained(CPU)


@pytest.mark.parametrize("kind", [*STATIC_KINDS, *MOTION_KINDS, "center", "uniform", "fusion"])
def test_forward_agrees_with_streamed_maps(kind, moving_square_path):
    if kind == "fusion":
        source = create_source(kind, parts={"color": {}, "flow": {}, "center": {}, "detector": {}})
        source.weight.fill_(0.2)
    else:
        source = create_source(kind)
    item = Item(moving_square_path, "a")
    chunks = iter_chunks(item, VideoConfig(), CPU, source.context_frames, source.needs_color)
    expected = torch.cat([source.compute_maps(chunk, (96, 128)) for chunk in chunks])
    actual = source(gazenet.read_video(moving_square_path))
    assert actual.shape == (40, 96, 128)
    torch.testing.assert_close(actual.sum((1, 2)), torch.ones(40))
    # The decoder and `forward` resize with different filters, so the maps are compared by their intersection.
    assert actual.minimum(expected).sum((1, 2)).mean() > 0.9


def test_forward_of_human_source_rejects_frames_without_fixations():
    with pytest.raises(InputError, match="needs fixations"):
        create_source("human")(torch.zeros(2, 16, 16))
