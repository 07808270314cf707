"""Reader for the paper's gaze release: `samples/<subject>_<video>.avi.txt`, `geometry.txt` and `resolution.txt`.

The layout is taken from a third party's description. The reader is tested on synthetic files only.
"""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl

from gazenet.data.eyetracking.recording import extract_labeled_events, mask_blinks
from gazenet.data.eyetracking.screen import Screen
from gazenet.data.fixations import create_fixation_rows
from gazenet.data.item import Item, find_file
from gazenet.data.media.images import is_hidden
from gazenet.data.tables import mask_out_of_range, read_text
from gazenet.errors import InputError

_SAMPLE_PATTERN = r"^\s*(?<time>\S+)\s+\S+\s+\S+\s+(?<x>\S+)\s+(?<y>\S+)\s+(?<event>\S+)\s*$"


def is_gaze_release(directory: Path) -> bool:
    """Detect the paper's gaze release.

    Args:
        directory: Any path.

    Returns:
        Whether it contains `samples/` and `geometry.txt`.
    """
    return (
        directory.is_dir() and (directory / "samples").is_dir() and bool(find_file(directory, "geometry.txt"))
    )


def read_gaze_release(directory: Path, items: Sequence[Item]) -> pl.DataFrame:
    """Read the release's fixations.

    Args:
        directory: Root of the release.
        items: Clips whose fixations are read.

    Returns:
        The columns of `fixations.csv`, in milliseconds and pixels of each video.

    Raises:
        InputError: If a file is malformed, or none belongs to `items`.
    """
    screen = _read_screen(directory)
    sizes = _read_sizes(directory)
    items_by_key = {key: item for item in items for key in _list_video_keys(item)}
    viewings = []
    for file in sorted((directory / "samples").glob("*_*.txt")):
        subject, video = file.stem.split("_", 1)
        if is_hidden(file) or not (item := items_by_key.get(_get_video_key(video))):
            continue
        info = item.video_info
        size = (info.width, info.height)
        events = _read_events(file)
        xy = screen.normalize_to_frame(
            events[:, 2:], screen.compute_display_size(sizes.get(_get_video_key(video), size))
        )
        viewings.append(create_fixation_rows(item.name, subject, events[:, 0], events[:, 1], xy * size))
    if not viewings:
        raise InputError(f"{directory / 'samples'}: no file is named after a clip, such as {items[0].name}")
    return pl.concat(viewings)


def _get_video_key(video: str) -> str:
    return video.casefold().removesuffix(".avi")


def _list_video_keys(item: Item) -> set[str]:
    """Return the item's possible keys: a file name (Hollywood-2), or a directory and number (UCF Sports)."""
    parts = PurePosixPath(item.name).parts
    return {
        _get_video_key(parts[-1]),
        _get_video_key("_".join(parts[-2:])),
        _get_video_key("_".join(parts[-3:-1])),
    }


def _read_screen(directory: Path) -> Screen:
    path = find_file(directory, "geometry.txt") or directory
    numbers = [float(number) for number in re.findall(r"\d+\.?\d*", read_text(path))]
    if len(numbers) != 5 or not all(1 <= side < 1e5 for side in numbers[3:]):
        raise InputError(
            f"{path}: expected five numbers, ending with the screen's width and height in pixels; got {numbers}"
        )
    return Screen((int(numbers[3]), int(numbers[4])))


def _read_sizes(directory: Path) -> dict[str, tuple[int, int]]:
    """Return the (width, height) by video key that determines the displayed aspect ratio."""
    path = find_file(directory, "resolution.txt")
    rows = re.findall(
        r"^(\S+)\s+([1-9]\d{0,4})\s+([1-9]\d{0,4})\b", read_text(path) if path else "", re.MULTILINE
    )
    return {_get_video_key(name): (int(width), int(height)) for name, width, height in rows}


def _read_events(file: Path) -> np.ndarray:
    lines = pl.Series(read_text(file).split("\n"))
    rows = lines.str.contains(r"^\s*-?\d").arg_true()
    samples = lines[rows].str.extract_groups(_SAMPLE_PATTERN).struct.unnest()
    numbers = mask_out_of_range(
        samples.select(pl.col("time", "x", "y").cast(pl.Float64, strict=False)).to_numpy()
    )
    if len(invalid_rows := rows.filter(np.isnan(numbers[:, 0]))):
        raise InputError(
            f"{file}, line {invalid_rows[0] + 1}: expected time, two pupil sizes, x, y and an event; "
            f"got {lines[invalid_rows[0]][:80]!r}"
        )
    time = numbers[:, 0] / 1e6
    xy = mask_blinks(numbers[:, 1:])
    return extract_labeled_events((samples["event"] == "F").to_numpy(), time, xy)
