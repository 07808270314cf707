"""The gaze study. Gaze is synthetic, except in tests that take `real_data`."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ttest_ind

from gazenet.cli import main
from gazenet.config.parsing import create_config, find_config
from gazenet.config.study import AreaConfig, GazeStudyConfig
from gazenet.data.dataset import read_dataset
from gazenet.data.fixations import Fixations
from gazenet.data.gaze_table import attach_gaze
from gazenet.data.item import Item
from gazenet.data.media.video import read_video
from gazenet.errors import InputError
from gazenet.experiments.gaze_study.scoring import (
    compute_bootstrap_interval,
    compute_static_scores,
    compute_task_row,
)
from gazenet.gaze.answers import read_confusion
from gazenet.gaze.appearance import LifetimeTracker
from gazenet.gaze.areas import Area, assign_nearest_areas, cluster_frames, link_centers
from gazenet.gaze.consistency import GazeClip, compute_held_out_auc, compute_roc_curve, select_shared_frames
from gazenet.gaze.maps import render_fixation_maps
from gazenet.gaze.patches import Patch, PatchExtractor, build_patch_vocabulary
from gazenet.gaze.scanpaths import (
    compute_alignment,
    compute_alignment_score,
    compute_markov_score,
    find_scanpaths,
    sample_random_labels,
    score_dynamic_consistency,
)
from gazenet.gaze.task_influence import compute_welch_t
from gazenet.metrics.saliency import auc

from helpers.cli import read_csv_rows, read_metrics
from helpers.clips import make_barcode_frames, make_sliding_frames, write_clip

CPU = torch.device("cpu")
HEADER = "path,subject,start_ms,duration_ms,x,y,task\n"
area_strings = st.lists(st.integers(0, 3), min_size=1, max_size=80)


def create_generator(seed=0):
    return np.random.default_rng(seed)


def create_fixations(rows):
    """Build `Fixations` from rows of (subject, start, end, x, y)."""
    subject, start, end, x, y = map(np.array, zip(*rows, strict=True))
    return Fixations(subject.astype(str), np.full(len(x), ""), start, end, np.c_[x, y])


def make_gaze_clips(generator, tasks, shift=0.0, clip_count=12):
    """Return clips with one gaze target per second and a different noise level per viewer."""
    viewer_count = len(tasks)
    noise_std = generator.uniform(0.04, 0.1, len(tasks))
    clips = []
    for name in range(clip_count):
        viewer, second = np.divmod(np.arange(viewer_count * 4), 4)
        xy = (
            generator.uniform(0.3, 0.7, (4, 2))[second]
            + generator.normal(size=(viewer_count * 4, 2)) * noise_std[viewer, None]
        )
        xy[np.array(tasks)[viewer] == "b", 0] += shift
        gaze = Fixations(viewer.astype(str), np.array(tasks)[viewer], second, second + 1, xy.clip(0, 0.999))
        clips.append(GazeClip(Item(None, str(name)), gaze, np.arange(4) + 0.5, (0.07, 0.07)))
    return clips


def test_held_out_auc_matches_saliency_auc(device):
    points = create_generator().uniform(size=(6, 2))
    scores = compute_held_out_auc(points, points, ~np.eye(6, dtype=bool), (0.05, 0.06), device)
    for held_out_index, score in enumerate(scores):
        others = render_fixation_maps(
            torch.tensor(np.delete(points, held_out_index, 0))[None].float(), (50, 60), (0.05, 0.06)
        )
        assert score == pytest.approx(
            auc(others, torch.tensor(points[held_out_index])[None, None]).item(), abs=1e-3
        )


def test_held_out_auc_of_one_source_equals_area_outside_disk():
    score = compute_held_out_auc(
        np.array([[0.7, 0.5]]), np.array([[0.5, 0.5]]), np.array([[True]]), (0.025, 0.025), CPU
    )
    assert score[0] == pytest.approx(1 - np.pi * 0.2**2, abs=0.006)


def test_roc_curve_area_equals_mean_auc():
    scores = create_generator().beta(5, 1, 500)
    false_alarms, detections = compute_roc_curve(scores)
    assert np.trapezoid(detections, false_alarms) == pytest.approx(scores.mean(), abs=2e-3)


def test_select_shared_frames_requires_two_subjects_after_skip(tmp_path):
    gaze = create_fixations([("a", 0, 1, 0.5, 0.5), ("b", 0, 0.28, 0.5, 0.5), ("b", 0.8, 0.84, 0.5, 0.5)])
    item = Item(write_clip(tmp_path / "a.avi", make_barcode_frames(25)), "a", gaze=gaze)
    np.testing.assert_allclose(select_shared_frames(item, 1.5, 0.2).times, [0.2, 0.24, 0.8])
    assert select_shared_frames(item, 1.5, 0.9) is None


def test_static_scores_exclude_held_out_subject():
    corners = [(0.1, 0.1), (0.9, 0.9)]
    gaze = create_fixations([(viewer, 0, 1, *xy) for viewer, xy in enumerate(corners)])
    clips = [GazeClip(Item(None, name), gaze, np.array([0.5]), (0.1, 0.1)) for name in "ab"]
    scores = compute_static_scores(clips, 4, create_generator(), CPU)
    assert scores["static_auc"].auc.max() < 0.05
    assert scores["static_control"].auc.max() < 0.05


def test_cross_stimulus_control_uses_another_group():
    def create_clip(name, group, x):
        gaze = create_fixations([(viewer, 0, 1, x, 0.5) for viewer in "pq"])
        return GazeClip(Item(None, name, group=group), gaze, np.array([0.5]), (0.1, 0.1))

    scores = compute_static_scores(
        [create_clip("a", "g", 0.1), create_clip("a2", "g", 0.1), create_clip("b", "h", 0.9)],
        30,
        create_generator(),
        CPU,
    )
    assert scores["static_auc"].auc.min() > 0.99
    assert scores["static_control"].auc.max() < 0.2


def test_bootstrap_interval_resamples_groups():
    # One clip of five scores 1. A resample contains it at most twice with probability 0.94, and 3 times with 0.99.
    assert compute_bootstrap_interval(
        np.repeat([1.0, 0, 0, 0, 0], 99), np.repeat(range(5), 99), create_generator()
    ) == [0, 0.6]
    assert compute_bootstrap_interval(np.ones(8), np.arange(8) // 2, create_generator()) == []


@pytest.mark.parametrize("tasks", ["a" * 3 + "b" * 12, "a" * 12 + "b" * 4])
def test_task_comparison_is_unbiased_by_group_size(tasks):
    generator = create_generator()
    rows = [
        compute_task_row(make_gaze_clips(generator, list(tasks)), "a", "b", 24, generator, CPU)
        for _ in range(50)
    ]
    assert sum(row["significant"] for row in rows) <= 6
    assert abs(np.mean([row["auc_a"] - row["auc_b"] for row in rows])) < 0.01


def test_welch_t_matches_scipy():
    scores = np.r_[create_generator().normal(0, 1, 9), create_generator().normal(1, 3, 4), np.nan]
    expected = ttest_ind(scores[:9], scores[9:13], equal_var=False)
    np.testing.assert_allclose(
        compute_welch_t(scores[None], np.arange(14)[None] < 9), [[expected.statistic], [expected.df]]
    )


def test_task_comparison_detects_synthetic_effect():
    row = compute_task_row(
        make_gaze_clips(create_generator(), list("a" * 12 + "b" * 4), shift=0.2),
        "a",
        "b",
        100,
        create_generator(),
        CPU,
    )
    assert (row["viewers_a"], row["viewers_b"], row["significant"]) == (12, 4, True)
    assert row["auc_a_interval"][0] > row["auc_b"]
    assert (
        compute_task_row(
            make_gaze_clips(create_generator(), list("aaab")), "a", "b", 10, create_generator(), CPU
        )
        is None
    )


def test_task_comparison_excludes_same_subject_across_tasks():
    gaze = create_fixations([(viewer, 0, 1, viewer / 6 + 0.1, 0.5) for viewer in range(6)] * 2)
    clip = GazeClip(
        Item(None, "a"), replace(gaze, task=np.repeat(["a", "b"], 6)), np.array([0.5]), (0.05, 0.05)
    )
    row = compute_task_row([clip], "a", "b", 5, create_generator(), CPU)
    assert row["auc_a"] == pytest.approx(row["auc_b"])
    assert row["auc_a"] < 0.9
    assert row["p_value"] == 1


def test_cluster_frames_adds_centers_until_max_rms():
    padding = [np.nan, np.nan]
    points = np.array([[[0, 0], [2, 0], [10, 0], [10, 2]], [[0, 0], [2, 0], padding, padding], [padding] * 4])
    assert [sorted(centers.tolist()) for centers in cluster_frames(points, 1.5)] == [
        [[1, 0], [10, 1]],
        [[1, 0]],
        [],
    ]
    assert [len(centers) for centers in cluster_frames(points, 0.5)] == [4, 2, 0]


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 20)), min_size=1, max_size=20), st.floats(0.1, 9)
)
def test_cluster_frames_error_is_within_max_rms(points, max_rms):
    (centers,) = cluster_frames(np.array([points], dtype=float), max_rms)
    errors = np.square(np.array(points)[:, None] - centers).sum(axis=2).min(axis=1)
    assert errors.mean() <= max_rms**2 + 1e-9
    assert len(centers) <= len(set(points))


def test_link_centers_continues_only_across_short_gaps():
    frames = [[(0, 0), (9, 0)], [(9, 1), (1, 0)], [], [(2, 0)], [], [(9, 1)], [(20, 0)]]
    areas = link_centers(
        [np.reshape(centers, (-1, 2)) for centers in frames], max_distance=3, max_gap_frames=2
    )
    assert [area.frame_indices.tolist() for area in areas] == [[0, 1, 3], [0, 1], [5], [6]]
    labels = assign_nearest_areas(areas, np.array([0, 1, 2, 3]), np.array([[8, 0], [4, 0], [1, 0], [9, 1]]))
    assert labels.tolist() == [1, 0, -1, 0]


def test_link_centers_prefers_track_without_gap():
    frames = [[(0, 0), (2, 0)], [(0.5, 0)], [(1.6, 0)], [(0.5, 0)]]
    assert [len(area.frame_indices) for area in link_centers(list(map(np.array, frames)), 3, 9)] == [4, 1]


def test_lifetime_tracker_extends_area_until_patch_changes():
    tracker = LifetimeTracker([Area(np.array([4, 5]), np.array([[15.0, 2.0]] * 2))], np.array([20, 10]), 0.1)
    for frame_index, level in enumerate([100, 0, 90, 100, 100, 100, 110, 120, 130, 100]):
        image = create_generator(frame_index).integers(0, 255, (10, 20, 3), dtype=np.uint8)
        image[:5, 13:] = level
        tracker.process_frame(frame_index, image)
    assert tracker.lifetimes.tolist() == [[2, 8]]


def test_alignment_score_matches_worked_example():
    # ABCD and ACD share 3 of 4, ABCD and DA share 1 of 4, ACD and DA share 1 of 3.
    assert compute_alignment_score([[0, 1, 2, 3], [0, 2, 3], [3, 0]], create_generator()) == pytest.approx(
        (3 / 4 + 1 / 4 + 1 / 3) / 3
    )


@given(area_strings, area_strings)
def test_alignment_matches_needleman_wunsch(first, second):
    table = np.zeros((len(first) + 1, len(second) + 1))
    for i, j in np.ndindex(len(first), len(second)):
        table[i + 1, j + 1] = max(table[i, j] + (first[i] == second[j]), table[i, j + 1], table[i + 1, j])
    assert compute_alignment(first, second) == table[-1, -1] / max(len(first), len(second))


def test_markov_score_matches_worked_example():
    # With two areas, P(b | a) = (n_ab + 1) / (n_a + 2), counted on the other strings.
    aba = (2 / 4 * 1 / 2) ** (1 / 3)  # the others leave A twice, once for B, and never leave B
    ab = (2 / 4) ** (1 / 2)
    aa = (1 / 4) ** (1 / 2)
    assert compute_markov_score([[0, 1, 0], [0, 1], [0, 0], [1]], 2) == pytest.approx((aba + ab + aa) / 3)
    assert compute_markov_score([[0], [1]], 2) is None


def test_random_labels_are_uniform_over_active_areas():
    frame_indices = np.repeat([0, 5, 9], 3000)
    labels = sample_random_labels(frame_indices, np.array([[0, 6], [5, 9], [3, 10]]), create_generator())
    frequencies = [
        np.bincount(labels[frame_indices == frame_index], minlength=3) / 3000 for frame_index in (0, 5, 9)
    ]
    np.testing.assert_allclose(frequencies, [[1, 0, 0], [1 / 3] * 3, [0, 0, 1]], atol=0.03)


def test_dynamic_consistency_matches_worked_example(tmp_path):
    item = Item(write_clip(tmp_path / "a.avi", make_barcode_frames(25)), "a")
    gaze = create_fixations([(v, t, t + 0.48, x, 0.5) for v in "pqr" for t, x in ((0, 0.2), (0.48, 0.8))])
    paths = find_scanpaths(item, gaze, AreaConfig())
    assert paths.get_area_strings() == [[0, 1]] * 3
    # With disjoint lifetimes, every random string equals the real one.
    disjoint_scores = score_dynamic_consistency(
        paths, np.array([[0, 12], [12, 24]]), None, create_generator()
    )
    assert list(disjoint_scores.values()) == pytest.approx([1, 1, (3 / 4) ** 0.5, (3 / 4) ** 0.5])
    # Of the 16 pairs of random strings over two areas, 4 match fully, 10 by half and 2 not at all.
    overlapping_scores = score_dynamic_consistency(
        paths, np.array([[0, 25], [0, 25]]), 400, create_generator()
    )
    assert overlapping_scores["alignment_random"] == pytest.approx(9 / 16, abs=0.02)
    assert overlapping_scores["markov_random"] == pytest.approx(0.5**0.5, abs=0.02)


def test_patch_extractor_crops_radius_around_fixation(tmp_path):
    item = Item(write_clip(tmp_path / "a.avi", make_barcode_frames(2)), "a", degrees_wide=16)
    extractor = PatchExtractor(
        item, create_fixations([("p", 0, 0.1, 0.75, 0.25), ("q", 0, 0.1, 0.02, 0.5)]), 1
    )
    image = np.zeros((48, 128, 3), dtype=np.uint8)
    image[4:20, 96:104] = 255  # the patch's right half
    for frame_index in range(3):
        extractor.process_frame(frame_index, Image.fromarray(image))
    (patch,) = extractor.patches
    assert (patch.time, patch.rgb[2:-2, :16].max(), patch.rgb[2:-2, 20:-2].min()) == (0.04, 0, 255)


def test_patch_vocabulary_groups_similar_patches_from_distinct_clips(device):
    stripes = np.tile((np.arange(36) // 3 % 2 * 200).astype(np.uint8)[:, None, None], (1, 36, 3))
    patches = [
        Patch(
            np.ascontiguousarray(np.rot90(stripes, rotation)),
            Item(None, str(index % clip_count)),
            rotation,
            np.zeros(2),
        )
        for rotation, clip_count in ((0, 3), (1, 7))
        for index in range(14)
    ]
    words = build_patch_vocabulary(patches, 2, 0, device)
    assert [[patch.time for patch in word] for word in words] == [[1] * 5, [0] * 3]
    assert all(len({patch.item.name for patch in word}) == len(word) for word in words)


def test_read_confusion_counts_label_sets(tmp_path):
    items = [Item(None, "a", ("Run",)), Item(None, "b", ("Run", "Eat")), Item(None, "c")]
    path = tmp_path / "answers.csv"
    path.write_text("path,subject,answer\na,1,run\na,2,Eat\na,3,Swim\nb,1,Eat | Run\nb,2,Run\nc,1,Run\n")
    confusion = read_confusion(path, items)
    assert confusion.answer_labels == ["Eat", "Run", "Eat + Run", "other"]
    assert confusion.counts.tolist() == [[0, 0, 0, 0], [1, 1, 0, 1], [0, 1, 1, 0]]
    assert (confusion.accuracy, confusion.unused_row_count, confusion.unknown_answers) == (0.4, 1, ["Swim"])
    path.write_text("path,subject,answer\nb,1,Eat\nb,1,Run\n")
    with pytest.raises(InputError, match=r"line 3.*subject '1'"):
        read_confusion(path, items)


def write_study_dataset(data_directory, names, viewer_count=4):
    """Write a dataset with gaze and return the `analyze` arguments for it."""
    rows = [
        f"{name},00{viewer},{200 * step},190,{(96, 32)[(step + index) % 2] + viewer},{24 + viewer},\n"
        for index, name in enumerate(names)
        for viewer in range(viewer_count)
        for step in range(4)
    ]
    for name in [*names, "walk/unseen.avi"]:
        write_clip(data_directory / name, make_sliding_frames(20))
    (data_directory / "fixations.csv").write_text(HEADER + "".join(rows))
    return [
        "analyze",
        "--data",
        str(data_directory),
        "--out",
        str(data_directory.parent / "out"),
        "--static.samples",
        "20",
    ]


def test_analyze_writes_metrics_tables_figures_and_overlay(tmp_path):
    data_directory, output_directory = tmp_path / "data", tmp_path / "out"
    label = "=$<b>_$"  # special in spreadsheets, mathtext and HTML
    command = write_study_dataset(data_directory, [f"{label}/a.avi", f"{label}/b.avi", "walk/c.avi"])
    (data_directory / "answers.csv").write_text("path,subject,answer\nwalk/c.avi,1,walk\n")
    (tmp_path / "viewers.csv").write_text("subject;task\n0;find\n1;Find\n2;free\n3;free\n")
    main([*command, "--tasks", str(tmp_path / "viewers.csv"), "--examples", "1"])

    metrics = read_metrics(output_directory)
    assert [(row["name"], row["clips"]) for row in metrics["rows"]] == [("all", 3), (label, 2), ("walk", 1)]
    overall_row = metrics["rows"][0]
    assert overall_row["static_auc"] > 0.98 > overall_row["static_control"]
    assert overall_row["alignment"] == 1
    assert metrics["rows"][2]["static_control"] is None
    assert [(row["task_a"], row["task_b"]) for row in metrics["tasks"]] == [("find", "free")]
    assert "have no gaze: walk/unseen.avi" in metrics["warnings"][0]
    html = (output_directory / "report.html").read_text()
    assert "<b>" not in html
    assert "&lt;b&gt;" in html
    figure_names = sorted(path.stem for path in output_directory.glob("figures/*.pdf"))
    assert figure_names == ["areas_1", "confusion", "heat_maps", "patches", "roc"]
    scanpaths = read_csv_rows(output_directory / "scanpaths.csv")
    assert [(row["path"], row["x"], row["area"]) for row in scanpaths[:3]] == [
        (f"'{label}/a.avi", x, area) for x, area in (("96.0", "1"), ("32.0", "2"), ("96.0", "1"))
    ]
    (overlay,) = output_directory.glob("overlays/*.mp4")
    frame = read_video(overlay)[2].float()
    rows, columns = np.nonzero((frame[0] - frame[2] > 80).numpy())
    np.testing.assert_allclose([columns.mean() / 640, rows.mean() / 480], [97.5 / 128, 25.5 / 96], atol=0.01)


def test_analyze_rejects_single_viewer(tmp_path):
    with pytest.raises(SystemExit, match="only one viewer"):
        main(write_study_dataset(tmp_path / "data", ["a.avi"], viewer_count=1))


def test_analyze_does_not_overwrite_user_file(tmp_path):
    command = write_study_dataset(tmp_path / "data", ["a.avi"])
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "areas.csv").write_text("user data")
    with pytest.raises(SystemExit, match=r"areas\.csv"):
        main(command)
    assert (tmp_path / "out" / "areas.csv").read_text() == "user data"


@pytest.mark.parametrize(
    ("format_row", "cause"),
    [
        (lambda t, x, y: f"{t / 1000},190,{x},{y}", "start_ms is .* in seconds"),
        (lambda t, x, y: f"{t},0.19,{x},{y}", "duration_ms is .* in seconds"),
        (lambda t, x, y: f"{t},190,{x},{y + 25}", "bottom edge .* not of the screen"),
    ],
)
def test_gaze_table_reports_column_with_wrong_unit(tmp_path, format_row, cause):
    write_clip(tmp_path / "a.avi", make_sliding_frames(25))
    points = create_generator().normal((64, 48), 18, (120, 2)).round(1)
    rows = [f"a.avi,{i // 5},{format_row(200 * (i % 5) + i // 5, *xy)}\n" for i, xy in enumerate(points)]
    (tmp_path / "fixations.csv").write_text(HEADER + "".join(rows))
    with pytest.raises(InputError, match=cause):
        attach_gaze(read_dataset(tmp_path))


def test_bundled_study_configs_match_defaults():
    study, table = (
        create_config(GazeStudyConfig, yaml.safe_load(find_config(n).read_text()))
        for n in ("gaze_study", "table2")
    )
    assert asdict(study) == asdict(GazeStudyConfig())
    assert table == replace(GazeStudyConfig(), areas=AreaConfig(random_scanpaths=10))


def test_static_consistency_on_hevc_gaze(real_data):
    clips = [
        select_shared_frames(item, 1.5, 0.2)
        for item in attach_gaze(read_dataset(real_data / "hevc-gaze")).items
    ]
    scores = compute_static_scores(clips, 1000, create_generator(), CPU)
    assert scores["static_auc"].auc.mean() == pytest.approx(0.914, abs=0.01)
    assert scores["static_control"].auc.mean() == pytest.approx(0.726, abs=0.02)
