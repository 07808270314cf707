"""DHF1K's layouts, and the shots of its Hollywood-2 release."""

import numpy as np
import pytest
from PIL import Image

from gazenet.data.dataset import read_dataset
from gazenet.data.dhf1k import compute_skip_seconds, find_annotation_directory, read_dhf1k
from gazenet.data.gaze_table import attach_gaze
from gazenet.errors import InputError

from helpers.clips import write_clip


def write_images(clip_directory, names=("images", "maps", "fixation"), first_number=1):
    """Write three frames to each named directory. Frame i marks the pixel (x, y) = (i, 4)."""
    for name in names:
        (clip_directory / name).mkdir(parents=True)
        for index in range(3):
            pixels = np.zeros((16, 32), np.uint8)
            pixels[4, index] = 255
            Image.fromarray(pixels).save(clip_directory / name / f"{first_number + index:04}.png")


@pytest.mark.parametrize("names", [("training", "val", "testing"), ("Train", "validation", "test")])
def test_read_dataset_reads_every_split_directory(tmp_path, names):
    for name in names:
        write_images(tmp_path / name / "0001")
    assert [item.split for item in read_dataset(tmp_path).items] == ["train", "val", "test"]
    write_images(tmp_path / "extra" / "0002")
    with pytest.raises(InputError, match=r"extra: .*not a split"):
        read_dataset(tmp_path)


def test_read_dhf1k_ignores_class_directories_named_images(tmp_path):
    write_images(tmp_path / "train" / "cat", ("images",))
    assert read_dhf1k(tmp_path) == []


def test_read_dataset_reads_download(tmp_path):
    for number in (600, 601, 701):
        write_clip(tmp_path / "video" / f"{number}.AVI", np.zeros((3, 16, 32), np.uint8), rate=30)
    for number in (600, 601):
        write_images(tmp_path / "annotation" / f"{number:04}", ("maps", "fixation"))
    train, validation, test = attach_gaze(read_dataset(tmp_path)).items
    assert (train.split, validation.split, test.split, test.gaze) == ("train", "val", "test", None)
    assert find_annotation_directory(validation, "maps") == tmp_path / "annotation/0601/maps"
    np.testing.assert_allclose(train.gaze.start, np.arange(3) / 30)
    np.testing.assert_allclose(train.gaze.xy * (32, 16), [[0.5, 4.5], [1.5, 4.5], [2.5, 4.5]])
    write_images(tmp_path / "annotation" / "0002", ("maps", "fixation"))
    with pytest.raises(InputError, match=r"002\.AVI: no such file"):
        read_dataset(tmp_path)


def test_hollywood2_shots_share_group_and_skip_only_start_of_clip(tmp_path):
    for shot, first_number in enumerate((1, 4, 50), 1):
        write_images(tmp_path / "training" / f"actioncliptrain00007_{shot}", first_number=first_number)
    items = read_dataset(tmp_path).items
    assert {item.group for item in items} == {"actioncliptrain00007"}
    assert [compute_skip_seconds(item, 0.4) for item in items] == pytest.approx([0.4, 0.28, 0])


def test_read_dataset_assigns_no_split_to_excerpt_of_one_split(tmp_path):
    for number in (1, 2):
        write_images(tmp_path / "annotation" / f"{number:04}")
    assert [item.split for item in read_dataset(tmp_path).items] == [None, None]
