"""Evidence, nearest training items and novelty, on synthetic clips."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gazenet.classify.machine import KernelMachine
from gazenet.data.item import Item
from gazenet.encoding.encoders import BagOfWordsEncoder, MeanEncoder, SecondOrderEncoder
from gazenet.encoding.fisher import FisherVectorEncoder
from gazenet.encoding.nonlinearities import apply_matrix_logarithm
from gazenet.errors import InputError
from gazenet.features.descriptors import LocalFeatures
from gazenet.recognition.explanation import Explanation
from gazenet.recognition.neighbors import NoveltyDetector, TrainingIndex, compute_training_distances
from gazenet.recognition.pipeline import Pipeline
from gazenet.recognition.windows import encode_windows
from gazenet.report.evidence import draw_evidence
from gazenet.runtime.context import ExecutionContext

from helpers.clips import write_clip
from helpers.recognition import make_action_frames, write_action_clip


@pytest.fixture(scope="module")
def split_clip(tmp_path_factory):
    """The left half of the frame shows `horizontal`, and the right half `vertical`."""
    left, right = (make_action_frames([(action, 24)], seed=30) for action in ("horizontal", "vertical"))
    frames = np.concatenate([left[..., :32], right[..., 32:]], 2)
    return Item(write_clip(tmp_path_factory.mktemp("split") / "split.avi", frames), "split.avi")


def score_without_rows(recognizer, item, rows):
    """Return the first class's score without the features at `rows`, for a recognizer with one extractor."""
    (extractor,) = recognizer.pipeline.extractors.values()
    (batch,) = extractor(item)
    is_kept = torch.ones(len(next(iter(batch.values())).positions), dtype=torch.bool).index_fill(
        0, rows, False
    )
    batch = {
        name: LocalFeatures(*(tensor[is_kept] for tensor in features)) for name, features in batch.items()
    }
    with patch.object(type(extractor), "__call__", return_value=iter([batch])):
        (encoded,) = encode_windows(
            recognizer.pipeline, recognizer.vocabularies, item, np.zeros(1), np.array([np.inf])
        )
    return float(recognizer.compute_decisions(encoded)[0, 0])


@pytest.mark.parametrize("name", ["words", "pyramid", "fisher", "o2p", "plsa", "trajectories"])
def test_explain_ranks_first_the_points_whose_removal_lowers_the_score_most(get_recognizer, split_clip, name):
    recognizer = get_recognizer(name)
    explanation = recognizer.explain_label(split_clip.path, "horizontal")
    assert explanation.score == pytest.approx(float(recognizer(split_clip.path)[0, 0]), abs=1e-3)
    ranking = explanation.evidence.argsort(descending=True)
    removed_count = len(ranking) // 10
    generator = torch.Generator().manual_seed(0)
    random_scores = [
        score_without_rows(
            recognizer, split_clip, torch.randperm(len(ranking), generator=generator)[:removed_count]
        )
        for _ in range(5)
    ]
    assert score_without_rows(recognizer, split_clip, ranking[:removed_count]) < min(random_scores)
    assert score_without_rows(recognizer, split_clip, ranking[-removed_count:]) > max(random_scores)


def test_explain_locates_each_class_in_its_half_of_the_frame(recognizer, split_clip):
    for label, sign in (("horizontal", 1), ("vertical", -1)):
        (evidence,) = recognizer.explain_label(split_clip.path, label).compute_maps([0.5], (12, 16))
        assert sign * evidence[:, :8].sum() > sign * evidence[:, 8:].sum()


def test_explain_locates_a_class_in_time_and_lists_its_training_clips(get_recognizer, tmp_path):
    path = write_action_clip(tmp_path / "a.avi", [("horizontal", 10), ("vertical", 40)], seed=31)
    explanation = get_recognizer("words").explain_label(path, neighbor_count=3)
    early, late = explanation.compute_curve([0.1, 1.5])
    assert explanation.label == "vertical"
    assert early < 0 < late
    assert [neighbor.label for neighbor in explanation.neighbors] == ["vertical"] * 3
    assert {neighbor.path for neighbor in explanation.neighbors} < {"1.avi", "3.avi", "5.avi", "7.avi"}


def test_explain_rejects_an_unknown_label(get_recognizer, split_clip):
    with pytest.raises(InputError, match="horizontal, vertical; got 'jump'"):
        get_recognizer("words").explain_label(split_clip.path, "jump")


def test_compute_maps_places_a_point_and_omits_a_feature_without_location():
    positions = torch.tensor([[0.8, 0.3, 1.0], [torch.nan, torch.nan, 1.0]])
    explanation = Explanation("a", 0, 0, positions, torch.tensor([1.0, 2.0]), None, sigma_seconds=0.1)
    early, peak = explanation.compute_maps([0, 1], (5, 8))
    assert not early.any()
    assert divmod(int(peak.argmax()), 8) == (1, 6)
    assert float(explanation.compute_curve([1])) == pytest.approx(3 * float(peak.sum()))


