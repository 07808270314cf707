"""Scaling and color conversion on a GPU, against FFmpeg's on the host."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from gazenet.data.media.color import get_output_colorspace
from gazenet.data.media.frame_batch import batch_frames
from gazenet.data.media.video import iter_frames
from gazenet.data.media.video_writer import open_video_writer

from helpers.clips import make_texture, write_clip

CPU = torch.device("cpu")
# Sharp luma under smooth, saturated colors: FFmpeg interpolates chroma more coarsely.
COLORS = gaussian_filter(np.kron(np.eye(3)[[[0, 1], [2, 0]]], np.ones((48, 68, 1))), (16, 16, 0))
IMAGE = (20 + 0.4 * make_texture(96, 136)[..., None] + 110 * COLORS).astype(np.uint8)


def tag_bt709(stream):
    stream.cctx.colorspace = 1


CLIPS = {
    "yuv420p": {},
    "yuv444p": {"pixel_format": "yuv444p"},
    "full range": {"pixel_format": "yuvj420p", "codec": "mjpeg"},
    "bt709": {"configure_stream": tag_bt709},
    "rotated": {"configure_stream": lambda stream: stream.set_display_rotation(90)},
    "mirrored": {"configure_stream": lambda stream: stream.set_display_rotation(0, hflip=True)},
    "transposed": {"configure_stream": lambda stream: stream.set_display_rotation(90, vflip=True)},
    "10 bits": {"pixel_format": "yuv420p10le"},
}


def convert_clip(path, size, device):
    (batch,) = batch_frames(iter_frames(path), device)
    images = batch.to_gray(size), batch.to_rgb(size), *batch.to_yuv420(size)
    assert {image.device.type for image in images} == {device.type}
    return [image.cpu().float() for image in images]


@pytest.mark.parametrize("size", [(40, 56), (96, 136), (120, 200)])
@pytest.mark.parametrize("name", CLIPS)
def test_gpu_conversion_matches_ffmpeg(name, size, gpu, tmp_path):
    path = write_clip(tmp_path / "a.mp4", [IMAGE, IMAGE[::-1]], **{"codec": "libx264"} | CLIPS[name])
    expected = convert_clip(path, size, CPU)
    with gpu() as device:
        actual = convert_clip(path, size, device)
    # FFmpeg's RGB, which it also derives BT.709's gray from, is up to 3.2 levels below the exact value.
    tolerances = (2.5 if name == "bt709" else 0.1), 3.5, 0.1, 0.6, 0.6
    for actual_image, expected_image, tolerance in zip(actual, expected, tolerances, strict=True):
        assert actual_image.shape == expected_image.shape
        assert (actual_image - expected_image).abs().mean() < tolerance


def test_batch_frames_bounds_the_batch_and_keeps_the_order(tmp_path):
    path = write_clip(tmp_path / "a.avi", np.zeros((30, 240, 320), np.uint8))
    batches = list(batch_frames(iter_frames(path), CPU))
    assert [len(batch.frames) for batch in batches] == [13, 13, 4]
    np.testing.assert_allclose(
        [frame.time for batch in batches for frame in batch.frames], np.arange(30) / 25
    )


@pytest.mark.parametrize(
    ("codec", "pixel_format"),
    [
        ("libx264", "yuv420p"),
        ("mjpeg", "yuvj422p"),
        ("ffv1", "bgr0"),
        ("ffv1", "gray"),
        ("ffv1", "yuv444p10le"),
    ],
)
@pytest.mark.parametrize("is_bt709", [False, True])
def test_yuv420_planes_keep_their_colors_through_the_writer(codec, pixel_format, is_bt709, tmp_path):
    configure_stream = tag_bt709 if is_bt709 and pixel_format.startswith("yuv") else None
    source = write_clip(
        tmp_path / "a.mkv",
        [IMAGE[:94, :134]],
        codec=codec,
        pixel_format=pixel_format,
        configure_stream=configure_stream,
    )
    (frame,) = iter_frames(source)
    packed = np.concatenate([plane.ravel() for plane in frame.to_yuv420((94, 134))]).reshape(-1, 134)
    with open_video_writer(
        tmp_path / "b.mp4", (94, 134), 25, get_output_colorspace(frame.info.colorspace)
    ) as write:
        write(packed, 0)
    (written,) = iter_frames(tmp_path / "b.mp4")
    assert np.abs(written.to_rgb().astype(int) - frame.to_rgb()).mean() < 3
