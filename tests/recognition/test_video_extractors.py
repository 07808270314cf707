"""X-CLIP and V-JEPA 2 as features, with tiny random models and synthetic clips."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import gazenet
from gazenet.config.experiment import ExperimentConfig
from gazenet.config.overrides import apply_overrides
from gazenet.data.item import Item
from gazenet.errors import InputError
from gazenet.features import stream, video_transformers
from gazenet.features.video_transformers import VJEPA, XCLIP, select_patches
from gazenet.recognition import video_extractors
from gazenet.recognition.extractors import create_extractor
from gazenet.runtime.context import ExecutionContext
from gazenet.saliency.source import CenterBias, Uniform

from helpers.cli import assert_cli_error, run_cli
from helpers.clips import make_sliding_frames, write_clip
from helpers.photographs import make_shots
from helpers.video_transformers import save_tiny_vjepa, save_tiny_xclip


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {
        "xclip": save_tiny_xclip(tmp_path_factory.mktemp("xclip")),
        "vjepa": save_tiny_vjepa(tmp_path_factory.mktemp("vjepa")),
    }


@pytest.fixture(scope="module")
def item(tmp_path_factory):
    """One shot, whose frame i has a bright line in column i."""
    frames = np.full((100, 48, 128), 60, np.uint8)
    frames[np.arange(100), :, np.arange(100)] = 220
    path = write_clip(tmp_path_factory.mktemp("clips") / "line.avi", frames)
    return Item(path, path.name)


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr("gazenet.features.backbone.supports_bfloat16", lambda device: False)


def create_test_extractor(name, models, saliency, seed=0, **values):
    values = {"model": models[name]} | ({"depth": 2, "steps": 4} if name == "vjepa" else {}) | values
    overrides = {f"{name}.{key}": value for key, value in values.items()}
    config = apply_overrides(ExperimentConfig(features=[name], seed=seed), overrides | {"video.size": 128})
    return create_extractor(name, config, saliency, ExecutionContext(torch.device("cpu")))


def extract_features(extractor, item):
    """Return all positions and descriptors of `item`."""
    return [
        torch.cat(parts) for parts in zip(*(batch[extractor.name] for batch in extractor(item)), strict=True)
    ]


def standardize_frames(frames):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (frames / 255 - mean) / std


def make_random_frames(*shape):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 6), st.floats(0.001, 1), st.booleans())
def test_select_patches_keeps_the_highest_scores(seed, step_count, width, fraction, tubes):
    generator = torch.Generator().manual_seed(seed)
    maps = torch.randint(4, (step_count, 3, width), generator=generator).float()
    indices = select_patches(maps, fraction, tubes, generator)
    assert indices.shape == (step_count, max(1, round(fraction * 3 * width)))
    assert (indices.diff() > 0).all()
    scores = (maps.sum(0).expand_as(maps) if tubes else maps).flatten(1)
    assert torch.equal(scores.gather(1, indices).sum(1), scores.topk(indices.shape[1]).values.sum(1))
    assert not tubes or (indices == indices[0]).all()


def test_select_patches_is_uniform_on_constant_maps():
    indices = select_patches(torch.ones(4000, 2, 4), 0.25, False, torch.Generator().manual_seed(0))
    torch.testing.assert_close(indices.flatten().bincount() / 4000, torch.full((8,), 0.25), atol=0.03, rtol=0)


def test_xclip_matches_transformers_on_all_patches(models):
    frames = make_random_frames(4, 1, 3, 32, 32)
    reference = transformers.AutoModel.from_pretrained(models["xclip"]).vision_model
    expected = reference(standardize_frames(frames[:, 0])).pooler_output
    torch.testing.assert_close(XCLIP(models["xclip"])(frames, torch.arange(16).expand(4, -1))[:, 0], expected)


def test_vjepa_matches_transformers_on_all_patches(models):
    frames = make_random_frames(3, 2, 3, 64, 64)
    reference = transformers.AutoModel.from_pretrained(models["vjepa"], num_hidden_layers=2).encoder
    expected = reference(standardize_frames(frames.flatten(0, 1))[None]).last_hidden_state.view(3, 16, -1)
    actual = VJEPA(models["vjepa"], 2, 64, 3)(frames, torch.arange(16).expand(3, -1))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_vjepa_keeps_the_positions_of_a_portrait_frame(models):
    frames = make_random_frames(2, 2, 3, 64, 64)
    network = VJEPA(models["vjepa"], 3, 64, 2)
    left_half = torch.arange(16).view(4, 4)[:, :2].flatten().expand(2, -1)
    torch.testing.assert_close(
        network(frames[..., :32], torch.arange(8).expand(2, -1)),
        network(frames, left_half),
        atol=1e-4,
        rtol=1e-4,
    )


def test_xclip_reads_only_the_selected_patches(models):
    frames = make_random_frames(4, 1, 3, 32, 32)
    network, indices = XCLIP(models["xclip"]), torch.tensor([[1, 4]] * 4)
    masked = torch.zeros_like(frames)
    masked[..., :8, 8:16] = frames[..., :8, 8:16]
    assert not torch.allclose(network(masked, indices), network(frames, indices))
    masked[..., 8:16, :8] = frames[..., 8:16, :8]
    torch.testing.assert_close(network(masked, indices), network(frames, indices))


@pytest.mark.parametrize(
    ("estimated_count", "expected"),
    [
        (100, [6, 18, 31, 43, 56, 68, 81, 93]),
        (120, [7, 22, 37, 52, 67, 82, 97, 99]),  # the container overstates the duration
    ],
)
@pytest.mark.parametrize("chunk_length", [7, 33, 512])
def test_extractor_samples_equal_windows_for_any_chunk_length(
    models, item, monkeypatch, chunk_length, estimated_count, expected
):
    monkeypatch.setattr(stream, "_choose_chunk_length", lambda size, device: chunk_length)
    monkeypatch.setattr(video_extractors, "estimate_frame_count", lambda item, video: estimated_count)
    extractor = create_test_extractor("vjepa", models, Uniform(), seconds=2.0)
    steps = list(extractor._iter_time_steps(item))
    shown = [[int(frame.sum((0, 1)).argmax()) for frame in step.frames] for step in steps]
    assert shown == [[index, min(index + 3, 99)] for index in expected]
    assert np.diff([0, *expected, 99]).max() <= extractor.interval_frames
    assert [step.time for step in steps] == [index / estimated_count for index in expected]


def test_extractor_fills_its_windows_across_shot_cuts(models, tmp_path):
    path = write_clip(tmp_path / "shots.avi", np.concatenate(make_shots([9, 1, 14])))
    positions, _ = extract_features(create_test_extractor("vjepa", models, Uniform()), Item(path, path.name))
    assert (24 * positions[:, 2].unique()).round().tolist() == [3, 9, 15, 21]


@pytest.mark.parametrize("name", ["xclip", "vjepa"])
def test_extractor_describes_a_single_frame(models, tmp_path, name):
    write_clip(tmp_path / "frame.avi", make_sliding_frames(1))
    extractor = create_test_extractor(name, models, Uniform())
    positions, descriptors = extract_features(extractor, Item(tmp_path / "frame.avi", "frame.avi"))
    assert positions[:, 2].unique().tolist() == [0]
    assert descriptors.isfinite().all()


def test_vjepa_extractor_selects_patches_by_the_saliency_source(models, item):
    def extract_positions(saliency, seed):
        extractor = create_test_extractor("vjepa", models, saliency, seed, token_fraction=4 / 96)
        return extract_features(extractor, item)[0]

    offsets = (extract_positions(CenterBias(), 0)[:, :2] - 0.5).abs()
    assert (offsets <= torch.tensor([1.5 / 16, 0.5 / 6]) + 1e-6).all()
    assert torch.equal(extract_positions(Uniform(), 0), extract_positions(Uniform(), 0))
    assert not torch.equal(extract_positions(Uniform(), 0), extract_positions(Uniform(), 1))


def test_extractor_mirrors_only_the_positions_of_a_flipped_clip(models, item):
    extractor = create_test_extractor("vjepa", models, Uniform())
    positions, descriptors = extract_features(extractor, item)
    flipped_positions, flipped_descriptors = extract_features(extractor, item.flip_horizontally())
    assert torch.equal(flipped_descriptors, descriptors)
    torch.testing.assert_close(
        flipped_positions, positions * torch.tensor([-1, 1, 1]) + torch.tensor([1, 0, 0])
    )


def test_compute_model_key_changes_with_the_weights_in_a_directory(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"1")
    key = video_transformers.compute_model_key(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"22")
    assert video_transformers.compute_model_key(str(tmp_path)) != key


def test_video_transformers_reject_unsuitable_models(models, tmp_path):
    with pytest.raises(InputError, match="model of type 'xclip': its model_type is 'vjepa2'"):
        XCLIP(models["vjepa"])
    with pytest.raises(InputError, match=f"{tmp_path}: cannot load"):
        XCLIP(str(tmp_path))
    with pytest.raises(InputError, match=r"vjepa\.depth must be at most 3; got 4"):
        VJEPA(models["vjepa"], 4, 64, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--features [vjepa] --vjepa.token_fraction 0", r"vjepa.token_fraction must be in \(0, 1\]; got 0"),
        ("--features [vjepa] --vjepa.size 100", "vjepa.size must be a multiple of 16"),
        ("--features [xclip] --xclip.seconds .nan", "xclip.seconds must be"),
        ("--features [xclip] --xclip.tubes true", "xclip.tubes has no effect"),
        ("--features [xclip] --saliency center", "saliency has no effect"),
        ("--xclip.seconds 2", "xclip.seconds has no effect"),
    ],
)
def test_train_rejects_invalid_video_model_options(options, message, tmp_path):
    assert_cli_error(message, "train", "--data", tmp_path, "--out", tmp_path / "run", *options.split())


def test_stored_run_predicts_with_both_video_models(models, tmp_path):
    for index in range(6):
        directory = tmp_path / "data" / ("dark", "light")[index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        frames = make_sliding_frames(6, 32, 48, seed=index) // 2 + 120 * (index % 2)
        write_clip(directory / f"{index}.avi", frames)
    options = (
        f"--features [xclip,vjepa] --xclip.model {models['xclip']} --xclip.token_fraction 0.5 --xclip.tubes true "
        f"--vjepa.model {models['vjepa']} --vjepa.depth 2 --vjepa.size 64 --video.size 48 --saliency center"
    )
    run_cli("train", "--data", tmp_path / "data", "--out", tmp_path / "run", *options.split())
    paths = sorted((tmp_path / "data").glob("*/*.avi"))
    assert gazenet.load(tmp_path / "run").predict(*paths) == [path.parent.name for path in paths]


def test_vjepa_shares_cached_features_between_seeds_unless_its_source_is_a_baseline(models, item):
    def count_cache_keys(saliency):
        extractors = (create_test_extractor("vjepa", models, saliency, seed) for seed in range(3))
        return len({repr(extractor.get_cache_key(item)) for extractor in extractors})

    assert count_cache_keys(gazenet.load("detector")) == 1
    assert count_cache_keys(Uniform()) == 3
