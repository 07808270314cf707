"""`gazenet predict` end to end, on synthetic data."""

import numpy as np
import pytest
import torch

import gazenet

from helpers.cli import assert_cli_error, read_csv_rows, run_cli
from helpers.clips import make_sliding_frames, write_clip
from helpers.paths import FORMAT_1
from helpers.recognition import SMALL_VOCABULARY


@pytest.mark.parametrize(("frame_count", "rate"), [(1, 25), (2, 25), (45, 60), (9, 10)])
def test_predict_writes_one_map_per_decoded_frame(tmp_path, frame_count, rate):
    run_cli(
        "predict", write_clip(tmp_path / "a.avi", make_sliding_frames(frame_count), rate), "--out", tmp_path
    )
    maps = np.load(tmp_path / "a.npy")
    np.testing.assert_allclose(maps.sum((1, 2)), np.ones(frame_count), rtol=1e-5)
    assert len(gazenet.read_video(tmp_path / "a.mp4")) == frame_count


def test_predict_overwrites_neither_inputs_nor_other_results(tmp_path):
    first_clip = write_clip(tmp_path / "a" / "clip.mp4", make_sliding_frames(2))
    second_clip = write_clip(tmp_path / "b" / "clip.mp4", make_sliding_frames(3))
    input_bytes = first_clip.read_bytes()
    assert_cli_error("is an input", "predict", first_clip, "--out", first_clip.parent)
    assert first_clip.read_bytes() == input_bytes

    run_cli("predict", first_clip, second_clip, "--out", tmp_path / "both")
    assert [len(np.load(tmp_path / "both" / f"{name}_clip.npy")) for name in "ab"] == [2, 3]

    run_cli("predict", first_clip, "--out", tmp_path / "one")
    output_paths = [tmp_path / "one" / name for name in ("clip.npy", "clip.mp4")]
    expected = [path.read_bytes() for path in output_paths]
    assert_cli_error("not from this input", "predict", second_clip, "--out", tmp_path / "one")
    assert [path.read_bytes() for path in output_paths] == expected


def test_predict_replaces_the_maps_of_another_model_only_with_overwrite(demo_clips, trained_run, tmp_path):
    clip = next(demo_clips.rglob("*.mp4"))
    output_directory = tmp_path / "maps"
    stored = torch.load(trained_run / "model.pt")
    del stored["recognizer"]
    other_model = tmp_path / "other.pt"
    torch.save(stored, other_model)
    for _ in range(2):
        run_cli("predict", clip, "--out", output_directory, "--overlay", "false")
    maps_path = output_directory / f"{clip.stem}.npy"
    original_bytes = maps_path.read_bytes()
    assert_cli_error(
        "not from this input and model", "predict", clip, "--model", other_model, "--out", output_directory
    )
    assert maps_path.read_bytes() == original_bytes
    run_cli(
        "predict",
        clip,
        "--model",
        other_model,
        "--out",
        output_directory,
        "--overwrite",
        "true",
        "--overlay",
        "false",
    )
    assert maps_path.read_bytes() != original_bytes


def test_predict_gives_no_action_label_to_an_input_without_motion(tmp_path):
    inputs = [
        write_clip(tmp_path / "black.mp4", np.zeros((20, 32, 48), np.uint8)),
        write_clip(tmp_path / "one_frame.mp4", make_sliding_frames(1, 32, 48)),
        FORMAT_1 / "synthetic_wave.png",
        FORMAT_1 / "synthetic_wave.mp4",
    ]
    run_cli("predict", *inputs, "--model", FORMAT_1, "--out", tmp_path / "out")
    rows = read_csv_rows(tmp_path / "out" / "predictions.csv")
    assert [(row["label"], row["flag"]) for row in rows] == [("", "no motion")] * 3 + [("wave", "")]


def test_predict_takes_the_fixations_of_a_gaze_model_from_the_gaze_option(demo_clips, tmp_path):
    run_directory = tmp_path / "run"
    run_cli(
        "train",
        "--data",
        demo_clips,
        "--out",
        run_directory,
        "--cuboids.operator",
        "fixations",
        *SMALL_VOCABULARY,
    )
    decisions = read_csv_rows(run_directory / "decisions.csv")
    clips = [demo_clips / row["path"] for row in decisions]
    arguments = "predict", *clips, "--model", run_directory, "--out", tmp_path / "out"
    assert_cli_error("--gaze", *arguments)
    run_cli(*arguments, "--gaze", demo_clips)
    predictions = read_csv_rows(tmp_path / "out" / "predictions.csv")
    assert [(row["label"], row["flag"]) for row in predictions] == [
        (row["predicted"], "") for row in decisions
    ]
