"""The Triton kernels: compared with their references in the interpreter and on a GPU, and compiled offline."""

import importlib
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

from gazenet.ops.dispatch import use_reference_backend
from gazenet.ops.flow_step import refine_flow
from gazenet.ops.integral import compute_box_histograms, integrate_votes
from gazenet.ops.lookup import evaluate_lookup_tables
from gazenet.ops.nearest import find_nearest_centers
from gazenet.ops.pairwise import compare_histograms
from gazenet.ops.pyramid import downsample_images
from gazenet.ops.resample import resample_bilinear
from gazenet.ops.resize import resize_planes
from gazenet.ops.separable import compute_gaussian_taps, smooth_planes
from gazenet.ops.smo import run_smo
from gazenet.ops.structure_tensor import compute_gradient_products, compute_harris_response
from gazenet.ops.votes import compute_gradient_votes

from helpers.clips import make_sliding_frames
from helpers.fused_kernels import expect_reference_backend

triton = pytest.importorskip("triton")


def make_uniform(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def make_flow_case(row_count, column_count):
    with use_reference_backend():
        images = downsample_images(torch.from_numpy(make_sliding_frames(3, 4 * row_count, 4 * column_count)))[
            1
        ]
    return refine_flow, (images, 6 * make_uniform(2, 2, row_count, column_count) - 3), 2e-3


def make_volume():
    """Return an integral volume whose sums are close to overflowing int32."""
    return torch.full((6, 8, 14, 17), 2**31 - 9999, dtype=torch.int32)


def make_vote_groups():
    return (make_uniform(5, 7, 13, 17) * 64).round().div(64).split([8, 1, 8], 3), (1.0, 0.5, 2.0)


def make_box_case(grid, channels, clip_threshold):
    sums = make_volume()
    with use_reference_backend():
        integrate_votes(sums, *make_vote_groups())
    boxes = (make_uniform(37, 2, 3) * torch.tensor([14, 8, 6])).long().sort(1).values
    return compute_box_histograms, (sums, boxes, grid, channels, 0.1, clip_threshold), 1e-5


def make_smo_case():
    rows = make_uniform(40, 9)
    y = (torch.arange(2)[:, None] == torch.arange(40) % 3).double() * 2 - 1
    bounds = 3 * y.clamp(max=0), 3 * y.clamp(min=0)
    kernels = torch.exp(-torch.cdist(rows, rows))[None]
    kernel_indices = torch.zeros(2, dtype=torch.long)
    return run_smo, (kernels, kernel_indices, *bounds, torch.zeros_like(y), y, 1e-5, 5000), 1e-3


def make_distant_clusters(point_count, seed):
    """Return two clusters so far apart that float16 cannot resolve the points within one."""
    return make_uniform(point_count, 20, seed=seed) + 30 * (torch.arange(point_count) % 2)[:, None]


SPARSE_HISTOGRAMS = make_uniform(2, 70, 11) * (make_uniform(2, 70, 11, seed=1) < 0.6)
CASES = {
    "downsample bytes": lambda: (downsample_images, ((make_uniform(2, 37, 45) * 255).byte(),), 1e-3),
    "downsample one pixel": lambda: (downsample_images, (make_uniform(1, 1, 1),), 1e-3),
    "flow": lambda: make_flow_case(13, 21),
    "flow of one block": lambda: make_flow_case(1, 1),
    "votes of bytes": lambda: (compute_gradient_votes, ((make_uniform(2, 66, 71) * 255).byte(), 8, 4), 1e-2),
    "votes in nine bins": lambda: (compute_gradient_votes, (make_uniform(2, 5, 2, 19)[:, :, 0], 9, 1), 1e-4),
    "integral": lambda: (integrate_votes, (make_volume(), *make_vote_groups()), 0),
    "boxes": lambda: make_box_case((3, 2, 2), range(9, 17), 0.7),
    "means of boxes": lambda: make_box_case((2, 2, 1), range(17), 0),
    "lookup": lambda: (
        evaluate_lookup_tables,
        (make_uniform(50, 21), torch.linspace(0, 0.01, 256) * make_uniform(21, 1)),
        1e-4,
    ),
    "smooth": lambda: (
        smooth_planes,
        (make_uniform(4, 23, 31), compute_gaussian_taps(1.4), compute_gaussian_taps(2, True), 2),
        1e-5,
    ),
    "scale one row": lambda: (
        smooth_planes,
        (make_uniform(1, 1, 9), (2.0,), compute_gaussian_taps(0.5)),
        1e-5,
    ),
    "nearest": lambda: (
        find_nearest_centers,
        (make_uniform(150, 72) + 5, make_uniform(100, 72, seed=1) + 5),
        1e-4,
    ),
    "nearest of one": lambda: (
        find_nearest_centers,
        (make_uniform(1, 3).half(), make_uniform(1, 3, seed=1)),
        1e-4,
    ),
    "nearest in two tiles": lambda: (
        find_nearest_centers,
        (make_uniform(70, 144).half(), make_uniform(300, 144, seed=1)),
        1e-4,
    ),
    "nearest of wide rows": lambda: (
        find_nearest_centers,
        (make_uniform(70, 288), make_uniform(40, 288, seed=1)),
        1e-4,
    ),
    "nearest in distant clusters": lambda: (
        find_nearest_centers,
        (make_distant_clusters(90, 0), make_distant_clusters(140, 1)),
        1e-3,
    ),
    "nearest of duplicates": lambda: (
        find_nearest_centers,
        (make_uniform(40, 8), make_uniform(3, 8, seed=1).repeat(2, 1)),
        1e-4,
    ),
    "shrink": lambda: (
        resize_planes,
        ((make_uniform(2, 37, 64) * 255).byte()[..., :45], (9, 20), 1.16, -18.6),
        1,
    ),
    "enlarge": lambda: (resize_planes, ((make_uniform(2, 9, 20) * 255).byte(), (37, 20)), 1),
    "resample": lambda: (resample_bilinear, (make_uniform(2, 2, 9, 11), (17, 7), (0.5, 1.6), 2), 1e-5),
    "smooth a batch": lambda: (
        smooth_planes,
        (make_uniform(3, 4, 9, 11), compute_gaussian_taps(1.4), compute_gaussian_taps(1)),
        1e-5,
    ),
    "gradient products": lambda: (compute_gradient_products, (make_uniform(3, 9, 31), 0.5, 0.7), 1e-5),
    "harris response": lambda: (compute_harris_response, (make_uniform(6, 3, 9, 31), 0.01), 1e-5),
    "chi2": lambda: (compare_histograms, (SPARSE_HISTOGRAMS, None, True), 1e-4),
    "intersection": lambda: (compare_histograms, (SPARSE_HISTOGRAMS, make_uniform(2, 1, 11), False), 1e-4),
    "smo": make_smo_case,
}


def get_triton_kernel(operator):
    return getattr(importlib.import_module(operator.__module__.replace("ops", "ops.cuda")), operator.__name__)


def assert_kernel_matches_reference(name, device):
    """Compare the results, and also the arguments, since some operators work in place."""
    operator, arguments, tolerance = CASES[name]()
    copies = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device, copy=True), arguments)
    with expect_reference_backend():
        expected = operator(*arguments), arguments
    kernel = get_triton_kernel(operator)
    module = sys.modules[kernel.__module__]
    with mock.patch.object(module, "launch_kernel", wraps=module.launch_kernel) as launch_spy:
        actual = kernel(*copies), copies
    assert launch_spy.called, f"{name}: no Triton kernel was launched"
    torch.testing.assert_close(
        actual,
        expected,
        atol=tolerance,
        rtol=1e-4 if tolerance else 0,
        check_device=False,
        msg=lambda text: f"{name}: {text}",
    )


