"""Per-frame GPU workload: operator calls, bytes accessed and host synchronizations."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gazenet.benchmark.simulated_gpu import simulate_gpu
from gazenet.benchmark.synthetic_data import write_synthetic_clip
from gazenet.benchmark.timing import BenchmarkContext, Row
from gazenet.config.base import VideoConfig
from gazenet.config.experiment import ExperimentConfig
from gazenet.data.item import Item
from gazenet.ops.dispatch import use_reference_backend
from gazenet.recognition.extractors import create_extractor
from gazenet.runtime.context import ExecutionContext
from gazenet.runtime.model_io import load_saliency

_FRAME_COUNT = 256  # one chunk on a GPU with 30 GB free
# These operators synchronize, because the host needs the result's value or size.
_SYNCHRONIZING_OPERATORS = {"_local_scalar_dense", "nonzero", "bincount", "is_nonzero", "equal"}
# These operators read only as many bytes of their source as they write.
_GATHER_OPERATORS = {"index", "gather", "grid_sampler_2d", "index_select"}


class OperatorCounter(TorchDispatchMode):
    """Counts the operators that access CUDA tensors, their bytes, and the host synchronizations."""

    call_count = 0
    byte_count = 0
    sync_count = 0

    def record_call(self, operands: Any) -> None:
        """Count one call and the bytes of the CUDA tensors in the pytree `operands`, if there are any."""
        tensors = [leaf for leaf in tree_leaves(operands) if isinstance(leaf, Tensor) and leaf.is_cuda]
        if tensors:
            self.call_count += 1
            self.byte_count += sum(tensor.nbytes for tensor in tensors)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = func.overloadpacket.__name__
        if func.is_view or "empty" in name or name == "_unsafe_view":
            return result
        if name in _GATHER_OPERATORS:
            inputs = result
        elif name.startswith("new_"):
            inputs = ()
        else:
            inputs = args
        self.record_call([inputs, result])
        cuda_flags = {
            leaf.is_cuda for leaf in tree_leaves([args, result]) if isinstance(leaf, Tensor) and leaf.ndim
        }
        is_blocking_transfer = len(cuda_flags) > 1 and not kwargs.get("non_blocking")
        if is_blocking_transfer or (name in _SYNCHRONIZING_OPERATORS and args[0].is_cuda):
            self.sync_count += 1
        return result


@contextmanager
def count_operators() -> Iterator[OperatorCounter]:
    """Count operators within the context. A Triton launch counts as accessing each tensor argument once, in full."""
    from triton import JITFunction

    counter = OperatorCounter()
    original_run = JITFunction.run

    def run_and_count(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        counter.record_call(args)
        return original_run(kernel, *args, **kwargs)

    with mock.patch.object(JITFunction, "run", run_and_count), counter:
        yield counter


def measure_operator_counts(context: BenchmarkContext) -> Iterator[Row]:
    """Count the operators per frame of each extractor, with and without fused kernels."""
    clip = Item(
        write_synthetic_clip(
            context.temporary_directory / "counted.mp4", (240, VideoConfig.size), _FRAME_COUNT
        ),
        "synthetic",
    )

    def count_per_frame(feature: str) -> Row:
        with nullcontext(context.device) if context.device.type == "cuda" else simulate_gpu() as device:
            execution_context = ExecutionContext(device)
            extractor = create_extractor(
                feature, ExperimentConfig(), load_saliency("detector").to(device), execution_context
            )
            with count_operators() as counter:
                deque(extractor(clip), 0)
        totals = {
            "calls": counter.call_count,
            "megabytes": counter.byte_count / 1e6,
            "waits": counter.sync_count,
        }
        return {name: total / _FRAME_COUNT for name, total in totals.items()}

    for feature in ("cuboids", "trajectories"):
        yield {"name": f"operators per frame: {feature}"} | count_per_frame(feature)
        with use_reference_backend():
            reference_counts = count_per_frame(feature)
        yield {"name": f"operators per frame: {feature}, without fused kernels"} | reference_counts
