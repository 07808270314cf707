"""Dataset discovery. It opens no media file, so most files here contain only a line of text."""

import json
import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazenet.config.experiment import ProtocolConfig
from gazenet.data.dataset import scan_directory
from gazenet.data.discovery import discover_items
from gazenet.data.names import canonicalize_name
from gazenet.data.splits import create_benchmark_folds
from gazenet.data.tables import read_table
from gazenet.errors import InputError

CLIPS = ["run/a.avi", "run/b.avi", "walk/c.avi", "walk/d.avi"]


def write_files(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name, encoding="utf-8")


def write_index(root, header, cells, name="index.csv", paths=CLIPS):
    write_files(root, paths)
    rows = [f"{path},{cell}" for path, cell in zip(paths, cells, strict=True)]
    (root / name).write_text("\n".join([f"path,{header}", *rows]), encoding="utf-8")


def get_roles(root, role, media="video", official_split=1):
    return [getattr(item, role) for item in discover_items(root, media, official_split)[0]]


@pytest.mark.parametrize("column", ["group", "Person", "source", "subject_id", "Actor Name", "fold"])
def test_index_accepts_group_column_synonyms(tmp_path, column):
    write_index(tmp_path, column, "xyxy")
    assert get_roles(tmp_path, "group") == list("xyxy")


def test_index_accepts_label_and_split_column_synonyms(tmp_path):
    write_index(tmp_path, "label,class,subset", [",p,train", ",q,Testing", ",p,dev", ",q,train"])
    assert get_roles(tmp_path, "labels") == [("p",), ("q",), ("p",), ("q",)]
    assert get_roles(tmp_path, "split") == ["train", "test", "val", "train"]


@pytest.mark.parametrize(
    ("header", "cells", "message_pattern"),
    [
        ("spilt", ["train", "test"] * 2, "'spilt' should be 'split'"),
        ("degree_wide", "1234", "'degree_wide' should be 'degrees_wide'"),
        ("surgeon", "xyxy", "'surgeon' has no role"),
        ("", "xyxy", "'column_2' has no role"),
        ("group,person", ["g,x", "g,y", "h,x", "h,y"], "'person' disagrees with the column 'group'"),
        ("group", ["x", "", "y", ""], "(?s)line 3: no group.*line 5: no group"),
        ("person", ["x", "x", "y", "N/A"], "line 5: no person"),
        ("fps", "1110", "line 5: fps must be positive"),
        ("degrees_wide", ["9", "inf", "", ""], "line 3: degrees_wide must be finite"),
        ("label", ["a b", "a_b", "c", "c."], "(?s)'a b' and 'a_b' differ.*'c' and 'c.' differ"),
    ],
)
def test_index_rejects_unusable_column(tmp_path, header, cells, message_pattern):
    write_index(tmp_path, header, cells)
    with pytest.raises(InputError, match=message_pattern):
        discover_items(tmp_path, "video")


def test_index_reports_columns_without_effect(tmp_path):
    write_index(
        tmp_path, "group,person,note_camera,id,fps", ["g,x,l,1,10", "g,y,r,2,", "h,z,l,3,", "h,z,r,4,"]
    )
    items, report = discover_items(tmp_path, "video")
    assert report.unused_columns == ["person", "note_camera", "id"]
    assert [item.frame_rate for item in items] == [10, None, None, None]


@pytest.mark.parametrize("name", ["index.tsv", "Index.TXT", "index.csv.txt"])
def test_find_index_accepts_other_extensions_and_rejects_two_indexes(tmp_path, name):
    write_index(tmp_path, "group", "xyxy", name)
    assert get_roles(tmp_path, "group") == list("xyxy")
    write_index(tmp_path, "group", "xxyy")
    with pytest.raises(InputError, match="two indexes"):
        discover_items(tmp_path, "video")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("index.xlsx", "PK"),
        ("metadata.csv", "file,who\na.avi,x\nb.avi,y\n"),
        ("splits/test.txt", "run/a.avi 0\nwalk/c.avi 1\n"),
        ("index.json", json.dumps({"train": CLIPS[:2], "test": CLIPS[2:]})),
        ("run/index.csv", "path,group\na.avi,x\nb.avi,y\n"),
    ],
)
def test_discovery_rejects_unread_list_of_items(tmp_path, name, text):
    write_files(tmp_path, [*CLIPS, "LICENSE", "log.txt"])
    assert discover_items(tmp_path, "video")[1].other_files == ["log.txt", "LICENSE"]
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: appears to give"):
        discover_items(tmp_path, "video")


def test_discovery_rejects_second_table_only_if_it_adds_role(tmp_path):
    write_index(tmp_path, "label", "pqpq")
    write_index(tmp_path, "label", "pqpq", "labels.csv")
    assert discover_items(tmp_path, "video")[1].other_files == ["labels.csv"]
    write_index(tmp_path, "person", "xyxy", "people.csv")
    with pytest.raises(InputError, match=r"people\.csv: appears"):
        discover_items(tmp_path, "video")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Zoë", "€Ñ", "ÅÄÖ Šárka", "“x”\N{EN DASH}°"])
