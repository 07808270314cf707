"""A model is never scored on its training items, their copies or their groups; jobs state their protocol."""

import shutil
from dataclasses import replace

import av
import numpy as np
import pytest
import torch
from PIL import Image

from gazenet.config.experiment import ProtocolConfig
from gazenet.data.item import Item
from gazenet.data.splits import create_benchmark_folds
from gazenet.errors import InputError
from gazenet.runtime.training_record import TrainingRecord

from helpers.cli import read_metrics, run_cli
from helpers.clips import make_sliding_frames, make_texture, write_clip


def remux_clip(source, destination):
    with av.open(str(source)) as reader, av.open(str(destination), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in reader.demux(video=0):
            if packet.size:
                packet.stream = stream
                writer.mux(packet)
    return destination


def write_images(root, groups, first_seed, labels=("up", "down")):
    root.mkdir(exist_ok=True)
    rows = [(label, group) for group in groups for label in labels]
    with (root / "index.csv").open("a") as index:
        if index.tell() == 0:
            index.write("path,label,group\n")
        for seed, (label, group) in enumerate(rows, first_seed):
            Image.fromarray(make_texture(40, 40, seed)).save(root / f"{seed}.png")
            index.write(f"{seed}.png,{label},{group}\n")
    return root


def run_job(output_directory, *arguments):
    run_cli(*arguments, "--out", output_directory)
    return read_metrics(output_directory)


@pytest.mark.parametrize(
    ("codec", "suffix"), [("libx264", ".ts"), ("libx264", ".mkv"), ("mpeg4", ".mov"), ("mpeg2video", ".ts")]
)
def test_signature_survives_remuxing(tmp_path, codec, suffix):
    original = write_clip(tmp_path / "a.mp4", make_sliding_frames(6), codec=codec)
    other = write_clip(
        tmp_path / "b.mp4", make_sliding_frames(6, step=(-2, 0)), codec=codec
    )  # the same first frame
    paths = [original, remux_clip(original, tmp_path / f"copy{suffix}"), other]
    items = [Item(path, path.name, ("x",)) for path in paths]
    assert len({item.fingerprint for item in items}) == 3
    assert items[0].signature == items[1].signature != items[2].signature
    assert list(TrainingRecord.from_items(items[:1]).find_overlap(items[1:], items[1:], "")) == [items[1]]
    for protocol in (ProtocolConfig(), ProtocolConfig(leave_one_out=True)):
        for fold in create_benchmark_folds(items, protocol, seed=0):
            assert (items[0] in fold.test) == (items[1] in fold.test)


def test_find_overlap_matches_generic_group_names_only_in_related_datasets(tmp_path):
    paths = [write_clip(tmp_path / f"{seed}.avi", make_sliding_frames(2, seed=seed)) for seed in (0, 1)]
    train_item, new_item = (Item(path, path.name, group="1") for path in paths)
    record = TrainingRecord.from_items([train_item], "first")
    assert new_item in record.find_overlap([new_item], [new_item], "first")
    assert new_item in record.find_overlap([new_item], [train_item, new_item], "second")
    renamed_item = replace(new_item, group="new-1")
    assert not record.find_overlap([renamed_item], [renamed_item], "second")
    with pytest.raises(InputError, match="groups named 1 too"):
        record.find_overlap([new_item], [new_item], "second")


@pytest.mark.parametrize("is_legacy_run", [False, True])
def test_evaluate_run_excludes_training_groups(tmp_path, is_legacy_run):
    data_directory = write_images(tmp_path / "data", ["Ann", "Bo"], 0)
    run_directory = tmp_path / "run"
    run_job(run_directory, "train", "--config", "scenes", "--data", data_directory, "--encoding.words", 4)
    if is_legacy_run:
        stored = torch.load(run_directory / "model.pt")
        legacy_keys = ("format", "saliency", "recognizer", "config", "trained_on")
        torch.save({key: stored[key] for key in legacy_keys}, run_directory / "model.pt")
    else:
        shutil.rmtree(data_directory)
    new_data_directory = write_images(tmp_path / "new", ["ANN", "Cy"], 10, labels=("Up", "Down"))
    results = run_job(tmp_path / "out", "evaluate", "--run", run_directory, "--data", new_data_directory)
    decisions = (tmp_path / "out" / "decisions.csv").read_text()
    assert [f"{seed}.png" in decisions for seed in range(10, 14)] == [False, False, True, True]
    assert set(results["rows"][0]["per_class"]) == {"up", "down"}
    assert any("2 items overlap" in text and "ANN" in text for text in results["warnings"])


@pytest.mark.parametrize(
    ("command", "protocol"),
    [
        (["train"], "fitted on 6 items, and scored on 6 training items"),
        (["evaluate"], "leave one group out, 3 folds; 4 training items and 2 scored items"),
        (["extract", "--what", "histograms"], "nothing is scored; whatever is fitted uses all items"),
    ],
)
def test_job_states_data_and_protocol(tmp_path, capsys, command, protocol):
    data_directory = write_images(tmp_path / "data", "xyz", 0)
    shutil.copy(data_directory / "0.png", data_directory / "late.png")
    results = run_job(
        tmp_path / "out", *command, "--config", "scenes", "--data", data_directory, "--encoding.words", 4
    )
    for text in (capsys.readouterr().err, (tmp_path / "out" / "report.html").read_text()):
        for expected in ("down (3), up (3)", "x (2), y (2), z (2)", f"Protocol: {protocol}", "late.png"):
            assert expected in text
    assert results["data"]["unlisted"] == ["late.png"]


def test_saliency_benchmark_without_training_split(tmp_path):
    write_clip(tmp_path / "data" / "test" / "a.avi", make_sliding_frames(8, 48, 64))
    rows = [f"test/a.avi,s,{40 * frame},40,{x},20\n" for frame, x in enumerate(np.arange(8) + 28)]
    (tmp_path / "data" / "fixations.csv").write_text(
        "path,subject,start_ms,duration_ms,x,y\n" + "".join(rows)
    )
    options = "evaluate", "--task", "saliency", "--data", tmp_path / "data", "--truth.skip_seconds", 0
    results = run_job(tmp_path / "out", *options, "--saliency", "center")
    assert results["rows"][0]["auc"] > 0.9
    with pytest.raises(SystemExit, match="no item is left to train on"):
        run_job(tmp_path / "fitted", *options, "--saliency", "detector", "--fit_saliency", "true")
