"""A simulated GPU, on which the CUDA code path can be run and its operators counted, but not timed.

Its tensors report a CUDA device and cannot be mixed with host tensors, while the CPU computes their values.
The wrapper of a fused Triton kernel runs with its launches mocked, and the CPU implementation supplies the
result. The simulation applies only to the thread that enters it, and has no backward pass.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, Self
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from gazenet.ops import dispatch

_GPU, _HOST = torch.device("cuda", 0), torch.device("cpu")
_CROSS_DEVICE_OPERATORS = {"copy_", "_to_copy", "index", "index_put", "index_put_", "_index_put_impl_"}


class _SimulatedTensor(Tensor):
    """A tensor that reports a CUDA device and stores its values in the CPU tensor `host_tensor`."""

    host_tensor: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, host_tensor: Tensor) -> Self:
        layout = host_tensor.shape, host_tensor.stride(), host_tensor.storage_offset()
        tensor = Tensor._make_wrapper_subclass(cls, *layout, dtype=host_tensor.dtype, device=_GPU)
        tensor.host_tensor = host_tensor
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _run_operator(func, args, kwargs or {})

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.host_tensor.__reduce_ex__(protocol)


class _SimulatedDispatchMode(TorchDispatchMode):
    """Intercepts all operators, including factory functions that have no simulated input."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _run_operator(func, args, kwargs or {})


def _unwrap_tensors(values: Any) -> Any:
    """Replace each simulated tensor in the pytree `values` with its CPU tensor."""
    return tree_map_only(_SimulatedTensor, lambda tensor: tensor.host_tensor, values)


def _run_operator(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run `func` on the CPU under CUDA's device rules, and wrap the outputs that belong on the GPU."""
    name = func.overloadpacket.__name__
    tensors = [leaf for leaf in tree_leaves([args, kwargs]) if isinstance(leaf, Tensor)]
    simulated_inputs = {
        id(tensor.host_tensor): tensor for tensor in tensors if isinstance(tensor, _SimulatedTensor)
    }
    host_inputs = [tensor for tensor in tensors if not tensor.is_cuda and tensor.ndim]
    if (
        simulated_inputs
        and host_inputs
        and not (name in _CROSS_DEVICE_OPERATORS and (name == "copy_" or args[0].is_cuda))
    ):
        raise RuntimeError(f"{func} got tensors on both {_GPU} and {_HOST}")
    is_gpu_output = kwargs["device"].type == "cuda" if kwargs.get("device") else bool(simulated_inputs)
    if is_gpu_output and kwargs.get("generator"):
        raise RuntimeError(f"{func} got a CPU generator for an output on {_GPU}")
    if kwargs.get("pin_memory"):
        kwargs = kwargs | {"pin_memory": False}
    if kwargs.get("device"):
        kwargs = kwargs | {"device": _HOST}
    result = func(*_unwrap_tensors(args), **_unwrap_tensors(kwargs))
    if not is_gpu_output or (name == "copy_" and not args[0].is_cuda):
        return result
    return tree_map_only(
        Tensor,
        lambda host_tensor: (
            simulated_inputs[id(host_tensor)]
            if id(host_tensor) in simulated_inputs
            else _SimulatedTensor(host_tensor)
        ),
        result,
    )


def _return_constant(value: Any, *_args: Any, **_kwargs: Any) -> Any:
    return value


@contextmanager
def simulate_gpu(
    free_bytes: int = 30 * 10**9, launch: Callable[..., Any] = _return_constant
) -> Iterator[torch.device]:
    """Simulate a CUDA device within the context.

    Args:
        free_bytes: Free and total memory that the device reports.
        launch: Replacement for `JITFunction.run`, called for each Triton kernel launch.

    Yields:
        The simulated device.
    """
    get_real_kernel = dispatch.get_backend_kernel

    def get_simulated_kernel(reference_impl: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
        def run_simulated_kernel(*args: Any, **kwargs: Any) -> Any:
            if get_real_kernel(reference_impl, _GPU)(*args, **kwargs) is NotImplemented:
                return NotImplemented
            operator = getattr(sys.modules[reference_impl.__module__], reference_impl.__name__)
            with _disable_current_modes():
                return tree_map_only(
                    Tensor, _SimulatedTensor, operator(*_unwrap_tensors(args), **_unwrap_tensors(kwargs))
                )

        return run_simulated_kernel if device.type == "cuda" else get_real_kernel(reference_impl, device)

    return_values = {
        "_lazy_init": None,
        "current_device": 0,
        "device_count": 1,
        "device_of": nullcontext(),
        "get_device_capability": (9, 0),
        "get_device_name": "simulated",
        "mem_get_info": (free_bytes, free_bytes),
        "memory_allocated": 0,
        "memory_reserved": 0,
    }
    torch._C._ensureCUDADeviceGuardSet()
    with ExitStack() as stack:
        for name, value in return_values.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, partial(_return_constant, value)))
        stack.enter_context(mock.patch.object(Tensor, "pin_memory", lambda tensor: tensor))
        stack.enter_context(mock.patch.object(dispatch, get_real_kernel.__name__, get_simulated_kernel))
        stack.enter_context(mock.patch("triton.JITFunction.run", launch))
        # Otherwise `torch.tensor` would write to GPU memory directly, bypassing the dispatch mode.
        stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(True)
        stack.enter_context(
            mock.patch.object(torch.__future__, "_overwrite_module_params_on_conversion", True)
        )
        stack.enter_context(_SimulatedDispatchMode())
        yield _GPU
