"""The paths, lists and tensors that a recognizer takes, on synthetic clips and images."""

import numpy as np
import pytest
import torch

import gazenet

from helpers.clips import write_clip
from helpers.paths import FORMAT_1
from helpers.recognition import make_action_frames, write_action_clip


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    return [
        write_action_clip(directory / f"{name}.avi", [(name, 20)], 40) for name in ("vertical", "horizontal")
    ]


def test_recognizer_takes_paths_as_arguments_or_in_a_list(get_recognizer, paths):
    recognizer = get_recognizer("words")
    expected = recognizer(*paths)
    assert torch.equal(recognizer([str(path) for path in paths]), expected)
    assert torch.equal(recognizer(np.array([*map(str, paths), str(paths[0])])), expected[[0, 1, 0]])
    assert recognizer.predict(iter(paths)) == ["vertical", "horizontal"]
    assert recognizer.predict_proba([]).shape == (0, 2)


def test_recognizer_gives_one_result_for_each_form_of_a_tensor(get_recognizer, paths):
    recognizer = get_recognizer("words")
    batch = torch.stack([gazenet.read_video(path) for path in paths])
    expected = recognizer(batch)
    assert recognizer.predict(batch) == recognizer.predict(paths)
    for inputs in (batch / 255, list(batch), batch.numpy(), batch[:, :, :1]):
        assert torch.equal(recognizer(inputs), expected)


def test_recognizer_scores_a_tensor_as_its_file_at_the_same_rate(get_recognizer, tmp_path):
    recognizer = get_recognizer("trajectories")
    frames = make_action_frames([("vertical", 20)], seed=41)
    path = write_clip(tmp_path / "a.avi", frames, rate=15, codec="ffv1", pixel_format="gray")
    torch.testing.assert_close(recognizer(gazenet.read_video(path), fps=15), recognizer(path))


def test_recognizer_of_images_scores_a_tensor_as_its_file():
    recognizer, path = gazenet.load(FORMAT_1 / "scenes"), FORMAT_1 / "synthetic_wave.png"
    images = gazenet.read_video(path)
    torch.testing.assert_close(recognizer(images, images[0]), recognizer(path, path))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (torch.zeros(5, 48, 64, 3), "shape"),
        (torch.zeros(48, 64, 3), "shape"),
        (torch.zeros(0, 3, 48, 64), "shape"),
        (torch.full((5, 3, 48, 64), 255.0), r"in \[0, 1\]"),
        (torch.full((5, 3, 48, 64), torch.nan), r"in \[0, 1\]"),
        (torch.zeros(5, 3, 48, 64, dtype=torch.long), "int64"),
        (None, "NoneType"),
    ],
)
def test_recognizer_rejects_invalid_input(get_recognizer, value, message):
    with pytest.raises(ValueError, match=message):
        get_recognizer("words")(value)


def test_classify_flags_a_clip_of_neither_class_and_a_still_clip(get_recognizer, paths):
    noise = torch.rand(20, 1, 48, 64, generator=torch.Generator().manual_seed(0))
    predictions = get_recognizer("words").classify_inputs(paths, noise, noise[:1])
    assert [prediction.flag for prediction in predictions] == ["", "", "resembles no class", "no motion"]
    assert predictions[0].label == "vertical"
    assert predictions[0].probabilities[1] > 0.5
