"""Vendor-independent representation of one eye-tracking trial, and the operations that readers share.

Times are seconds on the tracker's clock. Positions are (x, y) in the recording's `CoordinateSystem`, NaN for
invalid samples. Events are fixations, as rows of (start, end, x, y) over the half-open interval [start, end).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gazenet.data.eyetracking.screen import CoordinateSystem, MediaRectangle, Screen

_MAX_GAP_INTERVALS = 5
_MAX_BRIDGED_SECONDS = 0.075  # a longer signal loss ends a fixation; the default of Tobii's gap fill-in


class Message(NamedTuple):
    """A line that the experiment wrote to the tracker's log."""

    time: float
    text: str


class Samples(NamedTuple):
    """Ascending (N,) times and (N, 2) positions."""

    time: np.ndarray
    xy: np.ndarray


NO_SAMPLES = Samples(np.empty(0), np.empty((0, 2)))


@dataclass(frozen=True, eq=False)
class Recording:
    """Samples, events and metadata of one trial. Text fields are empty where the file states nothing.

    Attributes:
        source: The export.
        samples: Gaze of the selected eyes, averaged. Empty in an export of events.
        events: (M, 4) fixations reported by the tracker, or None if the file has no classification.
        start: Time at which the trial starts.
        time_unit: Unit of the file's times, before their conversion to seconds.
        trial: Identifier of the trial within the file.
        subject: The viewer, from a column.
        default_subject: The viewer, from a header or a sidecar file. A file name that gives both the viewer and
            the clip takes precedence.
        stimulus: Name of the clip or image.
        messages: The trial's messages.
        coordinates: Unit, origin and direction of the positions.
        screen: Geometry of the display.
        media: Rectangle of the stimulus on the screen.
        displayed_frames: (time, frame index) pairs: the video frame that was on the screen at that time.
    """

    source: Path
    samples: Samples
    events: np.ndarray | None
    start: float
    time_unit: str
    trial: str = ""
    subject: str = ""
    default_subject: str = ""
    stimulus: str = ""
    messages: Sequence[Message] = ()
    coordinates: CoordinateSystem = field(default_factory=CoordinateSystem)
    screen: Screen = field(default_factory=Screen)
    media: MediaRectangle | None = None
    displayed_frames: Sequence[tuple[float, int]] = ()

    def __str__(self) -> str:
        return f"{self.source}, trial {self.trial}" if self.trial else str(self.source)

    def crop_interval(self, start: float, stop: float) -> "Recording":
        """Return the part within [start, stop). Fixations that cross a bound are shortened."""
        rows = slice(*np.searchsorted(self.samples.time, [start, stop]))
        events = self.events
        if events is not None:
            events = events[(events[:, 1] > start) & (events[:, 0] < stop)]
            events[:, :2] = events[:, :2].clip(start, stop)
        return replace(
            self,
            samples=Samples(self.samples.time[rows], self.samples.xy[rows]),
            events=events,
            start=max(start, self.start),
            messages=[message for message in self.messages if start <= message.time < stop],
        )

    def split_at_messages(self, pattern: str) -> list["Recording"]:
        """Return one trial from each message that matches `pattern` to the next, or only `self` if none does."""
        starts = sorted(time for time, text in self.messages if re.match(pattern, text))
        return [
            replace(self.crop_interval(start, stop), start=start)
            for start, stop in zip(starts, [*starts[1:], np.inf], strict=False)
        ] or [self]


def is_blink(xy: np.ndarray) -> np.ndarray:
    """Return which of (N, 2) positions are (0, 0) or (-1, -1), the values that trackers write for signal loss."""
    x, y = xy.T
    return (x == y) & ((x == 0) | (x == -1))


def mask_blinks(xy: np.ndarray, is_zero_valid: bool = False) -> np.ndarray:
    """Return (N, 2) positions with NaN in each partly missing sample, and each blink unless `is_zero_valid`."""
    is_invalid = np.isnan(xy[:, 0] + xy[:, 1]) | (is_blink(xy) & (not is_zero_valid))
    return np.where(is_invalid[:, None], np.nan, xy)


def mask_intervals(samples: Samples, intervals: np.ndarray) -> None:
    """Invalidate, in place, the samples within each of (M, 2) intervals [start, end)."""
    for start, stop in np.searchsorted(samples.time, intervals):
        samples.xy[start:stop] = np.nan


def merge_eyes(eyes: Sequence[np.ndarray]) -> np.ndarray:
    """Average one or two eyes. A monocular sample is shifted by half the median disparity to avoid a jump."""
    if len(eyes) == 1:
        return eyes[0]
    left, right = eyes
    merged = (left + right) / 2
    is_monocular = np.isnan(merged[:, 0])
    if is_monocular.all():
        return np.fmax(left, right)
    offset = [np.median((right[:, axis] - left[:, axis])[~is_monocular]) / 2 for axis in range(2)]
    merged[is_monocular] = np.fmax(left[is_monocular] + offset, right[is_monocular] - offset)
    return merged


def merge_eye_samples(eyes: Sequence[Samples]) -> Samples:
    """Average one or two eyes at the sample times of the one with more samples."""
    primary, *others = sorted(eyes, key=lambda samples: -len(samples.time))
    if not others or not len(others[0].time):
        return primary
    time, xy = others[0]
    if not np.array_equal(time, primary.time):
        nearest = np.searchsorted((time[1:] + time[:-1]) / 2, primary.time)
        is_simultaneous = np.abs(time[nearest] - primary.time) <= estimate_sampling_interval(primary.time)
        xy = np.where(is_simultaneous[:, None], xy[nearest], np.nan)
    return Samples(primary.time, merge_eyes([primary.xy, xy]))


