"""The shipped models at other working sizes and rates than they were trained at, on synthetic clips."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gazenet
from gazenet.config.base import VideoConfig
from gazenet.data.item import Item
from gazenet.features.stream import iter_chunks
from gazenet.saliency.store import deserialize_source, serialize_source

from helpers.clips import make_texture, write_clip

CPU = torch.device("cpu")
MAP_SIZE = 18, 32


@pytest.fixture(scope="module")
def item(tmp_path_factory):
    """A textured square that moves over a textured background, at 10 fps."""
    frames = make_texture(360, 640)[None].repeat(12, 0)
    for index, frame in enumerate(frames):
        frame[120:220, 100 + 12 * index : 200 + 12 * index] = make_texture(100, 100, seed=1)
    path = write_clip(tmp_path_factory.mktemp("clips") / "square.avi", frames, rate=10)
    return Item(path, path.name)


def compute_clip_maps(source, item, size, length=None):
    chunks = iter_chunks(item, VideoConfig(size), CPU, source.context_frames, length=length)
    return torch.cat([source.compute_maps(chunk, MAP_SIZE) for chunk in chunks])


def compute_total_variation(maps, other_maps):
    return float((maps - other_maps).abs().sum((1, 2)).mean() / 2)


def test_detector_scales_larger_frames_to_its_training_size(item):
    detector = gazenet.load("detector")
    expected = compute_clip_maps(detector, item, 320)
    assert compute_total_variation(compute_clip_maps(detector, item, 640), expected) < 0.03


def test_detector_without_a_stored_frame_side_takes_frames_as_they_are(item):
    state = serialize_source(gazenet.load("detector"))
    del state["settings"]["frame_side"]
    detector = deserialize_source(state)
    expected = compute_clip_maps(detector, item, 320)
    assert compute_total_variation(compute_clip_maps(detector, item, 640), expected) > 0.06


def test_detector_maps_of_scaled_frames_are_independent_of_the_chunk_length(item):
    detector = gazenet.load("detector")
    actual, expected = (compute_clip_maps(detector, item, 480, length) for length in (7, 64))
    assert compute_total_variation(actual, expected) < 1e-3


def test_resize_frames_scales_the_flow_of_repeated_frames(item):
    (chunk,) = iter_chunks(item, VideoConfig(640), CPU, length=64)
    resized = chunk.resize_frames(320)
    assert resized is chunk.resize_frames(320)
    assert resized.size == (176, 320)
    expected_speed = 12 / 2 * 10 / 25
    assert resized.flow[:5, 0, 21, 20].tolist() == pytest.approx([expected_speed] * 5, rel=0.2)


@pytest.fixture(scope="module")
def network():
    return gazenet.load("fast")


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(0.1, 240))
def test_network_keyframes_are_at_most_one_frame_over_their_training_interval(network, rate):
    stride = network.get_keyframe_stride(rate)
    assert 1 <= stride <= network.keyframe_stride
    assert (stride - 1) / rate <= network.keyframe_stride / 25
    assert network.get_keyframe_stride(25) == network.keyframe_stride
