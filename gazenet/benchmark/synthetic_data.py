"""Synthetic video for the benchmark: single clips, and a data set of Hollywood-2's shape."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import polars as pl
import torch
import torch.nn.functional as F

from gazenet.data.fixations import FIXATION_COLUMNS
from gazenet.data.media.video import Size
from gazenet.data.media.video_writer import open_video_writer
from gazenet.data.tables import write_table
from gazenet.ops.threads import map_in_threads

FRAME_RATE = 25
# Hollywood-2: 823 training and 884 test clips of 12 classes, 487,000 frames, MPEG-4 at about 2 Mbit/s.
CLIP_COUNT = 1707
_TRAIN_FRACTION = 823 / CLIP_COUNT
_CLASS_COUNT = 12
FILM_SIZE = (304, 720)
_BIT_RATE = 2_000_000
_SHOT_LENGTH = 57  # frames
_SHOTS_PER_CLIP = (2, 9)  # half-open range
_SHOTS_PER_CLASS = 8
_CLASS_SHOT_PROBABILITY = 0.3
_FLASH_SIDE, _FLASH_LENGTH = 10, 5
_FILM_FLASH_COUNT = 4  # gives about the paper's 27 Harris corners a frame
_VIEWER_COUNT = 16
_FIXATION_MS = 380


def render_frames(
    size: Size, frame_count: int, seed: int = 0, speed: float = 0.04, flash_count: int = 0
) -> Iterator[np.ndarray]:
    """Yield RGB frames of textured blocks that circle over a still texture, at `speed` radians a frame.

    In each frame, `flash_count` short-lived white squares appear, which are space-time corners.
    """
    generator = torch.Generator().manual_seed(seed)
    height, width = size
    layers = (
        F.interpolate(torch.randn(2, 3, height // n, width // n, generator=generator), size, mode="bicubic")
        for n in (3, 9, 27)
    )
    textures = (128 + 30 * torch.stack(list(layers)).sum(0)).clamp(0, 255).byte()
    background, foreground = textures.permute(0, 2, 3, 1).contiguous().numpy()
    side = min(size) // 3
    flashes = np.random.default_rng(seed).integers(size, size=(frame_count, flash_count, 2))
    for t in range(frame_count):
        frame = background.copy()
        for k in range(4):
            angle = speed * t * (-1) ** k + 1.7 * k + seed
            top = int((height - side) * (1 + np.sin(angle)) / 2)
            left = int((width - side) * (1 + 0.6 * np.cos(angle)) / 2)
            frame[top : top + side, left : left + side] = foreground[:side, 9 * k : 9 * k + side]
        for top, left in flashes[max(0, t + 1 - _FLASH_LENGTH) : t + 1].reshape(-1, 2):
            frame[top : top + _FLASH_SIDE, left : left + _FLASH_SIDE] = 255
        yield frame


def write_synthetic_clip(path: Path, size: Size, frame_count: int, seed: int = 0) -> Path:
    """Encode the frames of `render_frames` to `path`, and return `path`."""
    with open_video_writer(path, size, FRAME_RATE, thread_count=torch.get_num_threads()) as write_frame:
        for t, frame in enumerate(render_frames(size, frame_count, seed)):
            write_frame(frame, t / FRAME_RATE)
    return path


def concatenate_clips(sources: list[Path], path: Path) -> int:
    """Join clips of one encoding without decoding them, and return the frame count."""
    frame_count = 0
    with av.open(str(path), "w") as output:
        for source in sources:
            with av.open(str(source)) as container:
                if not output.streams.video:
                    stream = output.add_stream_from_template(container.streams.video[0])
                    stream.time_base = Fraction(1, FRAME_RATE)
                for packet in container.demux(video=0):
                    if packet.size:
                        packet.stream, packet.time_base = stream, Fraction(1, FRAME_RATE)
                        packet.pts, packet.dts, packet.duration = frame_count, frame_count, 1
                        output.mux(packet)
                        frame_count += 1
    return frame_count


def write_film_dataset(directory: Path, clip_count: int) -> int:
    """Write labeled clips with gaze, and return their total frame count.

    A clip joins random shots from a pool, which is far faster than encoding every frame. The speed of a shot's
    blocks depends on its class.
    """
    generator = np.random.default_rng(0)
    class_count = min(_CLASS_COUNT, max(2, clip_count // 8))
    shot_directory = directory / ".shots"
    shot_directory.mkdir(parents=True)

    def encode_shot(index: int) -> Path:
        speed = 0.02 + 0.002 * (index % class_count)
        return _write_mpeg4(
            shot_directory / f"{index}.avi",
            render_frames(FILM_SIZE, _SHOT_LENGTH, index, speed, _FILM_FLASH_COUNT),
        )

    shot_indices = range(class_count * _SHOTS_PER_CLASS)
    shots = list(map_in_threads(encode_shot, shot_indices, torch.get_num_threads(), torch.device("cpu")))
    index_rows, fixations = [], []
    total_frame_count = 0
    for index in range(clip_count):
        name = f"{index:04}.avi"
        label = index % class_count
        # Hollywood-2 has clips with two labels, so its protocol reports mean average precision.
        labels = [label, (label + 1) % class_count] if index % 10 == 9 else [label]
        shot_count = generator.integers(*_SHOTS_PER_CLIP)
        shot_classes = np.where(
            generator.random(shot_count) < _CLASS_SHOT_PROBABILITY,
            label,
            generator.integers(class_count, size=shot_count),
        )
        selected_shots = shot_classes + class_count * generator.integers(_SHOTS_PER_CLASS, size=shot_count)
        frame_count = concatenate_clips([shots[shot] for shot in selected_shots], directory / name)
        split = "train" if index < _TRAIN_FRACTION * clip_count else "test"
        index_rows.append((name, "|".join(f"class {class_index}" for class_index in labels), split))
        fixations.append(_simulate_fixations(name, frame_count, generator))
        total_frame_count += frame_count
    write_table(directory / "index.csv", ("path", "label", "split"), index_rows)
    pl.concat(fixations).write_csv(directory / "fixations.csv", float_precision=1)
    return total_frame_count


def _write_mpeg4(path: Path, frames: Iterator[np.ndarray]) -> Path:
    """Encode RGB `frames` with Hollywood-2's codec and bit rate, and return `path`."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", FRAME_RATE)
        stream.cctx.height, stream.cctx.width = FILM_SIZE
        stream.cctx.bit_rate, stream.cctx.thread_count = _BIT_RATE, 1
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_numpy_buffer(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def _simulate_fixations(name: str, frame_count: int, generator: np.random.Generator) -> pl.DataFrame:
    """Return consecutive fixations of each viewer, scattered around the frame's center."""
    starts = np.arange(0, 1000 * frame_count // FRAME_RATE - _FIXATION_MS, _FIXATION_MS)
    viewers = np.arange(_VIEWER_COUNT).repeat(len(starts))
    x, y = (generator.beta(5, 5, (len(viewers), 2)) * FILM_SIZE[::-1]).T
    columns = name, viewers, np.tile(starts, _VIEWER_COUNT), _FIXATION_MS, x, y
    return pl.DataFrame(dict(zip(FIXATION_COLUMNS, columns, strict=True)))
