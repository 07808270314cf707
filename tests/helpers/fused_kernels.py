"""Checks that a fused kernel ran, without which a test could compare a reference implementation with itself."""

from contextlib import contextmanager

from gazenet.ops import dispatch


@contextmanager
def record_kernel_calls():
    """Yield a list that receives (operator name, device type) for each result that a fused kernel produces."""
    calls = []
    get_original_kernel = dispatch.get_backend_kernel

    def get_recording_kernel(reference_impl, device):
        kernel = get_original_kernel(reference_impl, device)

        def call_and_record(*args, **kwargs):
            result = kernel(*args, **kwargs)
            if kernel is not reference_impl and result is not NotImplemented:
                calls.append((reference_impl.__name__, device.type))
            return result

        return call_and_record

    dispatch.get_backend_kernel = get_recording_kernel
    try:
        yield calls
    finally:
        dispatch.get_backend_kernel = get_original_kernel


@contextmanager
def expect_fused_kernels(*operators, device_type="cpu"):
    """Assert that the block runs the fused kernel of each of `operators` on `device_type`."""
    with record_kernel_calls() as calls:
        yield
    missing = [operator.__name__ for operator in operators if (operator.__name__, device_type) not in calls]
    assert not missing, f"No fused {device_type} kernel ran for {missing}; recorded {set(calls)}"


@contextmanager
def expect_reference_backend():
    """Disable the fused kernels, and assert that the block runs none."""
    with dispatch.use_reference_backend(), record_kernel_calls() as calls:
        yield
    assert not calls
