"""Video decoding: frame order, timestamps, orientation and damaged files."""

import re
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gazenet.data.media.probe import probe_video
from gazenet.data.media.video import compute_working_size, iter_frames, read_video, resample_frames
from gazenet.errors import InputError

from helpers.backends import BACKENDS, NO_DECORD
from helpers.clips import make_barcode_frames, make_sliding_frames, read_barcode, write_clip


def read_frame_indices(path, backend="pyav"):
    return [read_barcode(frame.to_gray()) for frame in iter_frames(path, backend)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("b.avi", "mpeg4", {"bf": "2"}),
        ("b.avi", "libx264", {"bf": "3"}),
        ("open.mp4", "libx264", {"x264-params": "open-gop=1:keyint=12:bframes=3"}),
        ("two.mkv", "mpeg2video", {"bf": "2"}),
        ("vidéo:動画.mkv", "libx264", {}),
    ],
)
def test_iter_frames_yields_display_order_and_times(tmp_path, backend, name, codec, options):
    path = write_clip(tmp_path / name, make_barcode_frames(60), codec=codec, options=options)
    assert read_frame_indices(path, backend) == list(range(60))
    np.testing.assert_allclose(
        [frame.time for frame in iter_frames(path, backend)], np.arange(60) / 25, atol=1e-3
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_iter_frames_skips_frames_before_stream_copy_trim(tmp_path, backend):
    source_path = write_clip(tmp_path / "whole.mp4", make_barcode_frames(40), codec="libx264")
    with av.open(str(source_path)) as source, av.open(str(tmp_path / "trim.mp4"), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.dts is not None:
                shift = round(7 / 25 / float(packet.time_base))
                packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
                output.mux(packet)
    assert read_frame_indices(tmp_path / "trim.mp4", backend) == list(range(7, 40))


@pytest.mark.parametrize("header_frame_count", [0, 27, 34])
def test_iter_frames_ignores_wrong_header_frame_count(tmp_path, header_frame_count):
    path = write_clip(tmp_path / "a.avi", make_barcode_frames(30))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"avih") + 24, header_frame_count)
    struct.pack_into("<I", data, data.index(b"strh") + 40, header_frame_count)
    path.write_bytes(data)
    assert read_frame_indices(path) == list(range(30))


@pytest.mark.parametrize(
    ("name", "muxer_options"),
    [("a.avi", {}), ("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})],
)
@pytest.mark.parametrize("length_fraction", [0, 0.5, 0.8])
def test_read_video_rejects_truncated_file(tmp_path, name, muxer_options, length_fraction):
    path = write_clip(tmp_path / name, make_sliding_frames(100), muxer_options=muxer_options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * length_fraction)])
    with pytest.raises(InputError, match=re.escape(name)):
        read_video(path)


@given(st.sampled_from(["a.avi", "a.mp4", "a.mkv"]), st.integers(0, 10_000))
def test_read_video_decodes_or_names_corrupted_file(tmp_path_factory, name, seed):
    path = write_clip(tmp_path_factory.mktemp("fuzz") / name, make_barcode_frames(6))
    generator = np.random.default_rng(seed)
    data = np.fromfile(path, np.uint8)
    data[generator.integers(len(data), size=30)] = generator.integers(256, size=30)
    data.tofile(path)
    try:
        is_valid_outcome = len(read_video(path)) > 0
    except InputError as error:
        is_valid_outcome = name in str(error)
    assert is_valid_outcome


def test_read_video_rejects_text_audio_and_missing_files(tmp_path):
    (tmp_path / "text.mp4").write_text("not a video")
    with av.open(str(tmp_path / "sound.mkv"), "w") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))
    for name, message_pattern in [
        ("text.mp4", "not a readable"),
        ("sound.mkv", "no video stream"),
        ("x.avi", "no such"),
    ]:
        with pytest.raises(InputError, match=f"{name}: .*{message_pattern}"):
            read_video(tmp_path / name)


@pytest.mark.parametrize("backend", BACKENDS)
def test_iter_frames_keeps_variable_rate_times(tmp_path, backend):
    times = np.r_[np.arange(20) * 0.02, 0.4 + np.arange(20) * 0.1]
    path = write_clip(tmp_path / "v.mp4", make_barcode_frames(40), codec="libx264", times=times)
    np.testing.assert_allclose([frame.time for frame in iter_frames(path, backend)], times, atol=1e-3)


