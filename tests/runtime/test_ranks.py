"""Jobs in subprocesses: multiple ranks, killed ranks, launchers and concurrent jobs."""

import os
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazenet.cli import main
from gazenet.data.demo import write_demo
from gazenet.errors import InputError
from gazenet.runtime.distributed import ProcessGroup
from gazenet.runtime.output_directory import OutputDirectory
from gazenet.training.launch import _detect_rank_layout

from helpers.cli import read_metrics

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="launches ranks as on Linux")
SMALL_JOB_OPTIONS = ["--video.size=160", "--encoding.words=16", "--device=cpu"]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("clips"), train_count=2, test_count=1)


def build_options(clips, directory):
    return [
        f"--data={clips}",
        f"--out={directory}/out",
        f"--cache.folder={directory}/cache",
        *SMALL_JOB_OPTIONS,
    ]


def start_command(*arguments, launcher=()):
    command = [sys.executable, "-m", *launcher, "gazenet", *arguments]
    return subprocess.Popen(
        command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stderr=subprocess.PIPE, text=True
    )


def read_rows(directory):
    return read_metrics(directory / "out")["rows"]


def wait_for_features(directory, process):
    while not list(directory.glob("cache/features/[!.]*")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@given(st.lists(st.floats(0.1, 100), max_size=30), st.integers(1, 5))
def test_assign_tasks_partitions_tasks_and_balances_loads(costs, world_size):
    shards = [ProcessGroup(index, world_size).assign_tasks(costs) for index in range(world_size)]
    loads = [sum(costs[task] for task in shard) for shard in shards]
    assert sorted(task for shard in shards for task in shard) == list(range(len(costs)))
    assert max(loads) - min(loads) <= max(costs, default=0) + 1e-9


def test_train_on_two_ranks_matches_one_rank(clips, tmp_path):
    single_rank_directory, two_rank_directory = tmp_path / "one", tmp_path / "two"
    main(["train", "--config=demo", "--detector.epochs=1", *build_options(clips, single_rank_directory)])
    process = start_command(
        "train",
        "--config=demo",
        "--detector.epochs=1",
        *build_options(clips, two_rank_directory),
        "--devices=2",
    )
    assert process.wait(240) == 0, process.stderr.read()
    assert read_rows(two_rank_directory) == read_rows(single_rank_directory)
    features = [
        {path.name: path.read_bytes() for path in run.glob("cache/features/*")}
        for run in (single_rank_directory, two_rank_directory)
    ]
    assert (len(features[0]), features[0] == features[1]) == (12, True)


def test_extract_fails_on_a_killed_rank_and_resumes(clips, tmp_path):
    arguments = ["extract", *build_options(clips, tmp_path)]
    process = start_command(*arguments, "--devices=2")
    wait_for_features(tmp_path, process)
    # multiprocessing's resource tracker is a child process too.
    (second_rank,) = (
        child for child in psutil.Process(process.pid).children() if "extract" in child.cmdline()
    )
    second_rank.kill()
    assert process.wait(60) != 0
    inodes = {path: path.stat().st_ino for path in tmp_path.glob("cache/features/[!.]*")}
    main(arguments)
    main(["extract", *build_options(clips, tmp_path / "uninterrupted")])
    assert {path: path.stat().st_ino for path in inodes} == inodes
    resumed, uninterrupted = (
        np.load(run / "out" / "histograms.npz") for run in (tmp_path, tmp_path / "uninterrupted")
    )
    np.testing.assert_equal(dict(resumed), dict(uninterrupted))


def test_train_network_with_ddp_under_torchrun(clips, tmp_path):
    network_options = [
        "--network.backbone=mobilenetv2_100.ra_in1k",
        "--network.layers=[-2]",
        "--network.cells=48",
    ]
    arguments = [
        "train",
        "--config=saliency_network",
        *network_options,
        "--network.epochs=2",
        *(option for option in build_options(clips, tmp_path) if not option.startswith("--encoding")),
    ]
    process = start_command(
        *arguments, launcher=["torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m"]
    )
    errors = process.communicate(timeout=300)[1]
    assert (process.returncode, "Ranks: 2" in errors) == (0, True), errors
    network_row, center_row, *_ = read_rows(tmp_path)
    assert network_row["nss"] > center_row["nss"] + 1
    assert len(read_metrics(tmp_path / "out")["clips"]) == 4  # each counted once
    assert len(list(tmp_path.glob("out/checkpoints/*"))) == 1


def make_srun_variables(task_count, node_count, tasks_per_node):
    """Return the environment variables that SLURM sets for a job step."""
    return {
        "SLURM_STEP_NUM_TASKS": task_count,
        "SLURM_STEP_NUM_NODES": node_count,
        "SLURM_STEP_TASKS_PER_NODE": tasks_per_node,
    }


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (make_srun_variables("8", "2", "4(x2)"), ("SLURM", 2, 4)),
        (make_srun_variables("1", "1", "1"), ("Lightning", 1, 3)),
        ({"SLURM_NTASKS": "2"}, ("Lightning", 1, 3)),  # a batch script without srun
        (
            make_srun_variables("4", "1", "4") | {"SLURM_PTY_PORT": "1"},
            ("Lightning", 1, 3),
        ),  # a shell in an allocation
        (
            make_srun_variables("2", "2", "1(x2)")
            | {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4"},
            ("TorchElastic", 2, 4),
        ),
    ],
)
def test_rank_layout_follows_the_launcher(variables, expected):
    with mock.patch.dict(os.environ, variables):
        assert _detect_rank_layout(3) == expected


def test_rank_layout_rejects_uneven_tasks_per_node():
    with (
        mock.patch.dict(os.environ, make_srun_variables("3", "2", "2,1")),
        pytest.raises(InputError, match="unevenly"),
    ):
        _detect_rank_layout(1)


def test_evaluate_shares_a_cache_but_locks_its_output_directory(clips, tmp_path):
    first_process = start_command("evaluate", *build_options(clips, tmp_path))
    second_process = start_command("evaluate", *build_options(clips, tmp_path), f"--out={tmp_path}/other/out")
    assert (first_process.wait(120), second_process.wait(120)) == (0, 0)
    assert read_rows(tmp_path) == read_rows(tmp_path / "other")
    with OutputDirectory(tmp_path / "busy") as directory:
        third_process = start_command(
            "evaluate", *build_options(clips, tmp_path), f"--out={directory.path}", "--overwrite=true"
        )
        assert "another job is writing here" in third_process.communicate(timeout=120)[1]
