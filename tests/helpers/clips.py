"""Synthetic clips for tests."""

from fractions import Fraction

import av
import numpy as np
from scipy.ndimage import gaussian_filter


def write_clip(
    path,
    frames,
    rate=25,
    codec="mpeg4",
    options=None,
    times=None,
    pixel_format="yuv420p",
    configure_stream=None,
    muxer_options=None,
):
    """Encode uint8 gray or RGB frames, and return `path`.

    `times` are in seconds. `configure_stream(stream)` may set metadata.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer_options or {}) as container:
        stream = container.add_stream(codec, Fraction(rate), options=options or {})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = pixel_format
        stream.cctx.bit_rate = 4_000_000
        if times is not None:
            stream.cctx.time_base = Fraction(1, 1000)
        if configure_stream:
            configure_stream(stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), "gray" if pixels.ndim == 2 else "rgb24"
            )
            if times is not None:
                frame.pts = round(times[index] * 1000)
                frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def make_barcode_frames(frame_count, height=48, width=128):
    """Return uint8 (T, H, W) frames, each showing its index in binary as 16 vertical bars."""
    bits = (np.arange(frame_count)[:, None] >> np.arange(16)) & 1
    row = bits[:, np.arange(width) * 16 // width] * 255
    return np.broadcast_to(row[:, None].astype(np.uint8), (frame_count, height, width))


def read_barcode(gray):
    """Decode the index of one gray frame from `make_barcode_frames`."""
    height, width = gray.shape
    bars = np.asarray(gray)[height // 2, ((np.arange(16) + 0.5) * width / 16).astype(int)] > 127
    return int(bars @ (1 << np.arange(16)))


def make_texture(height, width, seed=0):
    """Return uint8 (H, W) noise with detail at several scales."""
    noise = np.random.default_rng(seed).normal(size=(height, width))
    filtered = sum(gaussian_filter(noise, sigma, mode="wrap") * sigma for sigma in (1.5, 4, 9))
    return (128 + 45 * filtered / filtered.std()).clip(0, 255).astype(np.uint8)


def make_sliding_frames(frame_count, height=96, width=128, step=(2, 0), seed=0):
    """Return uint8 (T, H, W) frames of a texture that moves by `step` (x, y) pixels per frame."""
    image = make_texture(height, width, seed)
    return np.stack([np.roll(image, (step[1] * t, step[0] * t), (0, 1)) for t in range(frame_count)])
