"""The seeds and folds of a benchmark share work, without changing their results. The clips are synthetic."""

from dataclasses import replace
from unittest import mock

import pytest
import torch

from gazenet.classify import kernels
from gazenet.config.base import CacheConfig, VideoConfig
from gazenet.config.experiment import ExperimentConfig
from gazenet.config.recognition import CuboidConfig
from gazenet.data.item import Item
from gazenet.experiments.recognition import fold_trainer
from gazenet.recognition import cuboid_extractor, feature_extractor
from gazenet.recognition.cuboid_extractor import CuboidExtractor
from gazenet.runtime.cache import Cache
from gazenet.runtime.context import ExecutionContext
from gazenet.saliency.source import CenterBias

from helpers.cli import read_csv_rows, run_cli
from helpers.clips import make_sliding_frames, write_clip

CPU = torch.device("cpu")
CONFIG = ExperimentConfig(video=VideoConfig(size=64), cuboids=CuboidConfig(per_frame=5))
CLIP_COUNT = 8


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sliding")
    for index in range(CLIP_COUNT):
        label, step = [("horizontal", (2, 0)), ("vertical", (0, 2))][index % 2]
        (directory / label).mkdir(exist_ok=True)
        write_clip(directory / label / f"{index}.avi", make_sliding_frames(12, 48, 64, step, index))
    return directory


@pytest.fixture
def item(data_directory):
    return Item(data_directory / "horizontal/0.avi", "0.avi")


@pytest.fixture
def iter_chunks_spy(monkeypatch):
    spy = mock.Mock(wraps=cuboid_extractor.iter_chunks)
    monkeypatch.setattr(cuboid_extractor, "iter_chunks", spy)
    return spy


def create_extractor(seed, cache=None):
    return CuboidExtractor(replace(CONFIG, seed=seed), CenterBias(), ExecutionContext(CPU, cache))


def run_benchmark(data_directory, output_directory, *arguments):
    """Return the (N, classes) probabilities of a leave-one-out benchmark."""
    run_cli(
        *("evaluate", "--config", "actions", "--data", data_directory, "--out", output_directory),
        *("--saliency", "center", "--video.size", 64, "--encoding.words", 8, "--cuboids.per_frame", 5),
        *("--protocol.leave_one_out", "true", "--protocol.shared_vocabulary", "true"),
        *("--cache.folder", output_directory.with_suffix(".cache"), *arguments),
    )
    rows = read_csv_rows(output_directory / "decisions.csv")
    return torch.tensor(
        [[float(row[f"probability_{label}"]) for label in ("horizontal", "vertical")] for row in rows]
    )


@pytest.mark.parametrize("record_row_count", [1, 10_000])
def test_extractor_caches_upcoming_seeds_in_one_pass(
    item, tmp_path, iter_chunks_spy, monkeypatch, record_row_count
):
    monkeypatch.setattr(feature_extractor, "_CPU_RECORD_ROWS", record_row_count)
    monkeypatch.setattr("gazenet.features.stream._choose_chunk_length", lambda size, device: 5)
    cache = Cache(CacheConfig(str(tmp_path)))
    first_extractor = create_extractor(0, cache)
    first_extractor.set_upcoming_seeds([1, 2])
    actual = [list(first_extractor(item)), *(list(create_extractor(seed, cache)(item)) for seed in (1, 2))]
    assert iter_chunks_spy.call_count == 1
    torch.testing.assert_close(
        actual, [list(create_extractor(seed)(item)) for seed in range(3)], rtol=0, atol=0
    )


def test_extractor_caches_no_seed_of_an_abandoned_pass(item, tmp_path):
    cache = Cache(CacheConfig(str(tmp_path)))
    extractor = create_extractor(0, cache)
    extractor.set_upcoming_seeds([1])
    batches = extractor(item)
    next(batches)
    batches.close()
    assert not list((tmp_path / "features").iterdir())


def test_extractor_skips_upcoming_seeds_without_a_cache(item):
    extractor = create_extractor(0)
    extractor.set_upcoming_seeds([1])
    with mock.patch.object(extractor, "compute_seed_batches", wraps=extractor.compute_seed_batches) as spy:
        list(extractor(item))
    spy.assert_called_once_with(item, [])


def test_extractor_limits_the_seeds_of_one_pass(item, tmp_path, iter_chunks_spy):
    cache = Cache(CacheConfig(str(tmp_path)))
    for seed in range(11):
        extractor = create_extractor(seed, cache)
        extractor.set_upcoming_seeds(range(seed + 1, 11))
        list(extractor(item))
    assert iter_chunks_spy.call_count == 3


def test_benchmark_extracts_each_clip_once_for_all_seeds(data_directory, tmp_path, iter_chunks_spy):
    actual = run_benchmark(data_directory, tmp_path / "shared", "--seeds", 3)
    assert iter_chunks_spy.call_count == CLIP_COUNT
    expected = run_benchmark(data_directory, tmp_path / "alone", "--seed", 2)
    assert torch.equal(actual[-CLIP_COUNT:], expected)


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("--classifier.weights", "equal", "--classifier.search", "coarse_to_fine"),
        ("--encoding.kind", "plsa", "--encoding.aspects", 2),
    ],
)
def test_benchmark_shares_pairwise_values_between_folds(data_directory, tmp_path, monkeypatch, arguments):
    spy = mock.Mock(wraps=kernels._compute_pairwise)
    monkeypatch.setattr(kernels, "_compute_pairwise", spy)
    actual = run_benchmark(data_directory, tmp_path / "shared", *arguments)
    gram_count = sum(call.args[2] is None for call in spy.call_args_list)
    if "plsa" not in arguments:  # each fold has its own aspects
        assert gram_count == len(CONFIG.cuboids.grids) * len(CONFIG.cuboids.descriptors)
    monkeypatch.setattr(fold_trainer, "_MAX_SHARED_PAIRS", 0)
    expected = run_benchmark(data_directory, tmp_path / "separate", *arguments)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)
