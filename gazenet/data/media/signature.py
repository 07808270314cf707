"""A digest of a video's coded pictures, which does not change when the video is remuxed.

Muxers rewrite headers, timestamps, parameter sets and the framing of NAL units, so none of these is hashed.
Nothing is decoded.
"""

import hashlib
from collections.abc import Container, Iterator
from pathlib import Path

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer

from gazenet.data.media.container import open_container, select_video_stream
from gazenet.errors import InputError

_START_CODE = b"\0\0\1"
# By codec, the values of the byte after a start code that introduce picture data.
_PICTURE_UNIT_TYPES: dict[str, Container[int]] = {
    "h264": {header for header in range(128) if 1 <= header & 0x1F <= 5},
    "hevc": range(64),
    "mpeg4": {0xB6},
    "mpeg1video": range(0x01, 0xB0),
    "mpeg2video": range(0x01, 0xB0),
}


def compute_video_signature(path: Path) -> str | None:
    """Hash the coded pictures of the video file at `path`; None if it has none."""
    hasher, byte_count = hashlib.sha256(), 0
    try:
        with open_container(path) as container:
            for data in _iter_picture_data(container, select_video_stream(container, path)):
                hasher.update(data)
                byte_count += len(data)
    except InputError:  # `check_items` reports unreadable files
        return None
    return hasher.hexdigest()[:32] if byte_count else None


def _iter_picture_data(container: InputContainer, stream: av.VideoStream) -> Iterator[bytes]:
    codec = stream.cctx.codec.canonical_name
    unit_types = _PICTURE_UNIT_TYPES.get(codec)
    filter_name = f"{codec}_mp4toannexb" if codec in ("h264", "hevc") else "null"
    to_start_codes = BitStreamFilterContext(filter_name, stream)
    for packet in container.demux(stream):
        for data in map(bytes, to_start_codes.filter(packet) if packet.size else ()):
            if unit_types is None:
                yield data
            else:
                units = data.split(_START_CODE)[1:]
                yield from (unit.rstrip(b"\0") for unit in units if unit and unit[0] in unit_types)
