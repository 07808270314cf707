"""Fixation detection in raw gaze samples. Smooth pursuit counts as fixation, so only saccades are detected.

A saccade is a peak in speed relative to the median-filtered velocity. The peak threshold adapts to each
recording's noise, and the saccade extends in both directions until the speed falls below a lower threshold.
"""

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d

from gazenet.data.eyetracking.recording import convert_runs_to_events, estimate_sampling_interval, find_runs

_SMOOTHING_SECONDS = 0.012  # shorter than a small saccade
_PURSUIT_WINDOW_SECONDS = 0.2  # more than twice the duration of a large saccade
_PEAK_SPEED, _EDGE_SPEED = 30.0, 10.0  # lower bounds of the thresholds, in degrees per second
_PEAK_NOISE_FACTOR, _EDGE_NOISE_FACTOR = 5.0, 2.5  # thresholds as multiples of the median speed
_BLINK_MARGIN_SECONDS = 0.02  # eyelid motion distorts the samples before and after a blink
_MAX_DROPOUT_SECONDS = 0.03  # shorter signal losses are interpolated
MIN_FIXATION_SECONDS = 0.04
_MAX_DRIFT_DEGREES = 1.0
_MIN_SEGMENT_SECONDS = 0.08


def detect_fixations(time: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Detect fixations. A smooth pursuit becomes a sequence of fixations, each within about 1° of its samples.

    Args:
        time: (N,) ascending sample times in seconds.
        degrees: (N, 2) gaze positions in degrees of visual angle, NaN where invalid.

    Returns:
        (M, 4) rows of (start, end, x, y), in seconds and degrees.
    """
    sampling_interval = estimate_sampling_interval(time)
    is_invalid = np.isnan(degrees[:, 0])
    if sampling_interval == 0 or is_invalid.all():
        return np.empty((0, 4))

    def count_samples(seconds: float) -> int:
        return min(max(1, round(seconds / sampling_interval)), len(time))

    xy = np.stack([np.interp(time, time[~is_invalid], axis[~is_invalid]) for axis in degrees.T], axis=1)
    smoothed_xy = uniform_filter1d(
        xy, count_samples(_SMOOTHING_SECONDS - sampling_interval / 2) | 1, axis=0, mode="nearest"
    )
    velocity = np.diff(smoothed_xy, axis=0, prepend=smoothed_xy[:1]).T / sampling_interval
    speed = np.hypot(
        *(axis - median_filter(axis, count_samples(_PURSUIT_WINDOW_SECONDS) | 1) for axis in velocity)
    )
    noise = np.median(speed[~is_invalid])

    starts, stops = find_runs(is_invalid, time)
    is_blink = stops - starts > _MAX_DROPOUT_SECONDS / sampling_interval
    blink_mask = maximum_filter1d(
        _convert_runs_to_mask(starts[is_blink], stops[is_blink], len(time)),
        2 * count_samples(_BLINK_MARGIN_SECONDS) + 1,
    )

    starts, stops = find_runs(speed > max(_EDGE_SPEED, _EDGE_NOISE_FACTOR * noise), time)
    cumulative_peaks = np.r_[0, np.cumsum(speed > max(_PEAK_SPEED, _PEAK_NOISE_FACTOR * noise))]
    is_saccade = cumulative_peaks[stops] > cumulative_peaks[starts]
    saccade_mask = _convert_runs_to_mask(starts[is_saccade], stops[is_saccade], len(time))

    starts, stops = find_runs(~blink_mask & ~saccade_mask, time)
    is_fixation = stops - starts >= count_samples(MIN_FIXATION_SECONDS)
    starts, stops = _split_pursuits(
        starts[is_fixation], stops[is_fixation], smoothed_xy, count_samples(_MIN_SEGMENT_SECONDS)
    )
    return convert_runs_to_events(starts, stops, time, xy)


def _convert_runs_to_mask(starts: np.ndarray, stops: np.ndarray, length: int) -> np.ndarray:
    """Return a boolean mask of `length` samples that is true inside each run [start, stop)."""
    edges = np.bincount(starts, minlength=length + 1) - np.bincount(stops, minlength=length + 1)
    return edges.cumsum()[:-1] > 0


def _split_pursuits(
    starts: np.ndarray, stops: np.ndarray, xy: np.ndarray, min_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Bisect runs until their drift is within `_MAX_DRIFT_DEGREES` or a half would be under `min_length`."""
    padded = np.r_[xy, xy[-1:]]
    while True:
        bounds = np.c_[starts, stops].ravel()
        extent = (np.maximum.reduceat(padded, bounds) - np.minimum.reduceat(padded, bounds))[::2]
        # The extent may be twice the drift, because the mean lies near the middle of a run.
        needs_split = (np.hypot(*extent.T) > 2 * _MAX_DRIFT_DEGREES) & (stops - starts >= 2 * min_length)
        if not needs_split.any():
            return starts, stops
        midpoints = (starts + stops)[needs_split] // 2
        starts, stops = np.sort(np.r_[starts, midpoints]), np.sort(np.r_[stops, midpoints])
