"""A damaged model is rejected, whichever release stored it."""

from contextlib import suppress

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gazenet
from gazenet.data.tensors import save_tensors
from gazenet.errors import InputError
from gazenet.runtime.integrity import load_verified_tensors
from gazenet.runtime.model_io import WEIGHTS_DIRECTORY

from helpers.paths import FORMAT_1

MODELS = [
    WEIGHTS_DIRECTORY / "detector.pt",
    WEIGHTS_DIRECTORY / "network.pt",
    FORMAT_1 / "model.pt",
]


@pytest.mark.parametrize("model_path", MODELS)
@given(position=st.floats(0, 1))
def test_load_rejects_a_zeroed_block(tmp_path_factory, model_path, position):
    content = bytearray(model_path.read_bytes())
    offset = int(position * (len(content) - 4096))
    content[offset : offset + 4096] = bytes(4096)
    path = tmp_path_factory.mktemp("run") / "model.pt"
    path.write_bytes(content)
    if content != model_path.read_bytes():
        with pytest.raises(InputError, match=r"model\.pt: damaged"):
            gazenet.load(path)


@settings(max_examples=300)
@given(st.integers(0, 2**16), st.integers(1, 255))
def test_load_verified_tensors_never_returns_changed_values(tmp_path_factory, offset, mask):
    path = tmp_path_factory.getbasetemp() / "tensors.pt"
    expected = {"weights": torch.arange(1.0, 9.0)}
    save_tensors(path, expected)
    content = bytearray(path.read_bytes())
    content[offset % len(content)] ^= mask
    path.write_bytes(content)
    with suppress(InputError):  # padding and timestamps have no checksum, and no effect
        torch.testing.assert_close(load_verified_tensors(path), expected, atol=0, rtol=0)
