"""The order, timing, orientation and depth of image files."""

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from gazenet.data.item import Item
from gazenet.data.media.frame_series import read_frame_series
from gazenet.data.media.images import open_image
from gazenet.data.media.orientation import Orientation
from gazenet.data.media.probe import probe_video
from gazenet.data.media.video import read_video
from gazenet.errors import InputError
from gazenet.saliency.saved import ClipMaps

from helpers.clips import make_texture

RAMP = np.linspace(0, 1, 16 * 24).reshape(16, 24)


def create_files(directory, names):
    for name in names:
        (directory / (name if name.endswith((".jpg", ".PNG")) else f"{name}.png")).touch()
    return directory


@pytest.mark.parametrize(
    "names",
    [
        "9 10.jpg 11.PNG 12",
        "Frame9 frame10 FRAME11",
        "t0.96 t1 t1.04 t1.2 t1.24",
        "1700000000.25 1700000000.5 1700000000.75",
        "clip1.8 clip1.9 clip1.10 clip1.11",
        "t_-2 t_-1 t_0 t_1",
        "clip-8 clip-9 clip-10",
        "2024-01-31_23-59-59 2024-02-01_00-00-00 2024-02-01_00-00-01",
        "cam1_12.00.58 cam1_12.00.59 cam1_12.01.00",
        "20240131_235958 20240131_235959 20240201_000000",
        "115958 115959 120000 120001",
        "1000 1033 1067 1100",
        "0 5 10 15",
        "id7_1 id3_2 id5_3",
        "1_walk 2_a3f 10_run",
        "frame_aa frame_ab frame_b_",
    ],
)
def test_frame_series_is_in_time_order(tmp_path, names):
    series = read_frame_series(create_files(tmp_path, names.split()))
    assert [file.name.removesuffix(".png") for file in series.files] == names.split()
    if "_walk" not in names:
        assert series.positions.tolist() == list(range(len(series.files)))


@pytest.mark.parametrize(
    ("names", "message_pattern"),
    [
        ("left_1 left_2 right_1 right_2", "several series"),
        ("cam1_1 cam1_2 cam2_1 cam2_2", "several series"),
        ("1_0 1_1 2_0 2_1", "several series"),
        ("1 1_mask 2 2_mask", "several series"),
        ("1 1.jpg 2 2.jpg", "several series"),
        ("1 01 2", "several series"),
        ("1 2 thumbnail", "thumbnail"),
        ("cam1_12-00-00 cam1_12-00-01 cam2_12-00-00", "several series"),
        ("31-01-2024_1 01-02-2024_1", "day and month"),
        ("first second third", "no frame numbers"),
        ("1 2 3 9998 9999", "3.png is followed by 9998.png"),
    ],
)
def test_frame_series_rejects_ambiguous_names(tmp_path, names, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        read_frame_series(create_files(tmp_path, names.split()))


@given(st.integers(0, 10_000), st.integers(0, 6), st.sets(st.integers(10, 20)), st.booleans())
def test_frame_series_keeps_gaps_and_omits_flow(tmp_path_factory, first, padding, missing, has_flow):
    positions = [index for index in range(70) if index not in missing]
    prefixes = ["img", "flow_x", "flow_y"] if has_flow else ["img"]
    names = [f"{prefix}_{first + index:0{padding}}" for prefix in prefixes for index in positions]
    series = read_frame_series(create_files(tmp_path_factory.mktemp("frames"), names))
    assert [file.stem for file in series.files] == names[: len(positions)]
    assert series.positions.tolist() == positions


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("tag_value", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, tag_value, suffix):
    image = Image.fromarray(make_texture(32, 48))
    image.getexif()[ExifTags.Base.Orientation] = tag_value
    path = tmp_path / f"1.{suffix}"
    image.save(path, exif=image.getexif(), quality=95, compression="jpeg")
    expected = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(
        Orientation.from_exif(tag_value).transform_pixels(np.asarray(image)), expected
    )
    for source in (path, tmp_path):
        assert np.abs(read_video(source)[0, 1].int().numpy() - expected).mean() < 3


@pytest.mark.parametrize(
    ("suffix", "dtype", "white_level"),
    [
        *(("png", np.uint16, level) for level in (255, 1023, 4095, 65535)),
        ("tif", np.uint16, 16383),
        ("tif", np.int32, 4095),
        ("tif", np.float32, 1),
        ("tif", np.float32, 255),
    ],
)
def test_deep_frames_share_one_white_level(tmp_path, suffix, dtype, white_level):
    frames = np.stack([RAMP / 5, RAMP])
    for index, frame in enumerate(frames):
        Image.fromarray((frame * white_level).astype(dtype)).save(tmp_path / f"{index}.{suffix}")
    assert np.abs(read_video(tmp_path)[:, 0].numpy() - 255 * frames).max() <= 1
    assert np.abs(read_video(tmp_path / f"1.{suffix}")[0, 0].numpy() - 255 * RAMP).max() <= 1
    assert np.abs(np.asarray(open_image(tmp_path / f"1.{suffix}")) - 255 * RAMP).max() <= 1


@pytest.mark.parametrize(("codec", "pixel_format"), [("png", "rgb48be"), ("tiff", "rgb48le")])
def test_deep_color_image_keeps_its_levels(tmp_path, codec, pixel_format):
    colors = np.stack([RAMP, 1 - RAMP, RAMP / 2], 2)
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 24, 16, pixel_format
    frame = av.VideoFrame.from_ndarray((colors * 4095).astype(np.uint16), pixel_format)
    (tmp_path / f"1.{codec}").write_bytes(bytes((encoder.encode(frame) + encoder.encode(None))[0]))
    assert np.abs(read_video(tmp_path)[0].permute(1, 2, 0).numpy() - 255 * colors).max() <= 1


@pytest.mark.parametrize(("value", "message_pattern"), [(np.nan, "NaN"), (-2, "negative")])
def test_float_frames_reject_invalid_samples(tmp_path, value, message_pattern):
    Image.fromarray(np.where(RAMP > 0.5, RAMP, value).astype(np.float32)).save(tmp_path / "1.tif")
    with pytest.raises(InputError, match=rf"1\.tif.*{message_pattern}"):
        probe_video(tmp_path)


def test_saved_maps_keep_full_precision(tmp_path):
    density = (RAMP / RAMP.sum()).astype(np.float32)
    Image.fromarray(density).save(tmp_path / "1.tif")
    maps = ClipMaps(tmp_path, Item(tmp_path, "clip"))
    np.testing.assert_array_equal(maps._read_image(maps.files[0]), density)
