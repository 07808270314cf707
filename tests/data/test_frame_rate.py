"""The frame rate of frame directories, from the index or from `--fps`."""

import numpy as np
import pytest
from PIL import Image

from gazenet.data.dataset import read_dataset
from gazenet.data.gaze_table import attach_gaze
from gazenet.errors import InputError

from helpers.cli import run_cli
from helpers.clips import make_sliding_frames, write_clip


def write_frame_directory(directory, frame_count=20):
    directory.mkdir(parents=True)
    for index, frame in enumerate(make_sliding_frames(frame_count, 32, 48)):
        Image.fromarray(frame).save(directory / f"{index}.png")


def write_two_seconds_of_gaze(root):
    rows = "".join(f"clip,1,{250 * index},250,{20 + index},15\n" for index in range(8))
    (root / "fixations.csv").write_text(f"path,subject,start_ms,duration_ms,x,y\n{rows}")


@pytest.mark.parametrize("is_in_index", [True, False])
def test_attach_gaze_keeps_all_fixations_at_the_stated_rate(tmp_path, is_in_index):
    write_frame_directory(tmp_path / "clip")
    write_two_seconds_of_gaze(tmp_path)
    if is_in_index:
        (tmp_path / "index.csv").write_text("path,fps\nclip,10\n")
    (item,) = attach_gaze(read_dataset(tmp_path, fps=None if is_in_index else 10)).items
    assert item.video_info.duration == pytest.approx(2)
    assert len(item.gaze) == 8


@pytest.mark.parametrize("frame_count", [20, 60, 120])
def test_attach_gaze_rejects_an_assumed_rate_that_contradicts_the_gaze(tmp_path, frame_count):
    write_frame_directory(tmp_path / "clip", frame_count)
    write_two_seconds_of_gaze(tmp_path)
    with pytest.raises(InputError, match="state their rate with --fps"):
        attach_gaze(read_dataset(tmp_path))


def test_read_dataset_rejects_a_rate_that_cannot_apply_to_a_video_file(tmp_path):
    write_clip(tmp_path / "clip.avi", make_sliding_frames(10, 32, 48))
    with pytest.raises(InputError, match="fps=10 has no effect"):
        read_dataset(tmp_path, fps=10)
    (tmp_path / "index.csv").write_text("path,fps\nclip.avi,10\n")
    with pytest.raises(InputError, match="25 frames per second, but the index gives fps=10"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("fps", [0, -1, np.inf, np.nan])
def test_read_dataset_rejects_invalid_rate(tmp_path, fps):
    write_frame_directory(tmp_path / "clip", 2)
    with pytest.raises(InputError, match=f"fps must be positive and finite; got {fps}"):
        read_dataset(tmp_path, fps=fps)


def test_predict_gives_a_frame_directory_the_maps_of_the_same_video(tmp_path):
    write_frame_directory(tmp_path / "frames")
    write_clip(
        tmp_path / "video.avi", make_sliding_frames(20, 32, 48), rate=10, codec="png", pixel_format="rgb24"
    )
    inputs = [str(tmp_path / "frames"), str(tmp_path / "video.avi")]
    run_cli("predict", *inputs, "--fps=10", "--overlay=false", "--out", tmp_path / "out")
    actual, expected = (np.load(tmp_path / "out" / f"{name}.npy") for name in ("frames", "video"))
    assert np.abs(actual - expected).sum((1, 2)).max() < 1e-3
