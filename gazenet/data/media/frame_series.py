"""The time order of the image files in a directory, from the numbers in their names."""

import re
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from gazenet.data.media.images import list_image_files
from gazenet.errors import InputError

_FLOW_PREFIX = re.compile(r"(flow(_?[xyuv])?|[xy])_\d", re.IGNORECASE)  # written by denseflow and MMAction2
_INTEGER = re.compile(r"([0-9]+)")
# A minus sign starts a word, and a decimal point is the only point in its number.
_DECIMAL = re.compile(r"((?:(?<![^_ =])-)?(?:(?<![0-9.])[0-9]+\.[0-9]+(?!\.?[0-9])|[0-9]+))")
_TIMESTAMP = re.compile(
    r"""(?<!\d)(
        \d{4}(\D)\d\d?\2\d\d?                   # 2024-01-31
        | \d\d([-_:.])\d\d\3\d\d | \d\dh\d\dm\d\d  # 23-59-59, 23h59m59
        | (19|20)\d{6}\D\d{4,}                  # 20240131_235959
        | \d{6}[-_]\d{3} | \d{10}\D\d+          # a time of day or Unix time, then a fraction
    )(?!\d)""",
    re.VERBOSE,
)
_YEAR_LAST_DATE = re.compile(r"(?<!\d)(\d\d?)([-_.])(\d\d?)\2((?:19|20)\d\d)(?!\d)")
_MAX_FRAME_NUMBER = 10**7  # larger numbers are timestamps
_MAX_GAP_FRAMES = 100  # a clip may lack this many frames more than it holds

_Numbers = tuple[int | Decimal, ...]


class FrameSeries(NamedTuple):
    files: list[Path]  # in time order
    positions: np.ndarray  # in frame intervals from the first file; a missing frame number leaves a gap


def read_frame_series(directory: Path) -> FrameSeries:
    """List the frames of a directory in time order, without optical flow images.

    Args:
        directory: Directory of image files.

    Returns:
        The files, and their positions in frame intervals.

    Raises:
        InputError: Unless the file names form exactly one series.
    """
    files = list_image_files(directory)
    frame_files = [file for file in files if not _FLOW_PREFIX.match(file.name)]
    if 3 * len(frame_files) >= len(files):  # at most two flow images per frame
        files = frame_files
    if len(files) < 2:
        return FrameSeries(files, np.arange(len(files)))
    keys = _compute_sort_keys(directory, [file.stem for file in files])
    keys, files = map(list, zip(*sorted(zip(keys, files, strict=True)), strict=True))
    for (key, file), (next_key, next_file) in pairwise(zip(keys, files, strict=True)):
        if key == next_key:
            _raise_multiple_series(directory, file.name, next_file.name)
    return FrameSeries(files, _compute_positions(directory, files, keys))


def _raise_multiple_series(directory: Path, name: str, other_name: str) -> NoReturn:
    raise InputError(
        f"{directory}: holds several series of images, such as {name!r} and {other_name!r}. "
        "Keep one series per directory, numbered in time order."
    )


def _split_names(names: list[str]) -> tuple[list[list[str]], list[_Numbers]]:
    """Return the text between the numbers of each name, and the numbers."""
    tokens = [_DECIMAL.split(name.casefold()) for name in names]
    numbers = [number for parts in tokens for number in parts[1::2]]
    fractions = [number.partition(".")[2] for number in numbers if "." in number]
    # In `clip1.9, clip1.10` the point is a separator, and so is a hyphen that every name has.
    has_separators = (
        len(set(map(len, fractions))) > 1 and any(re.fullmatch(r"[1-9]\d*0", part) for part in fractions)
    ) or all(any(number.startswith("-") for number in parts[1::2]) for parts in tokens)
    if has_separators:
        tokens = [_INTEGER.split(name.casefold()) for name in names]
    values = [tuple(Decimal(text) if "." in text else int(text) for text in parts[1::2]) for parts in tokens]
    return [parts[::2] for parts in tokens], values


