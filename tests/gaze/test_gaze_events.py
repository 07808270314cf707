"""Fixation detection and screen geometry. Gaze is synthetic, except in tests that take `real_data`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from gazenet.data.eyetracking.recording import extract_labeled_events, merge_eyes
from gazenet.data.eyetracking.screen import Screen
from gazenet.data.tables import read_table
from gazenet.gaze.events import detect_fixations

NAN = np.nan


def create_synthetic_gaze(rate, noise):
    """Return a fixation, a saccade, a fixation with a blink, a saccade and a pursuit at 10° per second."""
    time = np.arange(3 * rate) / rate
    x = np.interp(time, [0, 0.5, 0.54, 2, 2.04, 3], [5, 5, 15, 15, 8, 17.6])
    xy = np.c_[x, np.full(len(x), 3.0)] + np.random.default_rng(0).normal(0, noise, (len(x), 2))
    xy[(time >= 1.2) & (time < 1.35)] = NAN
    return time, xy, x


@pytest.mark.parametrize(("rate", "noise"), [(60, 0.1), (250, 0.1), (500, 0.02), (2000, 0.01)])
def test_detect_fixations_splits_at_saccades_and_blinks_and_tracks_pursuit(rate, noise):
    time, xy, true_x = create_synthetic_gaze(rate, noise)
    events = detect_fixations(time, xy)
    np.testing.assert_allclose(events[:3, :2], [[0, 0.5], [0.54, 1.2], [1.35, 2]], atol=0.04)
    np.testing.assert_allclose(events[:3, 2:], [[5, 3], [15, 3], [15, 3]], atol=0.1)
    is_pursuit = time > 2.1
    active_events = events[np.searchsorted(events[:, 0], time[is_pursuit], side="right") - 1]
    assert (time[is_pursuit] < active_events[:, 1]).all()
    assert np.abs(active_events[:, 2] - true_x[is_pursuit]).max() < 1.1


@given(
    st.lists(st.tuples(st.integers(0, 40), st.sampled_from([0.0, 0.01, 9.0, NAN])), min_size=1, max_size=99)
)
def test_detect_fixations_returns_finite_ordered_events(samples):
    steps, x = np.array(samples).T
    events = detect_fixations(steps.cumsum() / 1000, np.c_[x, x])
    assert np.isfinite(events).all()
    assert (events[:, 1] > events[:, 0]).all()
    assert (np.diff(events[:, 0]) >= 0).all()


def test_extract_labeled_events_splits_at_gaps():
    time = np.array([0, 1, 2, 3, 4, 50, 51.0])
    xy = np.array([[1, 1], [3, 5], [9, 9], [4, 4], [NAN, NAN], [6, 6], [8, 8]])
    events = extract_labeled_events(np.array([1, 1, 0, 1, 1, 1, 1], dtype=bool), time, xy)
    np.testing.assert_allclose(events, [[0, 2, 2, 3], [3, 4, 4, 4], [50, 52, 7, 7]])


def test_merge_eyes_keeps_position_when_one_eye_is_missing():
    left = np.array([[10, 0], [10, 0], [NAN, NAN], [NAN, NAN]])
    right = np.array([[14, 2], [NAN, NAN], [14, 2], [NAN, NAN]])
    np.testing.assert_allclose(merge_eyes([left, right]), [[12, 1], [12, 1], [12, 1], [NAN, NAN]])


@pytest.mark.parametrize(
    ("video", "placement", "point"),
    [
        ((640, 360), "fit", (1080, 247.5)),  # 1440x810, below a 45 px letterbox bar
        ((300, 600), "fit", (832.5, 225)),  # 450x900, right of a 495 px pillarbox bar
        ((640, 360), "native", (880, 360)),
        ((640, 360), "stretch", (1080, 225)),
    ],
)
def test_screen_normalizes_off_center_point_for_each_placement(video, placement, point):
    screen = Screen((1440, 900))
    np.testing.assert_allclose(
        screen.normalize_to_frame(np.array(point), screen.compute_display_size(video, placement)),
        [0.75, 0.25],
    )


def test_screen_visual_angle_uses_displayed_video_width():
    screen = Screen((2000, 1000), width_cm=200, distance_cm=50)
    assert screen.compute_visual_angle(screen.compute_display_size((300, 300))) == pytest.approx(90)


def test_detect_fixations_agrees_with_lund_coders(real_data):
    screen = Screen((1024, 768), 38, 67)
    kappas = []
    for path in sorted((real_data / "eye-trackers" / "lund").glob("*.csv")):
        table = read_table(path, ["time_us"])
        time = table.parse_numbers("time_us") / 1e6
        xy = np.c_[table.parse_numbers("x"), table.parse_numbers("y")]
        xy[(xy == 0).all(axis=1)] = NAN
        events = detect_fixations(time, xy * screen.compute_visual_angle(np.array([1024, 768])) / 1024)
        is_fixation = ((events[:, 0] <= time[:, None]) & (time[:, None] < events[:, 1])).any(axis=1)
        for coder in ("coder_ra", "coder_mn"):
            kappas.append(cohen_kappa_score(is_fixation, np.isin(table.parse_numbers(coder), [1, 4])))
    print(f"Cohen's kappa: {np.mean(kappas):.3f}")
    assert np.mean(kappas) >= 0.75
