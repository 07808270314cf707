"""Fuzz tests on mutated copies of valid synthetic files: a parser returns valid data or names the file."""

import os
import re
import shutil

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gazenet.config.experiment import ExperimentConfig
from gazenet.config.parsing import create_config
from gazenet.data.dataset import read_dataset
from gazenet.data.eyetracking.viewer_tasks import assign_tasks
from gazenet.data.gaze_table import attach_gaze
from gazenet.errors import InputError
from gazenet.gaze.answers import read_confusion

from helpers.clips import make_barcode_frames, write_clip

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
EXAMPLE_COUNT = int(os.environ.get("FUZZ_EXAMPLES", 40))

GAZE = {
    "fixations.csv": "path,subject,start_ms,duration_ms,x,y,task\nrun/a.avi,s,0,200,9,9,t\nwalk/b.avi,u,40,90,5,7,t\n"
}
CLIPS = ("run/a.avi", "walk/b.avi")
# By kind: its clips, and its text files.
DATASETS = {
    "index": (
        CLIPS,
        {
            "index.csv": "path,label,split,group,degrees_wide\nrun/a.avi,x|y,train,g,20\nwalk/b.avi,x,test,h,9\n"
        },
    ),
    "hollywood2": (
        ("AVIClips/a.avi", "AVIClips/b.avi"),
        {
            "ClipSets/Eat_train.txt": "a  1\n",
            "ClipSets/Run_train.txt": "a -1\n",
            "ClipSets/Eat_test.txt": "b  1\n",
        },
    ),
    "ucf101": (
        ("UCF-101/Run/v_g01_c01.avi", "UCF-101/Run/v_g02_c01.avi"),
        {
            "ucfTrainTestlist/trainlist01.txt": "Run/v_g01_c01.avi 1\r\n",
            "ucfTrainTestlist/testlist01.txt": "Run/v_g02_c01.avi\r\n",
        },
    ),
    "fixations": (CLIPS, GAZE),
    "release": (
        CLIPS,
        {
            "samples/1_a.avi.txt": "".join(
                f"{2000 * i}\t9\t9\t640.5\t500\t{'FS'[i == 3]}\n" for i in range(7)
            ),
            "geometry.txt": "0.6 0.47 0.29 1280 1024\n",
            "resolution.txt": "a.avi 128 48\n",
        },
    ),
    "tasks": (CLIPS, GAZE | {"tasks.csv": "subject,task\ns,free\nu,count\n"}),
    "answers": (CLIPS, {"answers.csv": "path,subject,answer\nrun/a.avi,s,run|walk\nwalk/b.avi,s,walk\n"}),
}
FUZZ_TOKENS = [
    *(
        "",
        "\n",
        "\r",
        "\0",
        " ",
        ",",
        ";",
        "\t",
        '"',
        "|",
        "/",
        "\\",
        "..",
        "../a",
        "/a",
        "é",
        "\ufeff",
        "\u2028",
        "=1",
    ),
    *(
        "-1",
        "0",
        "1e308",
        "-1e308",
        "9" * 400,
        "nan",
        "inf",
        "x" * 300,
        "a",
        "b",
        "1",
        "F",
        "Run/v_g01_c01.avi",
    ),
]
MUTATIONS = st.lists(
    st.tuples(st.integers(0, 999), st.sampled_from(FUZZ_TOKENS), st.booleans()), min_size=1, max_size=3
)


def mutate_text(text, mutations):
    """Replace a word or a separator with each fuzz token, or insert the token before it."""
    tokens = re.findall(r"[\w.]+|\W", text)
    for index, fuzz_token, is_insertion in mutations:
        position = index % len(tokens)
        tokens[position] = fuzz_token + tokens[position] if is_insertion else fuzz_token
    return "".join(tokens)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.avi", make_barcode_frames(25))


def load_dataset(kind, root):
    dataset = read_dataset(root)
    if kind == "answers":
        assert 0 <= read_confusion(root / "answers.csv", dataset.items).accuracy <= 1
    if kind in ("fixations", "release", "tasks"):
        dataset = attach_gaze(dataset)
    return assign_tasks(dataset, root / "tasks.csv") if kind == "tasks" else dataset


@pytest.mark.parametrize("kind", DATASETS)
@settings(max_examples=EXAMPLE_COUNT)
@given(file_index=st.integers(0, 9), mutations=MUTATIONS)
def test_readers_return_valid_data_or_name_mutated_file(tmp_path_factory, clip, kind, file_index, mutations):
    root = tmp_path_factory.mktemp("fuzz")
    clips, texts = DATASETS[kind]
    for name in (*clips, *texts):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name in texts:
            (root / name).write_text(texts[name], "utf-8", newline="")
        else:
            shutil.copy(clip, root / name)
    assert len(load_dataset(kind, root).items) == 2
    name = list(texts)[file_index % len(texts)]
    (root / name).write_text(mutate_text(texts[name], mutations), "utf-8", newline="")
    try:
        items, message = load_dataset(kind, root).items, None
    except InputError as error:
        items, message = [], str(error)
    assert message is None or re.search(r"^\s*/", message, re.MULTILINE)  # a line starts with a path
    assert len({item.path.resolve() for item in items}) == len(items)
    for gaze in filter(None, (item.gaze for item in items)):
        assert ((gaze.xy >= 0) & (gaze.xy < 1)).all()
        assert np.all((gaze.start >= 0) & (gaze.start < gaze.end) & (gaze.end <= 1))
    shutil.rmtree(root)


NUMERIC_KEYS = [
    "video.size",
    "video.rate",
    "cuboids.scales",
    "cuboids.per_frame",
    "encoding.words",
    "classifier.C",
    "classifier.norm",
    "truth.skip_seconds",
    "cache.gigabytes",
    "detector.penalty",
    "stills.sigma",
    "seed",
]


@settings(max_examples=EXAMPLE_COUNT)
@given(
    st.sampled_from(NUMERIC_KEYS),
    st.sampled_from([".nan", ".inf", "-.inf", "[1, .inf]", "[]", "{}", "x", "1" + "0" * 30]),
)
def test_create_config_rejects_non_finite_or_mistyped_value(key, text):
    with pytest.raises(InputError, match=key.rpartition(".")[2]):
        create_config(ExperimentConfig, {key: yaml.safe_load(text)})
