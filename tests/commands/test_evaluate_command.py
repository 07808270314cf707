"""`gazenet evaluate` end to end, on synthetic data."""

from statistics import fmean, stdev

import pytest
import yaml

from gazenet.experiments.recognition import protocol
from gazenet.recognition.pipeline import Pipeline
from gazenet.saliency.source import CenterBias

from helpers.cli import assert_cli_error, read_csv_rows, read_metrics, run_cli
from helpers.clips import make_sliding_frames, write_clip
from helpers.recognition import SMALL_MODEL, SMALL_VOCABULARY, write_synthetic_gratings


def test_evaluate_runs_every_operator_encoder_and_search_as_a_row(demo_clips, tmp_path):
    rows = {
        "harris": {"cuboids.operator": "harris", "encoding.kind": "o2p", "classifier.weights": "equal"},
        "matched": {
            "cuboids.per_frame": "harris",
            "saliency": "center",
            "classifier.search": "coarse_to_fine",
        },
        "tuned": {"saliency": "human", "tune": {"truth.alpha": [0.1, 1.0]}, "protocol.mirror": True},
        "fixations": {"cuboids.operator": "fixations", "encoding.levels": 1, "encoding.time_levels": 1},
        "all": {
            "features": ["trajectories", "cuboids", "sift"],
            "encoding.kind": "fisher",
            "classifier.weights": "validated",
        },
    }
    (tmp_path / "rows.yaml").write_text(
        yaml.safe_dump({"rows": rows, "classifier": {"folds": 3, "trials": 1}})
    )
    run_cli(
        "evaluate",
        "--config",
        tmp_path / "rows.yaml",
        "--data",
        demo_clips,
        "--out",
        tmp_path / "out",
        *SMALL_MODEL,
    )
    results = read_metrics(tmp_path / "out")
    by_name = {row["name"]: row for row in results["rows"]}
    assert by_name["tuned"]["accuracy"] >= 0.75
    assert by_name["matched"]["features"] == by_name["harris"]["features"]
    assert set(by_name["matched"]["chosen"][0]) == {"gamma", "C", "sigma"}
    assert 0 < results["fixated_corners"]["all"] < 1


def test_evaluate_reports_items_without_features_and_untrained_classes(tmp_path):
    rows = [("a", 20, "g"), ("a", 21, "h"), ("a|b", 3, "g"), ("b", 4, "h"), ("c", 22, "h")]
    for index, (_, frame_count, _) in enumerate(rows):
        write_clip(tmp_path / f"{index}.avi", make_sliding_frames(frame_count))
    (tmp_path / "index.csv").write_text(
        "path,label,group\n"
        + "".join(f"{index}.avi,{label},{group}\n" for index, (label, _, group) in enumerate(rows))
    )
    run_cli(
        "evaluate",
        "--config",
        "trajectories",
        "--data",
        tmp_path,
        "--out",
        tmp_path / "out",
        *SMALL_VOCABULARY,
    )
    results = read_metrics(tmp_path / "out")
    assert "accuracy" not in results["rows"][0]
    assert results["rows"][0]["features"]["items_without"] == 2
    assert any("['c'] had no training item" in text for text in results["warnings"])


def test_evaluate_runs_all_rows_of_spm_table1(stripe_images, tmp_path):
    options = "--protocol.train_per_class", 5, "--protocol.splits", 2
    run_cli("evaluate", "--config", "spm_table1", "--data", stripe_images, "--out", tmp_path, *options)
    assert [row["accuracy"] > 0.8 for row in read_metrics(tmp_path)["rows"]] == [True] * 22


def test_evaluate_classifies_with_the_backbone_feature(stripe_images, tmp_path):
    options = "--stills.backbone", "mobilenetv2_100.ra_in1k", "--protocol.splits", 1
    run_cli(
        "evaluate",
        "--config",
        "scenes_best",
        "--data",
        stripe_images,
        "--out",
        tmp_path,
        *options,
        "--features",
        "[backbone]",
    )
    assert read_metrics(tmp_path)["rows"][0]["accuracy"] == 1


