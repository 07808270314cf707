"""The command line's entry point, and the bundled configs."""

import subprocess
import sys

import pytest
import yaml

from gazenet.cli import COMMANDS
from gazenet.config.experiment import ExperimentConfig
from gazenet.config.parsing import CONFIG_DIRECTORY, create_config

from helpers.cli import run_cli
from helpers.clips import make_sliding_frames, write_clip


@pytest.mark.parametrize("path", sorted(CONFIG_DIRECTORY.glob("*.yaml")), ids=lambda path: path.stem)
def test_bundled_config_parses_and_has_a_row_for_each_published_result(path):
    values = yaml.safe_load(path.read_text(encoding="utf-8"))
    if "task" not in values:
        pytest.skip("a config of the gaze study")
    config = create_config(ExperimentConfig, values)
    assert config.published.keys() - {"fixated corners"} <= config.create_row_configs().keys()


def test_help_does_not_import_torch():
    script = (
        "import contextlib, sys; from gazenet.cli import COMMANDS, main\n"
        "for name in COMMANDS:\n    with contextlib.suppress(SystemExit): main([name, '--help'])\n"
        "assert 'torch' not in sys.modules"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stdout.count("usage:") == len(COMMANDS)


def test_main_escapes_characters_that_stdout_cannot_encode(tmp_path, monkeypatch):
    clip = write_clip(tmp_path / "clip.mp4", make_sliding_frames(2, 48, 64))
    with (tmp_path / "log").open("w", encoding="ascii") as log:
        monkeypatch.setattr(sys, "stdout", log)
        run_cli("predict", clip, "--out", tmp_path / "zoë", "--overlay", "false")
    assert "zo\\xeb" in (tmp_path / "log").read_text()