def test_draw_evidence_shares_one_scale_between_frames():
    frame = np.zeros((8, 12, 3), np.uint8)
    weak, strong = (draw_evidence(frame, torch.full((4, 6), value), maximum=1) for value in (0.2, 1.0))
    assert weak.shape == frame.shape
    assert len(np.unique(weak.reshape(-1, 3), axis=0)) == 1
    assert weak.mean() < strong.mean() / 2


@pytest.mark.parametrize("rank", [2, 5])
def test_apply_matrix_logarithm_has_the_numerical_gradient_at_repeated_eigenvalues(rank):
    factor = torch.randn(4, rank, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    matrix = (factor @ factor.T + 0.01 * torch.eye(4)).requires_grad_()
    assert torch.autograd.gradcheck(lambda values: apply_matrix_logarithm(values, 0.001), matrix)


@given(
    encoder_class=st.sampled_from([MeanEncoder, BagOfWordsEncoder, FisherVectorEncoder, SecondOrderEncoder]),
    seed=st.integers(0, 100),
)
def test_project_statistics_matches_the_statistics_of_each_descriptor(encoder_class, seed):
    generator = torch.Generator().manual_seed(seed)
    descriptors = torch.rand(12, 6, generator=generator)
    encoder = encoder_class(encoder_class.fit(descriptors, 3, 1, seed))
    statistics = encoder.accumulate_statistics(descriptors, torch.arange(12), 12)
    direction = torch.randn(statistics.shape[1], generator=generator)
    torch.testing.assert_close(encoder.project_statistics(descriptors, direction), statistics @ direction)


def fit_machine(vectors, kernel="linear"):
    labels = torch.nn.functional.one_hot(torch.arange(len(vectors)) % 2).bool()
    machine = KernelMachine(1.0, kernel, sigma=None)
    list(machine.fit_steps([vectors], labels, torch.arange(len(vectors)) % 5))
    return machine


@given(kernel=st.sampled_from(["linear", "chi2", "intersection"]), seed=st.integers(0, 100))
def test_compute_training_distances_has_a_unit_mean_square(kernel, seed):
    vectors = torch.rand(20, 6, generator=torch.Generator().manual_seed(seed))
    squares = compute_training_distances(fit_machine(vectors, kernel), [vectors]).square()
    assert float(squares.mean()) == pytest.approx(1, abs=1e-3)
    assert squares.diagonal().max() < 1e-4


def test_find_neighbors_counts_a_mirrored_item_once():
    index = TrainingIndex(["a", "b", "a", "c"], ["x", "y", "x", "y"], [0, 1, 0, 2])
    assert index.find_neighbors(torch.tensor([0.5, 1, 0.25, 2]), 2) == [("a", "x", 0.25), ("b", "y", 1)]


def test_novelty_detector_keeps_its_false_alarm_rate_when_each_group_holds_copies():
    generator = torch.Generator().manual_seed(0)

    def draw_vectors(row_count):
        return torch.randn(row_count, 8, generator=generator) + 3 * (torch.arange(row_count) % 2)[:, None]

    machine = fit_machine(draw_vectors(200).repeat(2, 1))
    detector = NoveltyDetector.fit(machine, list(range(200)) * 2)

    def compute_flag_rate(vectors):
        distances = compute_training_distances(machine, [vectors])
        return detector.is_novel(distances, machine.decision_function([vectors])).float().mean()

    assert 0.02 < compute_flag_rate(draw_vectors(2000)) < 0.09
    assert compute_flag_rate(draw_vectors(200) + torch.tensor([3, -3]).repeat(4)) > 0.95


def test_explain_returns_no_evidence_for_a_clip_without_features(get_recognizer):
    explanation = get_recognizer("trajectories").explain_label(torch.zeros(4, 1, 48, 64))
    assert explanation.evidence.shape == (0,)
    assert not explanation.compute_maps([0], (3, 4)).any()


def move_recognizer(recognizer, device):
    pipeline = recognizer.pipeline
    return replace(
        recognizer, pipeline=Pipeline(pipeline.config, pipeline.saliency, ExecutionContext(device))
    )


def test_localize_and_classify_agree_between_devices(get_recognizer, split_clip, gpu):
    def compute_probabilities(recognizer):
        (prediction,) = recognizer.classify_inputs(split_clip)
        return [prediction.probabilities, recognizer.localize_actions(split_clip, 0.5, 0.5).probabilities]

    expected = compute_probabilities(get_recognizer("pyramid"))
    with gpu() as device:
        actual = compute_probabilities(move_recognizer(get_recognizer("pyramid"), device))
    torch.testing.assert_close(actual, expected, atol=0.05, rtol=0)


@pytest.mark.cuda  # the simulated GPU has no backward pass
def test_explain_agrees_between_devices(recognizer, split_clip):
    models = recognizer, move_recognizer(recognizer, torch.device("cuda"))
    evidence = torch.stack([model.explain_label(split_clip, "vertical").evidence for model in models])
    assert evidence.corrcoef()[0, 1] > 0.9
