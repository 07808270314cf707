"""Collectives among the processes of one job, as launched by Lightning, torchrun or SLURM.

Every rank runs the same program. Items are sharded across ranks, balanced by duration, and the results are
gathered, so all ranks continue with the same values and rank 0 writes them. A single process has one rank.
"""

import heapq
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

from gazenet.errors import InputError


@dataclass(frozen=True)
class ProcessGroup:
    """The ranks of a job. A collective that fails raises `InputError`.

    Attributes:
        rank: The index of this process.
        world_size: The number of processes.
        local_world_size: The number of processes on this node.
        cpu_group: The `torch.distributed` group of the collectives, which run on the CPU for any device.
        cluster_environment: Lightning's description of the launcher.
    """

    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1
    cpu_group: Any = None
    cluster_environment: Any = None

    def assign_tasks(self, costs: Sequence[float]) -> list[int]:
        """Shard tasks greedily: in descending order of cost, each goes to the least loaded rank.

        Args:
            costs: The estimated cost of each task, the same on every rank.

        Returns:
            The indices of this rank's tasks, in ascending order.
        """
        loads = [(0.0, rank) for rank in range(self.world_size)]
        local_indices = []
        for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
            load, rank = loads[0]
            heapq.heapreplace(loads, (load + costs[index], rank))
            if rank == self.rank:
                local_indices.append(index)
        return sorted(local_indices)

    def all_gather_object[Value](self, value: Value, device: torch.device | None = None) -> list[Value]:
        """Exchange one value among all ranks.

        Args:
            value: This rank's value, which must be picklable.
            device: Where CUDA tensors are restored. Required if `value` holds any.

        Returns:
            The value of each rank, in rank order.
        """
        if self.world_size == 1:
            return [value]
        buffer = io.BytesIO()
        torch.save(value, buffer)
        payloads = [b""] * self.world_size
        self._run_collective(distributed.all_gather_object, payloads, buffer.getvalue())
        map_location = {f"cuda:{index}": str(device) for index in range(self.local_world_size)}
        # These bytes come from this job's own processes, never from a file.
        return [torch.load(io.BytesIO(payload), map_location, weights_only=False) for payload in payloads]

    def run_on_rank_zero[Value](self, compute: Callable[[], Value]) -> Value:
        """Call `compute` on rank 0 only, and return its result on every rank."""
        return self.all_gather_object(compute() if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def all_reduce_sum(self, tensor: Tensor) -> None:
        """Replace the CPU tensor `tensor` in place with its sum over all ranks."""
        if self.world_size > 1:
            self._run_collective(distributed.all_reduce, tensor)

    def _run_collective(self, collective: Callable[..., Any], *arguments: Any) -> None:
        try:
            collective(*arguments, group=self.cpu_group)
        except RuntimeError as error:
            raise InputError(
                f"{collective.__name__} failed on rank {self.rank} of {self.world_size}: {error}. "
                "Rerun the command to resume."
            ) from None