@pytest.mark.parametrize(
    ("options", "message_pattern"),
    [
        (("--encoding.wrods", 3), "wrods"),
        (("--encoding.words", 0), "encoding.words must be above 0"),
        (("--config", "actoins"), "no such config"),
        (("--saliency", "centre"), "centre"),
        (("--device", "gpu"), "choose auto"),
        (("--rows", "{a: {encoding.wrods: 3}}"), "wrods"),
        (("--tune", "{truth.alfa: [0.5]}"), "alfa"),
    ],
)
def test_evaluate_rejects_mistyped_options_before_creating_its_output(
    demo_clips, tmp_path, options, message_pattern
):
    assert_cli_error(message_pattern, "evaluate", "--data", demo_clips, "--out", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


def test_evaluate_seeds_repeats_the_benchmark_with_consecutive_seeds(tmp_path):
    data = write_synthetic_gratings(tmp_path / "data", [4] * 4, test_count=6)

    def evaluate_row(name, *options):
        run_cli(
            "evaluate",
            "--config",
            "scenes",
            "--data",
            data,
            "--out",
            tmp_path / name,
            "--encoding.words",
            8,
            *options,
        )
        return read_metrics(tmp_path / name)["rows"][0]

    expected = [evaluate_row(str(seed), "--seed", seed)["map"] for seed in (3, 4)]
    row = evaluate_row("both", "--seed", 3, "--seeds", 2)
    assert expected[0] != expected[1]
    assert row["map_trials"] == expected
    assert (row["map"], row["map_std"]) == (fmean(expected), stdev(expected))
    assert [line["trial"] for line in read_csv_rows(tmp_path / "both" / "decisions.csv")] == ["0"] * 24 + [
        "1"
    ] * 24


def test_evaluate_accuracy_does_not_drop_when_three_of_six_classes_grow(tmp_path):
    accuracies = {}
    for name, train_counts in {"balanced": [6] * 6, "imbalanced": [6, 40] * 3}.items():
        data = write_synthetic_gratings(tmp_path / name, train_counts, test_count=30)
        output_directory = tmp_path / f"{name}-results"
        options = "--encoding.words", 32, "--seeds", 4
        run_cli("evaluate", "--config", "scenes", "--data", data, "--out", output_directory, *options)
        accuracies[name] = read_metrics(output_directory)["rows"][0]["accuracy"]
    assert 0.3 < accuracies["balanced"] < 0.9  # neither chance nor saturation
    # The vocabulary's seed alone has a standard deviation of about 0.04, so 0.02 in a mean of four.
    assert accuracies["imbalanced"] >= accuracies["balanced"] - 0.02


def assert_test_data_warning(output_directory, subject, is_expected):
    """Check whether metrics.json and report.html state that `subject` was fitted on test items."""
    warnings = [
        text for text in read_metrics(output_directory).get("warnings", []) if "test items included" in text
    ]
    report = (output_directory / "report.html").read_text(encoding="utf-8")
    if is_expected:
        (warning,) = warnings
        assert f"{subject} was fitted on" in warning
        assert warning in report
    else:
        assert not warnings
        assert "test items included" not in report


@pytest.mark.parametrize("is_shared", [False, True])
def test_evaluate_fits_vocabularies_on_test_items_only_with_shared_vocabulary(
    tmp_path, monkeypatch, is_shared
):
    data = write_synthetic_gratings(tmp_path / "data", [3, 3], test_count=2)
    fitted_names = []
    fit_vocabularies = Pipeline.fit_vocabularies

    def record_training_sets(pipeline, training_sets):
        fitted_names.extend({item.name for item in items} for items in training_sets)
        return fit_vocabularies(pipeline, training_sets)

    monkeypatch.setattr(Pipeline, "fit_vocabularies", record_training_sets)
    options = "--encoding.words", 8, "--protocol.shared_vocabulary", str(is_shared).lower()
    run_cli("evaluate", "--config", "scenes", "--data", data, "--out", tmp_path / "out", *options)
    assert fitted_names == [{path.name for path in data.glob("*.png" if is_shared else "train_*.png")}]
    assert_test_data_warning(tmp_path / "out", "vocabulary", is_shared)


@pytest.mark.parametrize(("saliency", "clip_count"), [("detector", None), ("detector", 14), ("network", 14)])
def test_evaluate_fits_saliency_on_test_clips_only_with_detector_clips(
    demo_clips, tmp_path, monkeypatch, saliency, clip_count
):
    fitted_items = []

    def record_fitted_items(config, train, val, *_):
        fitted_items.append([*train, *val])
        return CenterBias()

    monkeypatch.setattr(protocol, "load_or_fit_saliency", record_fitted_items)
    monkeypatch.setattr("gazenet.experiments.job_setup.check_saliency", lambda *_: None)
    options = ["--saliency", saliency, "--fit_saliency", "true", *SMALL_MODEL]
    if clip_count:
        options += ["--protocol.detector_clips", clip_count]
    run_cli("evaluate", "--data", demo_clips, "--out", tmp_path, *options)
    (items,) = fitted_items
    names_by_split = {
        split: {row["path"] for row in read_csv_rows(demo_clips / "index.csv") if row["split"] == split}
        for split in ("train", "test")
    }
    fitted_names = {item.name for item in items}
    if clip_count:
        assert len(items) == len(fitted_names) == clip_count
        assert fitted_names & names_by_split["test"]
    else:
        assert fitted_names == names_by_split["train"]
    assert_test_data_warning(tmp_path, saliency, bool(clip_count))
