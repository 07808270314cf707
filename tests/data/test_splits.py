"""Folds, class selection, and the splits of published datasets."""

import shutil
from collections import Counter

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gazenet.config.experiment import ExperimentConfig, ProtocolConfig
from gazenet.config.parsing import create_config, find_config
from gazenet.data.dataset import read_dataset
from gazenet.data.item import Item
from gazenet.data.splits import create_benchmark_folds, relabel_items
from gazenet.errors import InputError

from helpers.clips import make_barcode_frames, write_clip


def make_items(directory, rows):
    """Write one file per (label, group, content) row, and return their items."""
    for index, (_, _, content) in enumerate(rows):
        (directory / str(index)).write_text(str(content))
    return [
        Item(directory / str(index), str(index), (label,), group=group)
        for index, (label, group, _) in enumerate(rows)
    ]


@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from("ghijklmnopqrs"), st.integers(0, 60)), min_size=1
    ),
    st.integers(2, 5),
)
def test_benchmark_folds_keep_groups_and_copies_together(tmp_path_factory, rows, max_folds):
    items = make_items(tmp_path_factory.mktemp("items"), [*rows, ("a", "z", -1)])
    folds = create_benchmark_folds(items, ProtocolConfig(max_folds=max_folds), 0)
    assert Counter(item for fold in folds for item in fold.test) == Counter(items)
    for fold in folds:
        for attribute in ("group", "fingerprint"):
            assert not {getattr(item, attribute) for item in fold.train} & {
                getattr(item, attribute) for item in fold.test
            }


def test_random_splits_have_requested_sizes_and_keep_copies_together(tmp_path):
    items = make_items(tmp_path, [("ab"[index % 2], None, index) for index in (*range(30), 0, 1)])
    folds = create_benchmark_folds(items, ProtocolConfig(splits=4, train_per_class=6, test_per_class=5), 0)
    assert len({frozenset(fold.test) for fold in folds}) == 4
    for fold in folds:
        train, test = ({item.fingerprint for item in split_items} for split_items in (fold.train, fold.test))
        assert (len(train), len(test), len(train & test)) == (12, 10, 0)
    with pytest.raises(InputError, match="15 distinct items"):
        create_benchmark_folds(items, ProtocolConfig(train_per_class=15), 0)


def test_random_splits_reject_single_item_classes(tmp_path):
    with pytest.raises(InputError, match="single item"):
        create_benchmark_folds(
            make_items(tmp_path, [("a", None, 0), ("b", None, 1)]), ProtocolConfig(splits=1), 0
        )


def test_detection_protocol_balances_negatives(tmp_path):
    items = make_items(tmp_path, [("abcd"[index % 4], None, index) for index in range(80)])
    protocol = ProtocolConfig(train_per_class=8, test_per_class=4, detect="a", against=["b", "c"])
    fold = create_benchmark_folds(relabel_items(items, protocol), protocol, 0)[0]
    assert Counter(item.labels[0] for item in fold.train) == {"a": 8, "b": 4, "c": 4}
    assert Counter(item.labels[0] for item in fold.test) == {"a": 4, "b": 2, "c": 2}


def test_read_dataset_reads_hollywood2_lists(tmp_path):
    lists = {
        "Eat_train": "a 1\r\nb  -1\r\n",
        "Run_train": "a 1\nb -1\n\n",
        "Run_test": "c 1",
        "Run_autotrain": "z 1",
    }
    (tmp_path / "ClipSets").mkdir()
    for name, text in lists.items():
        (tmp_path / "ClipSets" / f"{name}.txt").write_text(text)
    for name in "abz":
        write_clip(tmp_path / "AVIClips" / f"{name}.avi", make_barcode_frames(2))
    with pytest.raises(InputError, match=r"c\.avi: no such file"):
        read_dataset(tmp_path)
    write_clip(tmp_path / "AVIClips" / "c.avi", make_barcode_frames(2))
    actual = [(item.path.stem, item.labels, item.split) for item in read_dataset(tmp_path).items]
    assert actual == [("a", ("Eat", "Run"), "train"), ("b", (), "train"), ("c", ("Run",), "test")]


def test_ucf_sports_leave_one_out_flips_only_training_items(tmp_path):
    class_root = tmp_path / "ucf action"
    for index, directory in enumerate(
        ["Diving-Side/008", "Golf-Swing-Back/001", "Golf-Swing-Back/001/jpeg", "Golf-Swing-Side/001/jpeg"]
    ):
        (class_root / directory / "gt").mkdir(parents=True)
        Image.new("L", (16, 16), index).save(class_root / directory / "1.jpg")
    for count, name in enumerate(
        ["Golf-Swing-Back/001/a.avi", "Swing-Bench/001/b.avi", "Swing-SideAngle/001/c.avi"], 2
    ):
        write_clip(class_root / name, make_barcode_frames(count))
    items = read_dataset(tmp_path).items
    assert [item.path.name for item in items] == ["008", "a.avi", "jpeg", "b.avi", "c.avi"]
    protocol = ProtocolConfig(
        leave_one_out=True, mirror=True, merge={"swing bench": "swing", "swing side": "swing"}
    )
    items = relabel_items(items, protocol)
    assert Counter(item.labels[0] for item in items) == {"dive": 1, "golf swing": 2, "swing": 2}
    for fold in create_benchmark_folds(items, protocol, 0):
        (test_item,) = fold.test
        assert not test_item.flipped
        assert Counter(item.name for item in fold.train) == {
            item.name: 2 for item in items if item != test_item
        }


def test_ucf101_split_ignores_letter_case_and_drops_copies_of_test_clips(tmp_path):
    videos = tmp_path / "UCF-101" / "HandStand"
    lists = tmp_path / "ucfTrainTestlist"
    for number in (1, 2):
        write_clip(videos / f"v_HandStand_g0{number}_c01.avi", make_barcode_frames(number))
    shutil.copy(videos / "v_HandStand_g01_c01.avi", videos / "v_HandStand_g03_c01.avi")
    lists.mkdir()
    (lists / "trainlist02.txt").write_text(
        "Handstand/v_Handstand_g02_c01.avi 1\r\nHandStand/v_HandStand_g03_c01.avi 1\r\n"
    )
    (lists / "testlist02.txt").write_text("Handstand/v_HandStand_g01_c01.avi\r\n")
    (fold,) = create_benchmark_folds(read_dataset(tmp_path, official_split=2).items, ProtocolConfig(), 0)
    assert [[item.group[-3:] for item in split_items] for split_items in (fold.train, fold.test)] == [
        ["g02"],
        ["g01"],
    ]


@pytest.mark.parametrize("names", [("persons", "no_bike_no_person"), ("People", "background")])
def test_graz_config_accepts_downloaded_and_renamed_directories(tmp_path, names):
    config = create_config(ExperimentConfig, yaml.safe_load(find_config("spm_table4").read_text()))
    items = make_items(tmp_path, [(name, None, name) for name in ("bikes", *names, "bikes_and_persons")])
    for row in config.create_row_configs().values():
        assert [item.labels for item in relabel_items(items, row.protocol)] == [
            ("bikes",),
            ("people",),
            ("background",),
        ]
