"""Launching the ranks of a job with Lightning, or joining those that torchrun or SLURM launched."""

import logging
import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed

from gazenet.errors import InputError
from gazenet.interrupts import forward_interrupts, stop_processes
from gazenet.runtime.distributed import ProcessGroup

_COLLECTIVE_TIMEOUT = timedelta(hours=12)  # for the slowest rank's shard; a dead rank is detected at once
_PARENT_ID_VARIABLE = "GAZENET_PARENT_PID"  # distinguishes rank 0 from a user's own launcher


def launch_ranks(device: torch.device, device_count: int) -> tuple[ProcessGroup, torch.device]:
    """Start a job's ranks, or join those that torchrun or SLURM started.

    Args:
        device: Selects the accelerator type. A single process uses it as it is.
        device_count: Number of ranks to start on this node, if no external launcher started any.

    Returns:
        This rank's process group and its device.

    Raises:
        InputError: If a node has more ranks than GPUs, or the nodes have different numbers of ranks.
    """
    launcher, node_count, local_world_size = _detect_rank_layout(device_count)
    if node_count * local_world_size == 1:
        return ProcessGroup(), device
    if device.type == "cuda" and local_world_size > torch.cuda.device_count():
        raise InputError(
            f"This node has {local_world_size} ranks, but torch detects {torch.cuda.device_count()} GPUs. "
            "Under SLURM, request --gpus-per-node instead of --gpus-per-task."
        )
    from lightning.fabric import Fabric  # takes seconds to import
    from lightning.fabric.plugins import environments

    silence_lightning_loggers()
    if launcher == "SLURM":
        os.environ["SLURM_NTASKS_PER_NODE"] = str(
            local_world_size
        )  # Lightning requires it, even with --ntasks
    # With automatic detection, Lightning would not start its own ranks inside a SLURM job.
    environment_classes: dict[str, type[environments.ClusterEnvironment]] = {
        "Lightning": environments.LightningEnvironment,
        "SLURM": environments.SLURMEnvironment,
        "TorchElastic": environments.TorchElasticEnvironment,
    }
    cluster = environment_classes[launcher]()
    fabric = Fabric(
        accelerator=device.type,
        strategy="ddp",
        devices=local_world_size,
        num_nodes=node_count,
        plugins=[cluster],
    )
    if launcher == "Lightning":
        _link_interrupts(fabric.strategy.launcher, is_parent=not cluster.creates_processes_externally)
    fabric.launch()
    log = logging.getLogger("gazenet")
    if fabric.global_rank:
        log.setLevel(logging.ERROR)
    log.info("Ranks: %d", fabric.world_size)
    group = distributed.new_group(backend="gloo", timeout=_COLLECTIVE_TIMEOUT)
    return ProcessGroup(
        fabric.global_rank, fabric.world_size, local_world_size, group, cluster
    ), fabric.device


def _link_interrupts(launcher: Any, is_parent: bool) -> None:
    """Make a signal to any rank end all of them. torchrun and SLURM do this for the ranks that they start."""
    parent_id = os.getppid()

    def stop_children(signal_number: int) -> None:
        children = list(launcher.procs)
        launcher.procs.clear()  # Lightning's observer sends SIGKILL to this process once a child has failed
        stop_processes(children, signal_number)

    def signal_parent(signal_number: int) -> None:
        if os.getppid() == parent_id:
            os.kill(parent_id, signal_number)

    if is_parent:
        os.environ[_PARENT_ID_VARIABLE] = str(os.getpid())
        forward_interrupts(stop_children)
    elif os.environ.get(_PARENT_ID_VARIABLE) == str(parent_id):
        forward_interrupts(signal_parent)


def _detect_rank_layout(device_count: int) -> tuple[str, int, int]:
    """Return the launcher's name, the number of nodes and the number of ranks per node."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        launcher = "TorchElastic"
        world_size = int(os.environ["WORLD_SIZE"])
        local_world_size = int(os.environ["LOCAL_WORLD_SIZE"])
        node_count = world_size // local_world_size
        is_balanced = world_size % local_world_size == 0
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_PTY_PORT" not in os.environ:
        launcher = "SLURM"
        world_size = int(os.environ["SLURM_STEP_NUM_TASKS"])
        node_count = int(os.environ["SLURM_STEP_NUM_NODES"])
        local_world_size = world_size // node_count
        is_balanced = "," not in os.environ["SLURM_STEP_TASKS_PER_NODE"]
    else:
        return "Lightning", 1, device_count
    if not is_balanced:
        raise InputError(
            f"The {world_size} ranks of {launcher} are distributed unevenly. Start the same number on each node."
        )
    return launcher, node_count, local_world_size


def silence_lightning_loggers() -> None:
    """Restrict Lightning's loggers to warnings and errors."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("lightning"):
            logging.getLogger(name).setLevel(logging.WARNING)
