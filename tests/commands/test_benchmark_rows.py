"""The rows of `gazenet benchmark`, and the synthetic data that it generates."""

import itertools
from types import SimpleNamespace

import cv2

from gazenet.benchmark import timing, video
from gazenet.benchmark.synthetic_data import write_film_dataset
from gazenet.data.dataset import read_dataset
from gazenet.data.gaze_table import attach_gaze
from gazenet.data.media.video import iter_frames

from helpers.cli import read_metrics, run_cli


def test_benchmark_reports_the_fastest_run_of_a_step_and_of_its_peer(tmp_path, monkeypatch):
    clock = SimpleNamespace(seconds=0.0)

    def add_durations(function, durations_seconds):
        durations = itertools.cycle(durations_seconds)

        def call_and_advance_clock(*arguments):
            clock.seconds += next(durations)
            return function(*arguments)

        return call_and_advance_clock

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    monkeypatch.setattr(video, "dense_sift", add_durations(video.dense_sift, [0.25, 0.125, 0.5]))
    monkeypatch.setattr(cv2, "SIFT_create", add_durations(cv2.SIFT_create, [1.0, 0.75, 0.5]))
    run_cli("benchmark", "--steps", "[sift]", "--out", tmp_path)
    assert read_metrics(tmp_path)["rows"] == [
        {"name": "dense SIFT 256x256", "ms": 125, "peer": "OpenCV SIFT", "peer_ms": 500, "speedup": 4}
    ]


def test_write_film_dataset_gives_distinct_labeled_clips_with_gaze(tmp_path):
    frame_count = write_film_dataset(tmp_path, 10)
    items = attach_gaze(read_dataset(tmp_path)).items
    assert sum(1 for item in items for _ in iter_frames(item.path)) == frame_count
    assert len({item.fingerprint for item in items}) == 10
    assert [item.split for item in items] == ["train"] * 5 + ["test"] * 5
    assert {len(item.labels) for item in items} == {1, 2}
    assert all(len(set(item.gaze.subject)) == 16 for item in items)