@pytest.mark.parametrize("suffix", ["avi", "mkv"])
def test_iter_frames_does_not_drift_at_ntsc_rate(tmp_path, suffix):
    path = write_clip(tmp_path / f"n.{suffix}", np.zeros((17982, 16, 16), np.uint8), Fraction(30000, 1001))
    times = [frame.time for frame in iter_frames(path)]
    np.testing.assert_allclose(times, np.arange(17982) * 1001 / 30000, atol=1e-3)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_read_video_applies_rotation(tmp_path, backend, quarter_turns):
    frames = make_sliding_frames(3, 64, 80)
    path = write_clip(
        tmp_path / "r.mp4",
        frames,
        configure_stream=lambda stream: stream.set_display_rotation(90 * quarter_turns),
    )
    actual = read_video(path, backend)[:, 1].numpy()
    assert np.abs(actual.astype(int) - np.rot90(frames, quarter_turns, (1, 2))).mean() < 4


@NO_DECORD
def test_decord_rejects_rotated_video_with_unaligned_width(tmp_path):
    path = write_clip(
        tmp_path / "r.mp4",
        make_sliding_frames(3, 48, 80),
        configure_stream=lambda stream: stream.set_display_rotation(90),
    )
    with pytest.raises(InputError, match=r"not a multiple of 32: use --video\.backend pyav"):
        read_video(path, "decord")


def test_read_video_scales_to_square_pixels(tmp_path):
    def set_pixel_aspect(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    path = write_clip(
        tmp_path / "s.mp4", make_barcode_frames(3, 48, 64), codec="libx264", configure_stream=set_pixel_aspect
    )
    assert read_video(path).shape == (3, 3, 48, 128)


def test_read_video_decodes_odd_size_at_ten_bits(tmp_path):
    path = write_clip(
        tmp_path / "t.mkv", make_barcode_frames(5, 47, 131), codec="ffv1", pixel_format="yuv444p10le"
    )
    video = read_video(path)
    assert (video.shape, video.dtype) == ((5, 3, 47, 131), torch.uint8)
    assert [read_barcode(frame[0]) for frame in video] == list(range(5))


def test_iter_frames_reads_frame_directory_in_natural_order(tmp_path):
    for index, frame in enumerate(make_barcode_frames(12)):
        Image.fromarray(frame).save(tmp_path / f"f{index}.png")
    (tmp_path / "._f0.png").write_bytes(b"metadata")
    assert read_frame_indices(tmp_path) == list(range(12))


@pytest.mark.parametrize("rate", [10, 25, 60])
def test_resample_frames_selects_nearest_frame(tmp_path, rate):
    path = write_clip(tmp_path / "a.avi", make_barcode_frames(2 * rate), rate)
    frame_indices = [
        read_barcode(frame.to_gray()) for frame in resample_frames(iter_frames(path), 25, 1 / rate)
    ]
    assert len(frame_indices) == 50
    assert np.abs(frame_indices - np.minimum(np.arange(50) * rate / 25, 2 * rate - 1)).max() <= 0.5


@pytest.mark.parametrize("size", [(120, 160), (1080, 1440)])
def test_compute_working_size_is_independent_of_resolution(tmp_path, size):
    info = probe_video(write_clip(tmp_path / "a.avi", make_barcode_frames(1, *size)))
    assert compute_working_size(info, 320) == (240, 320)


def count_frames(path):
    return sum(1 for _ in iter_frames(path))


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_iter_frames_runs_in_data_loader_workers(tmp_path, start_method):
    paths = [write_clip(tmp_path / f"{count}.avi", make_barcode_frames(count)) for count in (1, 2, 9)]
    loader = torch.utils.data.DataLoader(
        paths, None, num_workers=1, collate_fn=count_frames, multiprocessing_context=start_method
    )
    assert list(loader) == [1, 2, 9]


@pytest.mark.parametrize(("pixel_format", "width"), [("yuv420p", 64), ("yuv420p", 51), ("yuv420p10le", 64)])
def test_read_video_equals_the_packed_rgb_frames(pixel_format, width, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(3, 48, width, 3), dtype=np.uint8)
    path = write_clip(tmp_path / "a.mkv", images, codec="ffv1", pixel_format=pixel_format)
    video = read_video(path)
    assert video.is_contiguous()
    np.testing.assert_array_equal(video.permute(0, 2, 3, 1), [frame.to_rgb() for frame in iter_frames(path)])
