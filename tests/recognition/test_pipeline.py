"""The extractor registry and the feature pipeline, on synthetic images."""

from typing import get_args

import pytest
import torch

from gazenet.config.experiment import ExperimentConfig, Feature
from gazenet.config.recognition import EncodingConfig
from gazenet.data.dataset import read_dataset
from gazenet.data.splits import Fold
from gazenet.recognition import channel_encoder
from gazenet.recognition.extractors import EXTRACTOR_CLASSES
from gazenet.recognition.pipeline import Pipeline
from gazenet.runtime.context import ExecutionContext

from helpers.recognition import write_synthetic_gratings


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    directory = write_synthetic_gratings(tmp_path_factory.mktemp("gratings") / "data", [3, 3], test_count=1)
    return read_dataset(directory, "image").items


def create_pipeline(kind):
    config = ExperimentConfig(
        task="scenes", features=["sift", "edges"], encoding=EncodingConfig(kind, words=4, levels=1)
    )
    return Pipeline(config, None, ExecutionContext(torch.device("cpu")))


def test_extractor_classes_cover_the_features_of_the_config():
    assert set(EXTRACTOR_CLASSES) == set(get_args(Feature))


@pytest.mark.parametrize(("kind", "expected"), [("words", ["chi2", "chi2"]), ("fisher", ["linear", "chi2"])])
def test_create_kernels_follows_the_encoder_that_each_extractor_declares(items, kind, expected):
    pipeline = create_pipeline(kind)
    encoded = pipeline.encode_items(pipeline.fit_vocabularies([items])[0], items)
    assert [kernel.name for kernel in pipeline.create_kernels(encoded)] == expected


@pytest.mark.parametrize("bytes_per_pass", [1, 2**29])
def test_encode_folds_matches_encoding_each_side_separately(items, monkeypatch, bytes_per_pass):
    monkeypatch.setattr(channel_encoder, "_BYTES_PER_PASS", bytes_per_pass)
    pipeline = create_pipeline("words")
    folds = [Fold(items[:5], items[5:]), Fold(items[2:], items[:2])]
    fold_vocabularies = pipeline.fit_vocabularies([fold.train for fold in folds])
    for fold, encoded in zip(folds, pipeline.encode_folds(fold_vocabularies, folds), strict=True):
        (vocabularies,) = pipeline.fit_vocabularies([fold.train])
        for actual, side in ((encoded.train, fold.train), (encoded.test, fold.test)):
            expected = pipeline.encode_items(vocabularies, side)
            torch.testing.assert_close(actual.vectors, expected.vectors)
            assert torch.equal(actual.feature_counts, expected.feature_counts)