def _compute_sort_keys(directory: Path, names: list[str]) -> list[_Numbers]:
    """Return, for each name, the numbers that give its time."""
    texts, numbers = _split_names(names)
    if not any(numbers):
        if len(set(map(len, names))) > 1:  # names of one length, such as `aa` and `ab`, count in letters
            raise InputError(f"{directory}: its images, such as {names[0]!r}, have no frame numbers")
        return [tuple(map(ord, name.casefold())) for name in names]
    if any(text != texts[0] for text in texts):
        return _compute_leading_keys(directory, names, texts, numbers)
    columns = [column for column in zip(*numbers, strict=True) if len(set(column)) > 1]
    if len(columns) < 2:
        return [(number,) for number in columns[0]] if columns else numbers
    unique_columns = [column for column in columns if len(set(column)) == len(names)]
    keys = list(zip(*columns, strict=True))
    _check_date_order(directory, names)
    for column in unique_columns:
        is_counter = max(column) - min(column) == len(names) - 1
        if is_counter:
            return [(number,) for number in column]
    # A leading number that repeats is either part of a timestamp, or the number of a camera or a clip.
    if columns[0] in unique_columns or _starts_with_timestamp(names):
        return keys
    for column in unique_columns:
        if [key for _, key in sorted(zip(column, keys, strict=True))] == sorted(keys):
            return keys
    other_name = next(name for name, key in zip(names, keys, strict=True) if key[0] != keys[0][0])
    _raise_multiple_series(directory, names[0], other_name)


def _compute_leading_keys(
    directory: Path, names: list[str], texts: list[list[str]], numbers: list[_Numbers]
) -> list[_Numbers]:
    """Order names that differ in text after their frame number, such as `001_walk` and `002_run`."""
    for name, text, values in zip(names, texts, numbers, strict=True):
        if text[0] != texts[0][0] or not values:
            _raise_multiple_series(directory, names[0], name)
    length = 1
    while length < min(map(len, numbers)) and len({values[:length] for values in numbers}) == 1:
        length += 1
    return [values[length - 1 : length] for values in numbers]


def _starts_with_timestamp(names: list[str]) -> bool:
    """Return whether the names are identical up to a date or a time of day."""
    matches = [_TIMESTAMP.search(name) for name in names]
    return all(matches) and len({match.string[: match.start()] for match in matches if match}) == 1


def _check_date_order(directory: Path, names: list[str]) -> None:
    dates = [match.group(1, 3, 4) for name in names if (match := _YEAR_LAST_DATE.search(name))]
    if len(dates) == len(names) and sum(len(set(column)) > 1 for column in zip(*dates, strict=True)) > 1:
        raise InputError(
            f"{directory}: the order of day and month in names such as {names[0]!r} is ambiguous. "
            "Number the frames, or write dates as YYYY-MM-DD."
        )


def _compute_positions(directory: Path, files: list[Path], keys: list[_Numbers]) -> np.ndarray:
    """Keep the gaps in a frame counter, so that later frames stay aligned with gaze."""
    consecutive = np.arange(len(files))
    if not all(len(key) == 1 and isinstance(key[0], int) and abs(key[0]) < _MAX_FRAME_NUMBER for key in keys):
        return consecutive
    numbers = np.array(keys)[:, 0]
    steps = np.diff(numbers)
    stride = np.sort(steps)[(len(steps) - 1) // 2]
    is_clock_time = stride < 60 and numbers[-1] >= 100 and (numbers % 100 < 60).all()  # 115959, 120000
    if (steps % stride).any() or is_clock_time:
        return consecutive
    positions = (numbers - numbers[0]) // stride
    if positions[-1] > _MAX_GAP_FRAMES + 2 * len(files):
        index = steps.argmax()
        raise InputError(
            f"{directory}: most frames are missing: {files[index].name} is followed by "
            f"{files[index + 1].name}. Keep one series per directory, numbered in time order."
        )
    return positions
