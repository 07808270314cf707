"""Saved maps as a saliency source, on synthetic clips."""

import numpy as np
import pytest
import torch

from gazenet.config.base import VideoConfig
from gazenet.data.item import Item
from gazenet.features.stream import iter_chunks
from gazenet.saliency.saved import SavedMaps

from helpers.clips import make_barcode_frames, read_barcode, write_clip


@pytest.mark.parametrize("rate", [10, 50, 60])
def test_saved_maps_follow_resampled_frames(rate, tmp_path):
    item = Item(write_clip(tmp_path / "a.avi", make_barcode_frames(30), rate), "a.avi")
    np.save(tmp_path / "a.npy", np.arange(30).reshape(30, 1, 1))
    source = SavedMaps(tmp_path, [item])
    for chunk in iter_chunks(item, VideoConfig(size=128), torch.device("cpu")):
        assert source.compute_scores(chunk).flatten().tolist() == [
            read_barcode(frame) for frame in chunk.gray
        ]