@pytest.mark.cuda
@pytest.mark.parametrize("name", CASES)
def test_triton_kernel_matches_reference_on_gpu(name):
    assert_kernel_matches_reference(name, "cuda")


@pytest.mark.skipif(
    triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0",
    reason="Triton 3.6's interpreter converts 1-D arrays to int, which this NumPy rejects",
)
def test_triton_kernels_match_reference_in_interpreter():
    # The interpreter is chosen when Triton is imported, so this needs a separate process.
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.splitlines() == list(CASES)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", CASES)
def test_triton_kernel_compiles_for_its_launch_arguments(name, architecture):
    from triton.backends.compiler import GPUTarget

    compiled_kernels = []
    original_run = triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: architecture,  # kernels are cached per device
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )

    def compile_only(kernel, *args, **options):
        compiled_kernels.append(original_run(kernel, *args, **options | {"warmup": True}))

    operator, arguments, _ = CASES[name]()
    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(triton.JITFunction, "run", compile_only),
    ):
        get_triton_kernel(operator)(*arguments)
    assert compiled_kernels
    # Every GPU from sm_80 on has 99 kB of shared memory.
    assert all(kernel.asm["cubin"] and kernel.metadata.shared <= 99 * 1024 for kernel in compiled_kernels)
    assert name != "nearest" or any("mma" in kernel.asm["ptx"] for kernel in compiled_kernels)


if __name__ == "__main__":
    for case in CASES:
        assert_kernel_matches_reference(case, "cpu")
        print(case)
