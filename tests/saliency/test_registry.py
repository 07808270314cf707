"""The registry of saliency sources, and the lists of kinds that must agree with it."""

import importlib
import pkgutil
import subprocess
import sys

import pytest

import gazenet.saliency
from gazenet.config.saliency import MAP_GROUPS, TRAINABLE_SOURCES
from gazenet.errors import InputError
from gazenet.saliency.predictor import PredictorMap
from gazenet.saliency.registry import create_source, find_source_class, iter_source_classes
from gazenet.saliency.saved import SavedMaps
from gazenet.saliency.source import SaliencySource
from gazenet.training.fitters import FITTERS

from helpers.clips import make_sliding_frames, write_clip


def test_registry_contains_every_class_that_declares_a_kind():
    modules = [
        importlib.import_module(module.name)
        for module in pkgutil.iter_modules(gazenet.saliency.__path__, "gazenet.saliency.")
    ]
    declared_classes = {
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, SaliencySource) and "kind" in vars(value)
    }
    assert set(iter_source_classes()) == declared_classes - {SavedMaps}


def test_find_source_class_resolves_each_kind_uniquely():
    source_classes = list(iter_source_classes())
    assert [find_source_class(source_class.kind) for source_class in source_classes] == source_classes
    assert find_source_class("runs/center") is None


def test_config_map_names_equal_registered_predictor_maps():
    predictor_kinds = [
        source_class.kind for source_class in iter_source_classes() if issubclass(source_class, PredictorMap)
    ]
    config_kinds = [kind for group in MAP_GROUPS.values() for kind in group]
    assert sorted(config_kinds) == sorted([*predictor_kinds, "detector"])


def test_config_trainable_sources_equal_registered_fitters():
    assert set(TRAINABLE_SOURCES) == set(FITTERS)
    assert set(FITTERS) <= {source_class.kind for source_class in iter_source_classes()}


def test_create_source_rejects_unknown_kind():
    with pytest.raises(InputError, match=r"must be one of .*center.*; got 'centre'"):
        create_source("centre")


def test_predict_with_detector_imports_no_slow_library(tmp_path):
    slow_modules = {"kornia", "lightning", "matplotlib.figure", "tensorboard", "timm", "torchvision"}
    code = f"import sys, gazenet.cli; gazenet.cli.main(); assert not {slow_modules} & set(sys.modules)"
    clip = write_clip(tmp_path / "a.avi", make_sliding_frames(2))
    subprocess.run([sys.executable, "-c", code, "predict", clip, "--out", tmp_path], check=True)
    assert (tmp_path / "a.npy").is_file()
