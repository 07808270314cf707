"""Preconditions of tests that need pretrained weights."""

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from gazenet.features.backbone import HUB_REVISIONS


def require_hub_weights(repository):
    """Skip only if the pinned weights are not cached and the hub is unreachable. Any other error fails the test."""
    try:
        hf_hub_download(repository, "model.safetensors", revision=HUB_REVISIONS[repository])
    except LocalEntryNotFoundError:
        pytest.skip(f"{repository} is not cached, and the Hugging Face hub is unreachable")
