"""Orientation, stream selection, concatenation and undecodable packets, on both backends."""

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazenet.data.media import probe as probe_module
from gazenet.data.media.probe import probe_video
from gazenet.data.media.video import iter_frames, read_video
from gazenet.errors import InputError

from helpers.backends import BACKENDS, NO_DECORD
from helpers.clips import make_barcode_frames, make_sliding_frames, read_barcode, write_clip

# A display matrix (a, b, c, d) shows the stored pixel (x, y) at (ax + cy, bx + dy).
DISPLAY_MATRICES = [matrix for s in (1, -1) for t in (1, -1) for matrix in ((s, 0, 0, t), (0, s, t, 0))]


def assert_frame_numbers(path, expected):
    """Check the frames and the probe against `expected`; decord may reject the file instead."""
    frames = list(iter_frames(path))
    assert [read_barcode(frame.to_gray()) for frame in frames] == list(expected)
    np.testing.assert_allclose(probe_video(path).times, [frame.time for frame in frames], atol=1e-3)
    try:
        is_valid_outcome = [read_barcode(frame.to_gray()) for frame in iter_frames(path, "decord")] == list(
            expected
        )
    except InputError as error:
        is_valid_outcome = "backend pyav" in str(error)
    assert is_valid_outcome


def remux_packets(source_path, path, first_index):
    with av.open(str(source_path)) as source, av.open(str(path), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux() if packet.size][first_index:]:
            packet.stream = stream
            output.mux(packet)
    return path


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("a", "b", "c", "d"), DISPLAY_MATRICES)
def test_read_video_applies_display_matrix(tmp_path, backend, a, b, c, d):
    frames = make_sliding_frames(2, 64, 96)
    matrix = [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    path = write_clip(
        tmp_path / "a.mp4", frames, configure_stream=lambda stream: stream.set_display_matrix(matrix)
    )
    y, x = np.indices((64, 96))
    rows, columns = b * x + d * y, a * x + c * y
    expected = np.zeros((2, np.ptp(rows) + 1, np.ptp(columns) + 1))
    expected[:, rows - rows.min(), columns - columns.min()] = frames
    assert np.abs(read_video(path, backend)[:, 1].numpy() - expected).mean() < 4


def test_probe_rejects_oblique_rotation(tmp_path):
    path = write_clip(
        tmp_path / "a.mp4",
        make_barcode_frames(2),
        configure_stream=lambda stream: stream.set_display_rotation(30),
    )
    with pytest.raises(InputError, match=r"a\.mp4.*30°"):
        probe_video(path)


@pytest.mark.parametrize(
    ("dispositions", "expected_index"),
    [((0, 0), 1), ((av.stream.Disposition.default, 0), 0), ((0, av.stream.Disposition.attached_pic), 0)],
)
def test_probe_selects_default_or_largest_stream(tmp_path, dispositions, expected_index):
    has_cover = dispositions[1] == av.stream.Disposition.attached_pic
    path = tmp_path / ("a.mp4" if has_cover else "a.mkv")
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("mjpeg", 25) for _ in dispositions]
        for index, stream in enumerate(streams):
            stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 128 << index, 48, "yuvj420p"
            stream.disposition = dispositions[index]
        for index, stream in enumerate(streams):
            for pixels in make_barcode_frames(20, 48, 128 << index)[10 * index :][
                : 1 if has_cover and index else 5
            ]:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.copy(), "gray")))
            container.mux(stream.encode())
    assert_frame_numbers(path, range(10 * expected_index, 10 * expected_index + 5))


@settings(max_examples=8)
@given(st.lists(st.integers(5, 30), min_size=1, max_size=3), st.sampled_from(["libx264", "mpeg2video"]))
def test_concatenated_transport_streams_are_read_whole(tmp_path_factory, lengths, codec):
    directory = tmp_path_factory.mktemp("segments")
    segments = np.split(make_barcode_frames(sum(lengths)), np.cumsum(lengths)[:-1])
    contents = [write_clip(directory / "part.ts", frames, codec=codec).read_bytes() for frames in segments]
    (directory / "a.ts").write_bytes(b"".join(contents))
    assert_frame_numbers(directory / "a.ts", range(sum(lengths)))
    assert probe_video(directory / "a.ts").duration == pytest.approx(sum(lengths) / 25)


def test_probe_rejects_lost_transport_packets(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(20, 96, 128), dtype=np.uint8)
    path = write_clip(tmp_path / "a.ts", noise, codec="libx264", options={"sc_threshold": "0"})
    content = path.read_bytes()
    offset = len(content) // 188 // 2 * 188
    path.write_bytes(content[:offset] + content[offset + 3 * 188 :])
    with pytest.raises(InputError, match=r"a\.ts: damaged"):
        probe_video(path)


@settings(max_examples=8)
@given(st.integers(1, 9), st.sampled_from(["mp4", "mkv", "ts"]))
def test_stream_cut_between_key_frames_starts_at_next_one(tmp_path_factory, first_index, suffix):
    directory = tmp_path_factory.mktemp("cut")
    options = {"x264-params": "keyint=10:min-keyint=10:scenecut=0"}
    source = write_clip(directory / "whole.mp4", make_barcode_frames(30), codec="libx264", options=options)
    path = remux_packets(source, directory / f"a.{suffix}", first_index)
    assert_frame_numbers(path, range(10, 30))
    assert probe_video(path).duration == pytest.approx(0.8)


def test_leading_frames_of_open_gop_are_not_counted(tmp_path):
    options = {"bf": "2", "g": "12", "sc_threshold": "1000000000"}
    source = write_clip(tmp_path / "whole.mp4", make_barcode_frames(30), codec="mpeg2video", options=options)
    assert_frame_numbers(remux_packets(source, tmp_path / "a.mkv", 10), range(12, 30))


@NO_DECORD
@pytest.mark.parametrize("name", ["a.ts", "a.mpg"])
def test_decord_rejects_mpeg_streams(tmp_path, name):
    with pytest.raises(InputError, match="MPEG transport or program stream"):
        read_video(write_clip(tmp_path / name, make_barcode_frames(30), codec="mpeg2video"), "decord")


@pytest.mark.parametrize(("colorspace", "fallback"), [(8, 5), (10, 9), (11, 5), (14, 5)])
def test_unusual_color_matrix_falls_back_as_in_ffmpeg(tmp_path, colorspace, fallback):
    pixels = np.random.default_rng(0).integers(256, size=(72, 64), dtype=np.uint8)

    def read_tagged_clip(tag):
        path = tmp_path / f"{tag}.mkv"
        with av.open(str(path), "w") as container:
            stream = container.add_stream("ffv1", 25)
            stream.cctx.width, stream.cctx.height, stream.cctx.colorspace = 64, 48, tag
            frame = av.VideoFrame.from_ndarray(pixels, "yuv420p")
            frame.colorspace = tag
            container.mux(stream.encode(frame) + stream.encode())
        return read_video(path)

    assert read_tagged_clip(colorspace).equal(read_tagged_clip(fallback))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mpeg4"), ("a.ts", "mpeg2video")]
)
def test_probe_does_not_decode_regular_file(tmp_path, monkeypatch, name, codec):
    monkeypatch.delattr(probe_module, "_decode_timestamps")
    path = write_clip(tmp_path / name, make_sliding_frames(20), codec=codec, options={"bf": "2"})
    assert len(probe_video(path).times) == 20
