"""A loaded recognizer inside PyTorch's contexts and other processes, and on inputs that show no action."""

import pickle

import pytest
import torch
from PIL import Image

import gazenet

from helpers.clips import make_texture
from helpers.paths import FORMAT_1
from helpers.recognition import make_action_frames

FRAMES = torch.from_numpy(make_action_frames([("horizontal", 20)], 0))[:, None]


def test_recognizer_is_unaffected_by_autocast_inference_mode_and_pickling():
    expected = gazenet.load(FORMAT_1)(FRAMES)
    with torch.inference_mode(), torch.autocast("cpu"):
        recognizer = gazenet.load(FORMAT_1)
        assert torch.equal(recognizer(FRAMES), expected)
        assert recognizer.explain_label(FRAMES).evidence.any()
    assert torch.equal(pickle.loads(pickle.dumps(recognizer))(FRAMES), expected)


def test_predict_gives_no_label_to_black_frames_or_unrelated_photographs(tmp_path):
    for seed in range(3):
        Image.fromarray(make_texture(48, 64, seed)).save(tmp_path / f"IMG_{seed}.jpg")
    labels = gazenet.load(FORMAT_1).predict(FRAMES, 0 * FRAMES, tmp_path)
    assert [bool(label) for label in labels] == [True, False, False]


def test_predict_names_a_missing_file():
    with pytest.raises(gazenet.InputError, match=r"absent\.mp4: no such file"):
        gazenet.load(FORMAT_1).predict("absent.mp4")