def merge_eye_events(eyes: Sequence[np.ndarray]) -> np.ndarray:
    """Merge the ascending (M, 4) fixations of one or two eyes.

    Those of the better-tracked eye are averaged with the other eye's at their midpoint. The other eye's are
    added where they overlap none of them.
    """
    primary, *others = sorted(eyes, key=lambda events: -np.nansum(events[:, 1] - events[:, 0]))
    if not others or not len(others[0]):
        return primary
    secondary = others[0]
    midpoints = primary[:, :2].mean(axis=1)
    partners = secondary[(np.searchsorted(secondary[:, 0], midpoints, side="right") - 1).clip(min=0)]
    is_paired = (partners[:, 0] <= midpoints) & (midpoints < partners[:, 1])
    is_isolated = np.searchsorted(primary[:, 0], secondary[:, 1]) == np.searchsorted(
        primary[:, 1], secondary[:, 0], side="right"
    )
    events = np.r_[primary, secondary[is_isolated]]
    missing = np.full((is_isolated.sum(), 2), np.nan)
    events[:, 2:] = merge_eyes(
        [
            np.r_[primary[:, 2:], missing],
            np.r_[np.where(is_paired[:, None], partners[:, 2:], np.nan), secondary[is_isolated, 2:]],
        ]
    )
    return sort_events(events)


def sort_events(events: np.ndarray) -> np.ndarray:
    """Return (M, 4) events in order of their start."""
    return events[np.argsort(events[:, 0], kind="stable")]


def estimate_sampling_interval(time: np.ndarray) -> float:
    """Estimate the sampling interval.

    Args:
        time: (N,) sample times.

    Returns:
        The median positive difference of consecutive times, or 0 if there is none.
    """
    intervals = np.diff(time)
    return float(np.median(intervals[intervals > 0])) if (intervals > 0).any() else 0.0


def find_runs(labels: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find runs of samples with one nonzero label. A gap of over `_MAX_GAP_INTERVALS` sampling intervals ends a run.

    Args:
        labels: (N,) booleans or integers.
        time: (N,) sample times.

    Returns:
        Start indices and exclusive stop indices.
    """
    mask = labels != 0
    continues_run = (labels[1:] == labels[:-1]) & (
        np.diff(time) <= _MAX_GAP_INTERVALS * estimate_sampling_interval(time)
    )
    starts = np.flatnonzero(mask & np.r_[True, ~continues_run])
    stops = np.flatnonzero(mask & np.r_[~continues_run, True]) + 1
    return starts, stops


def average_positions(xy: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the (M, 2) mean of the valid positions in each index range [start, stop), or NaN if it has none."""
    is_valid = ~np.isnan(xy[:, :1])
    sums = np.zeros((len(xy) + 1, 3))
    sums[:-1, :2] = np.where(is_valid, xy, 0)
    sums[:-1, 2:] = is_valid
    sums = np.add.reduceat(sums, np.c_[starts, stops].ravel())[::2]
    has_samples = (stops > starts)[:, None] & (sums[:, 2:] > 0)
    return np.where(has_samples, sums[:, :2] / sums[:, 2:].clip(min=1), np.nan)


def locate_fixations(intervals: np.ndarray, samples: Samples) -> np.ndarray:
    """Return (M, 4) events for (M, 2) `intervals`, each at the mean position of its samples."""
    return np.c_[intervals, average_positions(samples.xy, *np.searchsorted(samples.time, intervals.T - 1e-6))]


def convert_runs_to_events(
    starts: np.ndarray, stops: np.ndarray, time: np.ndarray, xy: np.ndarray
) -> np.ndarray:
    """Convert runs of samples to events.

    Args:
        starts: (M,) start index of each run.
        stops: (M,) exclusive stop index of each run.
        time: (N,) sample times.
        xy: (N, 2) positions.

    Returns:
        (M, 4) events, each at the mean position of its valid samples.
    """
    return np.c_[
        time[starts], time[stops - 1] + estimate_sampling_interval(time), average_positions(xy, starts, stops)
    ]


def extract_labeled_events(labels: np.ndarray, time: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Convert a tracker's per-sample classification to fixations.

    Args:
        labels: (N,) values that are zero outside fixations, and change between adjacent fixations.
        time: (N,) sample times.
        xy: (N, 2) positions. Invalid samples give no position, and a long run of them splits a fixation.

    Returns:
        (M, 4) events, without those whose samples are mostly invalid.
    """
    labels = labels.copy()
    starts, stops = find_runs(np.isnan(xy[:, 0]), time)
    is_long = (stops - starts) * estimate_sampling_interval(time) > _MAX_BRIDGED_SECONDS
    for start, stop in zip(starts[is_long], stops[is_long], strict=True):
        labels[start:stop] = 0
    starts, stops = find_runs(labels, time)
    valid_counts = np.r_[0, np.cumsum(~np.isnan(xy[:, 0]))]
    is_mostly_valid = 2 * (valid_counts[stops] - valid_counts[starts]) > stops - starts
    return convert_runs_to_events(starts[is_mostly_valid], stops[is_mostly_valid], time, xy)