def test_read_table_decodes_excel_encodings(tmp_path, encoding, name):
    (tmp_path / "t.csv").write_bytes(f"path\tgroup\r\na.avi\t{name}\r\n".encode(encoding))
    assert read_table(tmp_path / "t.csv", ["path"]).get_strings("group") == [name]


@pytest.mark.parametrize("has_index", [False, True])
@pytest.mark.parametrize("pattern", ["{split}/{label}", "videos/{split}_set/{label}", "{label}/{split}"])
def test_discovery_reads_split_and_class_directories(tmp_path, pattern, has_index):
    roles = [(split, label) for split in ("train", "test") for label in ("run", "walk")]
    paths = [pattern.format(split=split, label=label) + "/a.avi" for split, label in roles]
    if has_index:
        write_index(tmp_path, "group", "wxyz", paths=paths)
    else:
        write_files(tmp_path, paths)
    items = discover_items(tmp_path, "video")[0]
    assert {item.name: (item.split, *item.labels) for item in items} == dict(zip(paths, roles, strict=True))


@pytest.mark.parametrize("extra", ["unsorted/x.avi", "extra/run/x.avi", "x.avi"])
def test_split_directories_refuse_clip_without_split(tmp_path, extra):
    write_files(tmp_path, ["train/run/a.avi", "test/run/b.avi", extra])
    with pytest.raises(InputError, match=f"no split for {extra.split('/')[0]}"):
        discover_items(tmp_path, "video")


def test_discovery_accepts_class_named_train(tmp_path):
    write_files(tmp_path, ["bus/a.jpg", "train/b.jpg"])
    assert get_roles(tmp_path, "labels", "image") == [("bus",), ("train",)]


def test_discovery_takes_label_spelling_from_training_split(tmp_path):
    decomposed = unicodedata.normalize("NFD", "ZOË")
    write_files(tmp_path, ["train/zoë x/a.avi", f"test/{decomposed}\xa0 X/b.avi"])
    assert set(get_roles(tmp_path, "labels")) == {("zoë x",)}


@pytest.mark.parametrize("manifest", [".gazenet-job.json", ".gazenet-predictions.json"])
def test_discovery_excludes_job_outputs(tmp_path, manifest):
    clips = ["test/run/b.avi", "train/run/a.avi"]
    write_files(tmp_path, [*clips, "predictions/a.mp4", "predictions/mine.mp4", "overlay.mp4"])
    content = {"files": ["a.mp4"]} if "job" in manifest else {"a.mp4": "digest"}
    (tmp_path / "predictions" / manifest).write_text(json.dumps(content))
    (tmp_path / ".gazenet-job.json").write_text(json.dumps({"files": ["overlay.mp4"]}))
    assert [item.name for item in scan_directory(tmp_path, "video")] == ["predictions/mine.mp4", *clips]
    (tmp_path / "predictions" / "mine.mp4").unlink()
    assert get_roles(tmp_path, "name") == clips


def test_discovery_reports_unused_media(tmp_path):
    write_index(tmp_path, "label", "pqpq")
    write_files(tmp_path, ["run/e.gif", "run/f.MXF", "run/g.vob", "run/poster.jpg"])
    report = discover_items(tmp_path, "video")[1]
    assert report.unlisted == ["run/e.gif", "run/f.MXF", "run/g.vob"]
    assert report.unread_media == ["run/poster.jpg"]


@pytest.mark.parametrize(
    ("pattern", "group"),
    [
        ("run/v_run_g0{source}_c0{clip}.mp4", "v_run_g0{source}"),
        ("run/v_run_g0{source}_c0{clip}/1.jpg", "v_run_g0{source}"),
        ("run/Film_{source}_run_f_cm_np1_le_med_{clip}.avi", "Film_{source}"),
        ("run/person{source}/{clip}.avi", "person{source}"),
    ],
)
def test_discovery_infers_groups_from_paths(tmp_path, pattern, group):
    write_files(tmp_path, [pattern.format(source=source, clip=clip) for source in "12" for clip in "12"])
    assert get_roles(tmp_path, "group") == [group.format(source=source) for source in "1122"]


def test_discovery_rejects_source_video_in_two_splits(tmp_path):
    write_files(tmp_path, ["train/run/v_run_g01_c01.avi", "test/run/v_run_g01_c02.avi"])
    with pytest.raises(InputError, match="'v_run_g01' straddles"):
        discover_items(tmp_path, "video")


