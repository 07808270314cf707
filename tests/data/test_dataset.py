"""Reading datasets, their index and their gaze table."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gazenet.data.dataset import read_dataset
from gazenet.data.fixations import Fixations
from gazenet.data.gaze_table import attach_gaze
from gazenet.data.tables import read_table, write_table
from gazenet.errors import InputError

from helpers.clips import make_barcode_frames, write_clip

GAZE_HEADER = "path,subject,start_ms,duration_ms,x,y\n"


@pytest.fixture
def root(tmp_path):
    for name in ("run/a.avi", "walk/b.AVI"):
        write_clip(tmp_path / name, make_barcode_frames(50))
    return tmp_path


def load_gaze(root, text):
    (root / "fixations.csv").write_text(text, encoding="utf-8")
    dataset = attach_gaze(read_dataset(root))
    return dataset.items[0].gaze, dataset.dropped_gaze


def test_read_dataset_labels_by_subdirectory_and_ignores_hidden_files(root):
    (root / "run" / "._a.avi").write_bytes(b"x")
    (root / "jump" / "c").mkdir(parents=True)
    Image.new("L", (16, 16)).save(root / "jump" / "c" / "1.png")
    actual = [(item.name, item.labels) for item in read_dataset(root).items]
    assert actual == [("jump/c", ("jump",)), ("run/a.avi", ("run",)), ("walk/b.AVI", ("walk",))]


def test_read_dataset_takes_splits_from_directories(tmp_path):
    for name in ("Train/run/a.avi", "test/run/b.avi"):
        write_clip(tmp_path / name, make_barcode_frames(2))
    assert [(item.split, item.labels) for item in read_dataset(tmp_path).items] == [
        ("train", ("run",)),
        ("test", ("run",)),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split,degrees_wide\nrun/a.avi,x|y,train,20.5\nwalk/b.AVI,x,test,\n",
        "\ufeffMy clips;;\r\n\r\nPath; Label;SPLIT;Degrees wide\r\n"
        "run\\a.avi;x | y;Train;20,5\r\n;;\r\n./walk/b.AVI;X;TEST\r\n",
    ],
)
def test_read_dataset_accepts_spreadsheet_variants_of_index(root, text):
    (root / "Index.CSV").write_text(text, encoding="utf-8", newline="")
    actual = [(item.name, item.labels, item.split, item.degrees_wide) for item in read_dataset(root).items]
    assert actual == [("run/a.avi", ("x", "y"), "train", 20.5), ("walk/b.AVI", ("x",), "test", 38.4)]


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("file\nrun/a.avi", "missing: path"),
        ("path,labels\nrun/a.avi,x", "should be 'label'"),
        ("path,split\nrun/a.avi,later", "line 2: split is 'later'"),
        ("path\nrun/a.avi\nrun/a.avi", "line 3: .* listed twice"),
        ("path,split,group\nrun/a.avi,train,g\nwalk/b.AVI,test,g", "straddles"),
        ("path,degrees_wide\nrun/a.avi,361", r"line 2: degrees_wide must be in \(0, 360\]; got 361"),
        ("path\nrun/gone.avi\nrun/lost.avi", "(?s)2 problems.*gone.*lost"),
    ],
)
def test_read_dataset_rejects_invalid_index(root, text, message_pattern):
    (root / "index.csv").write_text(text)
    with pytest.raises(InputError, match=message_pattern):
        read_dataset(root)


def test_read_dataset_skips_unreadable_files_only_with_skip_broken(root):
    (root / "run" / "bad.avi").touch()
    with pytest.raises(InputError, match=r"bad\.avi"):
        read_dataset(root)
    dataset = read_dataset(root, skip_broken=True)
    assert [item.name for item in dataset.items] == ["run/a.avi", "walk/b.AVI"]
    assert dataset.skipped == [f"{root / 'run' / 'bad.avi'}: the file is empty"]


def test_attach_gaze_drops_and_counts_invalid_fixations(root):
    rows = [
        "0,900,96,12",
        "400,100,0,0",
        "600,50,-1,-1",
        "700,50,NaN,3",
        "800,50,128,3",
        "1900,500,1,1",
        "2000,9,1,1",
    ]
    gaze, drop_counts = load_gaze(root, GAZE_HEADER + "".join(f"run/a.avi,s,{row}\n" for row in rows))
    np.testing.assert_allclose(np.c_[gaze.start, gaze.end], [[0, 0.4], [1.9, 2]])
    np.testing.assert_allclose(gaze.xy[0], [0.75, 0.25])
    assert drop_counts == {
        "with missing values": 1,
        "marked as blinks": 2,
        "off the frame": 1,
        "outside the clip's time": 1,
    }


@pytest.mark.parametrize(
    ("row", "message_pattern"),
    [
        ("{t}e-3,0.05,5,5", "in seconds"),
        ("{t},50,700,400", "not of the screen"),
        ("{t},50,0.5,0.4", "not fractions"),
        ("{t}000,50000,5,5", "milliseconds from"),
        ('"1,200",50,5,5', "thousands"),
        ("soon,50,5,5", "line 2: start_ms is 'soon'"),
    ],
)
def test_attach_gaze_rejects_wrong_units(root, row, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        load_gaze(root, GAZE_HEADER + "".join(f"run/a.avi,s,{row.format(t=60 * i)}\n" for i in range(30)))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9)), min_size=1))
def test_fixations_use_half_open_intervals(spans):
    start_frames, frame_counts = np.array(spans).T
    placeholder = np.zeros(len(spans))
    gaze = Fixations(
        placeholder,
        placeholder,
        start_frames * 40 / 1000,
        (start_frames + frame_counts) * 40 / 1000,
        np.zeros((len(spans), 2)),
    )
    expected = [
        (t, row) for t in range(25) for row, (start, count) in enumerate(spans) if start <= t < start + count
    ]
    assert list(zip(*gaze.find_active_rows(np.cumsum([0] + [0.04] * 24)), strict=True)) == expected


@given(st.text(alphabet='path,;\t"\n\r 1.\0é', max_size=60))
def test_read_table_parses_any_text_or_names_file(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("fuzz") / "t.csv"
    path.write_text("path,a\n" + text, encoding="utf-8")
    try:
        table = read_table(path, ["path"])
        is_valid_outcome = len(table.parse_numbers("a")) == len(table)
    except InputError as error:
        is_valid_outcome = "t.csv" in str(error)
    assert is_valid_outcome


def test_write_table_escapes_formulas(tmp_path):
    write_table(tmp_path / "t.csv", ["=name", "n"], [["=1+1", -2]])
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines())) == [
        ["'=name", "n"],
        ["'=1+1", "-2"],
    ]
