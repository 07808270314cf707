"""Windows and labels over time, on synthetic clips."""

import itertools
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gazenet.data.item import Item
from gazenet.errors import InputError
from gazenet.features.descriptors import LocalFeatures
from gazenet.recognition.localization import find_best_path
from gazenet.recognition.windows import encode_windows, iter_window_statistics

from helpers.recognition import write_action_clip


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    actions = [("horizontal", 50), ("vertical", 50)]
    return Item(write_action_clip(tmp_path_factory.mktemp("long") / "long.avi", actions, seed=20), "long.avi")


def test_encode_windows_matches_the_encoding_of_the_whole_clip(recognizer, long_clip):
    pipeline, vocabularies = recognizer.pipeline, recognizer.vocabularies
    (windows,) = encode_windows(pipeline, vocabularies, long_clip, np.array([1.3]), np.array([0.7, 4]))
    expected = pipeline.encode_items(vocabularies, [long_clip])
    torch.testing.assert_close(windows[1:].vectors, expected.vectors, atol=2e-3, rtol=0)
    assert windows.feature_counts[1] == expected.feature_counts[0]


@given(
    frames=st.lists(st.integers(0, 29), max_size=40).map(sorted),
    starts=st.lists(st.integers(0, 22), min_size=1, max_size=6).map(sorted),
    batch_size=st.integers(1, 9),
)
def test_iter_window_statistics_matches_a_selection_by_frame(get_recognizer, frames, starts, batch_size):
    recognizer = get_recognizer("pyramid")
    encoder, vocabulary = recognizer.pipeline.encoders["cuboids"], recognizer.vocabularies["cuboids"]
    (channel,) = vocabulary
    generator = torch.Generator().manual_seed(0)
    words = torch.randint(8, (len(frames),), generator=generator)
    xy = torch.rand(len(frames), 2, generator=generator)
    positions = torch.column_stack([xy, torch.tensor(frames) / 30])
    batches = [
        {channel: LocalFeatures(*rows)}
        for rows in zip(
            positions.split(batch_size), vocabulary[channel]["centres"][words].split(batch_size), strict=True
        )
    ]
    windows = np.array(starts)[:, None]
    with patch.object(encoder, "extractor", lambda item: iter(batches)):
        actual = list(iter_window_statistics(encoder, vocabulary, None, windows / 30, (windows + 8) / 30))
    for start, statistics in zip(starts, actual, strict=True):
        expected = torch.zeros(2, 2, 2, 8)
        for frame, (x, y), word in zip(frames, (2 * xy).long(), words, strict=True):
            if start <= frame < start + 8:
                expected[(frame - start) // 4, y, x, word] += 1
        assert torch.equal(statistics.sums[channel], expected.view(8, 8))
        assert statistics.feature_count == expected.sum()


def test_encode_windows_widens_a_window_for_a_sparse_feature(get_recognizer, long_clip):
    recognizer = get_recognizer("stills")
    centers = np.arange(100) / 25
    for block in encode_windows(
        recognizer.pipeline, recognizer.vocabularies, long_clip, centers, np.array([0.04])
    ):
        assert (block.vectors["sift"].sum(1) > 0.99).all()


def test_localize_finds_the_change_of_action(recognizer, long_clip):
    first, second = recognizer.localize_actions(long_clip.path, window_seconds=0.8).segments
    assert (first.label, second.label) == ("horizontal", "vertical")
    assert (first.start_seconds, first.end_seconds) == (0, second.start_seconds)
    assert first.end_seconds == pytest.approx(2, abs=0.21)
    assert second.end_seconds == pytest.approx(4)
    assert min(first.probability, second.probability) > 0.5


def test_localize_labels_each_class_of_a_multilabel_model(get_recognizer, long_clip):
    segments = get_recognizer("words", multilabel=True).localize_actions(long_clip.path, 0.8).segments
    assert [segment.label for segment in segments] == ["horizontal", "vertical"]


def test_localize_reads_the_features_once(get_recognizer, long_clip):
    recognizer = get_recognizer("words")
    encoder = recognizer.pipeline.encoders["cuboids"]
    with patch.object(
        type(encoder.extractor), "__call__", side_effect=[encoder.extractor(long_clip)]
    ) as extractor:
        timeline = recognizer.localize_actions(long_clip.path, 1, 0.04)
    assert extractor.call_count == 1
    assert timeline.probabilities.shape == (100, 2)


def test_localize_gives_no_label_to_an_interval_without_motion(get_recognizer, tmp_path):
    path = write_action_clip(tmp_path / "a.avi", [("vertical", 25), ("still", 25), ("vertical", 25)], seed=21)
    segments = get_recognizer("words").localize_actions(path, 0.8, 0.2).segments
    assert [segment.label for segment in segments] == ["vertical", "", "vertical"]
    assert segments[1] == (pytest.approx(1), pytest.approx(2), "", None)


def test_localize_agrees_with_predict_proba_on_a_clip_shorter_than_the_window(get_recognizer, tmp_path):
    path = write_action_clip(tmp_path / "a.avi", [("vertical", 12)], seed=22)
    recognizer = get_recognizer("words")
    expected = 0, pytest.approx(0.48), "vertical", pytest.approx(float(recognizer.predict_proba(path)[0, 1]))
    assert recognizer.localize_actions(path, 2).segments == [expected]


@pytest.mark.parametrize(
    ("window", "stride", "name"),
    [
        (0.01, None, "window"),
        (np.inf, None, "window"),
        (np.nan, 1, "window"),
        (1, 2, "stride"),
        (1, 1e-9, "stride"),
    ],
)
def test_localize_rejects_lengths_out_of_range(get_recognizer, long_clip, window, stride, name):
    with pytest.raises(InputError, match=f"^{name}_seconds must be"):
        get_recognizer("words").localize_actions(long_clip.path, window, stride)


@given(scores=arrays(int, (5, 3), elements=st.integers(-4, 4), fill=st.nothing()), penalty=st.integers(0, 5))
def test_find_best_path_matches_exhaustive_search(scores, penalty):
    def score_path(path):
        return scores[range(5), path].sum() - penalty * np.count_nonzero(np.diff(path))

    expected = max(map(score_path, itertools.product(range(3), repeat=5)))
    assert score_path(find_best_path(scores, penalty)) == expected