def test_hmdb51_lists_give_the_split_with_or_without_an_index(tmp_path):
    write_files(tmp_path, ["videos/sit/a.avi", "videos/sit/b (1).mp4", "videos/sit/c.avi"])
    list_directory = tmp_path / "testTrainMulti_7030_splits"
    list_directory.mkdir()
    (list_directory / "sit_test_split1.txt").write_text("a.avi 1 \nb (1).avi 2 \nc.avi 0 \n")
    (list_directory / "sit_test_split2.txt").write_text("a.avi 2 \nb (1).avi 1 \nc.avi 1 \n")
    assert get_roles(tmp_path, "split") == ["train", "test"]
    assert discover_items(tmp_path, "video")[1].unlisted == ["videos/sit/c.avi"]
    (tmp_path / "index.csv").write_text("path,degrees_wide\nvideos/sit/a.avi,9\nvideos/sit/c.avi,9\n")
    assert get_roles(tmp_path, "split", official_split=2) == ["test", "train"]
    assert get_roles(tmp_path, "labels", official_split=2) == [("sit",)] * 2


def test_discovery_rejects_official_split_without_lists(tmp_path):
    write_files(tmp_path, CLIPS)
    with pytest.raises(InputError, match="official_split is 2"):
        discover_items(tmp_path, "video", official_split=2)


def vary_spelling(name, random):
    name = random.choice([str.upper, str.lower, str.title])(name).replace(
        " ", random.choice([" ", "  ", "\xa0"])
    )
    return unicodedata.normalize(random.choice(["NFC", "NFD"]), name)


@settings(max_examples=100)
@given(st.randoms(use_true_random=True))
def test_discovery_keeps_all_items_and_groups_of_generated_dataset(tmp_path_factory, random):
    root = tmp_path_factory.mktemp("tree")
    group_origin = random.choice(["index", "ucf101", "hmdb51", "subdirectory"])
    split_origin = None if group_origin == "subdirectory" else random.choice([None, "index", "directory"])
    has_index = "index" in (group_origin, split_origin) or random.random() < 0.3
    expected = {}  # by path: label, split, group
    for label in ("zoë runs", "sit down", "wave")[: random.randint(2, 3)]:
        for number in range(random.randint(2, 5)):
            split = split_origin and ("train", "test", random.choice(["train", "val"]))[min(number, 2)]
            group = f"rené {number}" if not split else f"rené {number} {split}"
            group = f"{label} {number}" if group_origin in ("ucf101", "hmdb51") else group
            directory = f"{split}/" if split_origin == "directory" else ""
            directory += vary_spelling(label, random) if split_origin == "directory" else label
            for clip in range(random.randint(2, 3)):
                stem = {
                    "index": f"{number}-{clip}",
                    "ucf101": f"v_{label}_g0{number}_c0{clip}",
                    "hmdb51": f"{label}{number}_{label}_u_nm_np1_fr_goo_{clip}",
                    "subdirectory": f"{group}/{clip}",
                }[group_origin]
                suffix = random.choice([".avi", ".MP4", ".gif", ".mxf", ""])  # none: a frame directory
                expected[root / directory / (stem + suffix)] = (label, split, group)
    write_files(root, [str((path if path.suffix else path / "1.png").relative_to(root)) for path in expected])
    write_files(root, ["README.md", "Thumbs.db", "._a.avi", "out/a.mp4"])
    (root / "out" / ".gazenet-job.json").write_text(json.dumps({"files": ["a.mp4"]}))
    if has_index:
        columns = {"path": [str(path.relative_to(root)) for path in expected]}
        labels, splits, groups = zip(*expected.values(), strict=True)
        if random.random() < 0.5:
            columns[random.choice(["label", "Class"])] = [vary_spelling(label, random) for label in labels]
        if split_origin == "index":
            columns[random.choice(["split", "Subset"])] = splits
        if group_origin == "index":
            columns[random.choice(["group", "person", "Source"])] = [
                vary_spelling(group, random) for group in groups
            ]
        separator = random.choice(",;\t")
        text = "\r\n".join(map(separator.join, [columns, *zip(*columns.values(), strict=True)]))
        encoding = random.choice(["utf-8", "utf-16", "cp1252"])
        text = unicodedata.normalize("NFC", text) if encoding == "cp1252" else text
        (root / random.choice(["index.csv", "INDEX.tsv", "index.txt"])).write_bytes(text.encode(encoding))
        write_files(root, ["wave/added later.avi"])

    items, report = discover_items(root, "video")
    assert Counter(item.path for item in items) == Counter(list(expected))
    assert report.unlisted == (["wave/added later.avi"] if has_index else [])
    assert [(*map(canonicalize_name, item.labels), item.split) for item in items] == [
        expected[item.path][:2] for item in items
    ]
    assert len({item.labels for item in items}) == len({label for label, _, _ in expected.values()})
    folds = create_benchmark_folds(items, ProtocolConfig(max_folds=random.randint(2, 6)), seed=0)
    for fold in folds:
        assert Counter(fold.train + fold.val + fold.test) == Counter(items)
        train_groups, test_groups = (
            {expected[item.path][2] for item in split_items} for split_items in (fold.train, fold.test)
        )
        assert not train_groups & test_groups
    if not split_origin:
        assert Counter(item for fold in folds for item in fold.test) == Counter(items)
