"""The units and columns of `fixations.csv`."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazenet.data.dataset import read_dataset
from gazenet.data.gaze_table import attach_gaze
from gazenet.errors import InputError

from helpers.clips import write_clip

WIDTH, HEIGHT, RATE = 640, 360, 60
X, Y, START, DURATION = map(pl.col, ("x", "y", "start_ms", "duration_ms"))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("gaze")
    write_clip(root / "a.avi", np.zeros((4 * RATE, HEIGHT, WIDTH), np.uint8), RATE)
    return read_dataset(root)


def create_rows(seed=0, center=(0.5, 0.45), deviation=0.16):
    """Return 12 consecutive fixations of each of 20 viewers."""
    generator = np.random.default_rng(seed)
    durations = generator.uniform(200, 380, (20, 12))
    starts = (durations + 30).cumsum(1) - durations - 30
    x, y = (generator.normal(center, deviation, (240, 2)).clip(0.01, 0.99) * (WIDTH, HEIGHT)).T
    columns = {"subject": np.arange(240) // 12, "start_ms": starts.ravel(), "duration_ms": durations.ravel()}
    return pl.DataFrame(columns | {"x": x, "y": y}).with_columns(path=pl.lit("a.avi"))


def load_gaze(dataset, rows):
    rows.write_csv(dataset.root / "fixations.csv")
    return attach_gaze(dataset).items[0].gaze


@pytest.mark.parametrize(
    ("conversions", "message_pattern"),
    [
        ([X / WIDTH * 100, Y / HEIGHT * 100], "in per cent"),
        ([X / WIDTH * 38.4, Y / WIDTH * 38.4], "in degrees"),
        ([(X - WIDTH / 2) / 17, (Y - HEIGHT / 2) / 17], "offsets from its center"),
        ([X / 2, Y / 2], "lower resolution"),
        ([X * 1.3, Y * 1.3], "not of the screen"),
        ([START * RATE / 1000, DURATION * RATE / 1000], "in frames"),
        ([START * RATE / 1000], "in frames"),
        ([DURATION * RATE / 1000], "in frames"),
        ([START / 10, DURATION / 10], "Give milliseconds"),
    ],
)
def test_attach_gaze_rejects_other_units(dataset, conversions, message_pattern):
    with pytest.raises(InputError, match=rf"fixations\.csv.*{message_pattern}"):
        load_gaze(dataset, create_rows().with_columns(conversions))


@settings(max_examples=10)
@given(st.integers(0, 1000), st.tuples(st.floats(0.2, 0.85), st.floats(0.25, 0.85)), st.floats(0, 0.04))
def test_attach_gaze_accepts_gaze_in_one_region(dataset, seed, center, deviation):
    assert len(load_gaze(dataset, create_rows(seed, center, deviation))) > 230


def test_attach_gaze_accepts_one_row_per_frame_of_a_short_period(dataset):
    rows = create_rows().with_columns(start_ms=pl.int_range(240) % 12 * 1000 / RATE, duration_ms=1000 / RATE)
    assert len(load_gaze(dataset, rows)) == 240


@settings(max_examples=10)
@given(st.floats(1, 4000), st.floats(1, 4000))
def test_frame_size_columns_give_the_unit(dataset, width, height):
    rows = create_rows()
    scaled = rows.with_columns(X / WIDTH * width, Y / HEIGHT * height, frame_width=width, frame_height=height)
    np.testing.assert_allclose(load_gaze(dataset, scaled).xy, load_gaze(dataset, rows).xy)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("unit", ["deg", "deg"]),
        ("event", ["fixation", "saccade"]),
        ("valid", ["0", "1"]),
        ("eye", ["left", "right"]),
        ("trial_id", ["1", "2"]),
        ("tasks", ["free", "free"]),
        ("split", ["train", "test"]),
        ("frame_width", ["640", "640"]),
    ],
)
def test_attach_gaze_rejects_column_that_would_change_results(dataset, name, values):
    with pytest.raises(InputError, match=name):
        load_gaze(dataset, create_rows().with_columns(pl.Series(name, values * 120)))


def test_attach_gaze_names_unused_columns(dataset, caplog):
    rows = create_rows().with_columns(pupil=X, trial=pl.col("subject"), unit=pl.lit("px"), note_eye=Y)
    assert len(load_gaze(dataset, rows)) == 240
    assert "'pupil', 'trial', 'unit', 'note_eye'" in caplog.text


def test_attach_gaze_merges_spellings_of_one_name(dataset):
    spellings = {"path": ["a.avi", "A.avi\u200b"], "task": ["free view", "Free\u00a0view."]}
    rows = create_rows().with_columns(pl.Series(name, values * 120) for name, values in spellings.items())
    assert load_gaze(dataset, rows).task.tolist() == ["free view"] * 240
