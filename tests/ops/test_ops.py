"""The fused kernels against their reference implementations, and both against independent oracles."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import correlate1d

from gazenet.ops.blend import blend_layer
from gazenet.ops.clustering import SEEDING_ROUNDS, compute_cluster_means, run_lloyd, select_seeds
from gazenet.ops.cpu.loops import run_in_threads
from gazenet.ops.flow_step import refine_flow
from gazenet.ops.integral import FIXED_POINT_SCALE, compute_box_histograms, integrate_votes
from gazenet.ops.lookup import evaluate_lookup_tables
from gazenet.ops.nearest import find_nearest_centers
from gazenet.ops.pyramid import downsample_images
from gazenet.ops.resample import resample_bilinear
from gazenet.ops.row_statistics import Term, count_below, sum_terms, summarize_rows
from gazenet.ops.separable import compute_gaussian_taps, smooth_planes
from gazenet.ops.sift_cells import compute_sift_cells
from gazenet.ops.structure_tensor import compute_gradient_products, compute_harris_response
from gazenet.ops.tubes import describe_tubes
from gazenet.ops.votes import compute_gradient_votes, compute_vector_votes

from helpers.clips import make_sliding_frames
from helpers.fused_kernels import expect_fused_kernels, expect_reference_backend, record_kernel_calls

SIDE_LENGTHS = st.integers(1, 37)


def make_uniform(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def expect_backend(use_reference, *operators, device_type="cpu"):
    if use_reference:
        return expect_reference_backend()
    return expect_fused_kernels(*operators, device_type=device_type)


def assert_kernel_matches_reference(function, *arguments, atol, operators=None):
    """`operators` are those whose kernels must run. The default is `function` itself."""
    with expect_reference_backend():
        expected = function(*arguments)
    with expect_fused_kernels(*(operators or [function])):
        actual = function(*arguments)
    torch.testing.assert_close(actual, expected, atol=atol, rtol=1e-4)


@pytest.mark.parametrize(
    ("rows", "threshold_count"),
    [
        pytest.param(make_uniform(2, 9).double(), 3, id="float64"),
        pytest.param(make_uniform(2, 9).requires_grad_(), 3, id="requires_grad"),
        pytest.param(make_uniform(0, 9), 3, id="empty"),
        pytest.param(make_uniform(2, 9), 1000, id="kernel_returns_not_implemented"),
    ],
)
def test_dispatch_falls_back_to_reference_for_unsupported_input(rows, threshold_count):
    thresholds = make_uniform(len(rows), threshold_count, seed=1).to(rows.dtype)
    with record_kernel_calls() as calls:
        below_counts, _ = count_below(rows, thresholds)
    assert not calls
    assert torch.equal(below_counts, (rows[:, None] < thresholds[..., None]).sum(2))


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.booleans())
def test_downsample_images_matches_reference(height, width, is_uint8):
    images = make_uniform(2, height, width) * 255
    assert_kernel_matches_reference(downsample_images, images.byte() if is_uint8 else images, atol=1e-3)


@given(SIDE_LENGTHS, SIDE_LENGTHS)
def test_refine_flow_matches_reference(row_count, column_count):
    images = downsample_images(torch.from_numpy(make_sliding_frames(3, 4 * row_count, 4 * column_count)))[1]
    assert_kernel_matches_reference(
        refine_flow, images, 6 * make_uniform(2, 2, row_count, column_count) - 3, atol=2e-3
    )


@given(st.integers(4, 37), st.integers(4, 37), st.sampled_from([1, 2, 4]), st.sampled_from([2, 8, 9]))
def test_compute_gradient_votes_matches_reference(height, width, block_size, bin_count):
    assert_kernel_matches_reference(
        compute_gradient_votes, make_uniform(2, height, width), bin_count, block_size, atol=1e-4
    )


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.sampled_from([(1, 1, 1), (3, 2, 2)]), st.sampled_from([0, 0.7]))
def test_integrate_votes_and_compute_box_histograms_match_reference(
    row_count, column_count, grid, clip_threshold
):
    def describe_boxes(votes, boxes):
        volume = torch.zeros(6, row_count + 1, column_count + 1, 24, dtype=torch.int32)
        integrate_votes(volume, votes.split([8, 1, 7, 8], 3), [1.0, 0.5, 2.0, 1.0])
        return compute_box_histograms(volume, boxes, grid, range(8, 24), 0.1, clip_threshold)

    boxes = (
        (make_uniform(20, 2, 3) * torch.tensor([column_count + 1, row_count + 1, 6])).long().sort(1).values
    )
    votes = make_uniform(5, row_count, column_count, 24)
    assert_kernel_matches_reference(
        describe_boxes, votes, boxes, atol=1e-4, operators=[integrate_votes, compute_box_histograms]
    )


@pytest.mark.parametrize("use_reference", [False, True])
def test_compute_box_histograms_is_exact_after_overflow(use_reference, device):
    votes = torch.full((40, 20, 20, 8), 100.0, device=device)
    votes[-1, -1, -1] = torch.arange(8) / FIXED_POINT_SCALE
    volume = torch.zeros(41, 21, 21, 8, dtype=torch.int32, device=device)
    box = torch.tensor([[[19, 19, 39], [20, 20, 40]]], device=device)
    with expect_backend(use_reference, integrate_votes, compute_box_histograms, device_type=device.type):
        integrate_votes(volume, [votes], [1.0])
        assert (
            compute_box_histograms(volume, box, (1, 1, 1), range(8), 0, 0) * FIXED_POINT_SCALE
        ).tolist() == [list(range(8))]


@given(st.integers(0, 99), st.sampled_from([3, 4.5]))
def test_describe_tubes_matches_reference(seed, tube_width):
    volume = torch.zeros(9, 9, 12, 5, dtype=torch.int32)
    integrate_votes(volume, [make_uniform(8, 8, 11, 5)], [1.0])
    steps = make_uniform(30, 6, 2, seed=seed) - 0.4  # most consecutive boxes are equal
    centers = make_uniform(30, 1, 2, seed=seed + 1) * torch.tensor([11, 8]) + steps.cumsum(1)
    assert_kernel_matches_reference(
        describe_tubes, volume, centers, torch.arange(30) % 3, tube_width, (2, 3), atol=1e-5
    )


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.sampled_from([1, 2]), st.sampled_from([8, 19]), st.booleans())
def test_compute_vector_votes_matches_reference(height, width, block_size, bin_count, is_weighted):
    x, y, weight = (
        make_uniform(3, 2, height + 1, width + 1) - torch.tensor([0.5, 0.5, 0])[:, None, None, None]
    )
    assert_kernel_matches_reference(
        compute_vector_votes, x, y, bin_count, block_size, weight if is_weighted else None, atol=1e-4
    )


@pytest.mark.parametrize("use_reference", [False, True])
@given(SIDE_LENGTHS, SIDE_LENGTHS, SIDE_LENGTHS, SIDE_LENGTHS)
def test_resample_bilinear_matches_interpolate(use_reference, height, width, row_count, column_count):
    planes, size = make_uniform(2, 2, height, width), (row_count, column_count)
    with expect_backend(use_reference, resample_bilinear):
        actual = resample_bilinear(planes, size, (height / row_count, width / column_count), 2)
    torch.testing.assert_close(actual, 2 * F.interpolate(planes, size, mode="bilinear"), atol=1e-4, rtol=0)


@given(SIDE_LENGTHS, SIDE_LENGTHS, SIDE_LENGTHS, SIDE_LENGTHS)
def test_blend_layer_matches_reference(height, width, layer_height, layer_width):
    transmittance = make_uniform(2, layer_height, layer_width)
    layer = torch.stack(
        [transmittance, 255 * (1 - transmittance) * make_uniform(2, layer_height, layer_width, seed=1)], 1
    )
    assert_kernel_matches_reference(blend_layer, (255 * make_uniform(2, height, width)).byte(), layer, atol=1)


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.integers(1, 4))
def test_structure_tensor_matches_reference_and_float64(height, width, frame_count):
    assert_kernel_matches_reference(
        compute_gradient_products, make_uniform(frame_count, height, width), 0.5, 0.7, atol=1e-6
    )
    moments = make_uniform(6, frame_count, height, width)
    matrices = moments[[0, 1, 2, 1, 3, 4, 2, 4, 5]].movedim(0, -1).unflatten(-1, (3, 3)).double()
    expected = matrices.det() - 0.01 * matrices.diagonal(dim1=-2, dim2=-1).sum(-1) ** 3
    with expect_fused_kernels(compute_harris_response):
        actual = compute_harris_response(moments, 0.01)
    torch.testing.assert_close(actual, expected.float(), atol=1e-5, rtol=0)


@given(st.integers(40, 300), st.integers(1, 9), st.sampled_from([1, 5, 30]))
def test_kmeans_steps_match_reference(point_count, depth, cluster_count):
    points = make_uniform(point_count, depth, seed=depth)
    inverse_noise = 1 / make_uniform(point_count + SEEDING_ROUNDS, seed=100)
    assert_kernel_matches_reference(select_seeds, points, inverse_noise, cluster_count, atol=0)
    assert_kernel_matches_reference(
        compute_cluster_means, points, torch.arange(point_count) ** 2 % 7, 7, atol=1e-6
    )
    assert_kernel_matches_reference(run_lloyd, points, points[:cluster_count], 3, 1e-3, atol=1e-5)


def test_run_lloyd_moves_an_empty_cluster_to_the_farthest_point():
    points, centers = torch.tensor([[0.0], [1.0], [9.0]]), torch.tensor([[1.0], [100.0]])
    result = run_lloyd(points, centers, 5, 0.0)
    assert (result.centers.tolist(), result.labels.tolist(), result.error) == ([[0.5], [9.0]], [0, 0, 1], 0.5)


@given(st.integers(1, 9000), st.sampled_from(Term), st.booleans())
def test_row_statistics_match_reference(length, term, has_ties):
    a, b = (make_uniform(2, length, seed=seed) ** 4 - 0.1 for seed in (length, 0))
    a = (a * 8).round() if has_ties else a
    assert_kernel_matches_reference(summarize_rows, a, atol=1e-3)
    assert_kernel_matches_reference(count_below, a, a[:, :9].clone(), atol=0)
    offset, scale = torch.full((2, 1), -1.0), torch.full((2, 1), 1 / length)
    assert_kernel_matches_reference(sum_terms, a, offset, scale, b, offset, scale, term, atol=1e-5)


def test_evaluate_lookup_tables_matches_reference():
    assert_kernel_matches_reference(
        evaluate_lookup_tables,
        make_uniform(50, 21),
        torch.linspace(0, 0.01, 256) * make_uniform(21, 1),
        atol=1e-4,
    )


@given(SIDE_LENGTHS, SIDE_LENGTHS, st.integers(1, 9), st.sampled_from([1, 2]))
def test_smooth_planes_matches_reference(height, width, frame_count, stride):
    assert_kernel_matches_reference(
        smooth_planes,
        make_uniform(frame_count, height, width),
        compute_gaussian_taps(1.4),
        compute_gaussian_taps(2, stride == 2),
        stride,
        atol=1e-5,
    )


def test_smooth_planes_matches_scipy():
    planes, taps = make_uniform(7, 9, 13), compute_gaussian_taps(1.4)
    expected = planes.double().numpy()
    for axis in range(3):
        expected = correlate1d(expected, taps, axis, mode="nearest")
    with expect_fused_kernels(smooth_planes):
        actual = smooth_planes(planes, taps, taps)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@given(st.integers(17, 60), st.integers(18, 60), st.sampled_from([3, 8, 20]))
def test_compute_sift_cells_matches_reference(height, width, stride):
    assert_kernel_matches_reference(
        compute_sift_cells, make_uniform(2, height, width), 1, 2, stride, atol=1e-4
    )


@pytest.mark.parametrize("use_reference", [False, True])
@pytest.mark.parametrize("cluster_offset", [0, 30])
@pytest.mark.parametrize(("center_count", "depth"), [(1, 33), (5, 33), (300, 33), (40, 600), (200, 700)])
def test_find_nearest_centers_matches_float64_except_at_near_ties(
    use_reference, cluster_offset, center_count, depth, device
):
    # Distant clusters expose low-precision arithmetic.
    points = make_uniform(700, depth) + 5 + cluster_offset * (torch.arange(700) % 2)[:, None]
    centers = points[:center_count] + 0.3 * make_uniform(center_count, depth, seed=1)
    operators = (
        [] if device.type == "cuda" and depth > 320 else [find_nearest_centers]
    )  # the Triton kernel's limit
    with expect_backend(use_reference, *operators, device_type=device.type):
        indices, distances = (
            result.cpu() for result in find_nearest_centers(points.to(device), centers.to(device))
        )
    exact_distances = torch.cdist(points.double(), centers.double()).square()
    torch.testing.assert_close(
        exact_distances.gather(1, indices[:, None])[:, 0], exact_distances.amin(1), rtol=1e-5, atol=1e-6
    )
    torch.testing.assert_close(distances.double(), exact_distances.amin(1), rtol=1e-4, atol=1e-4)


def test_run_in_threads_covers_the_range_once(monkeypatch):
    def increment_range(start, stop, visit_counts):
        visit_counts[start:stop] += 1

    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    visit_counts = torch.zeros(11)
    run_in_threads(increment_range, 10, visit_counts)
    assert visit_counts.tolist() == F.pad(torch.ones(10), (0, 1)).tolist()


@given(st.integers(1, 300), st.integers(1, 70), st.integers(1, 150), st.integers(-12, 12))
def test_find_nearest_centers_byte_shortlist_contains_the_nearest(point_count, depth, center_count, exponent):
    """Heavy tails and repeated centers are the worst case for rounding to 8 bits."""
    points, centers = (
        make_uniform(n, depth, seed=n) ** 9 * 10.0**exponent for n in (point_count, center_count)
    )
    centers = torch.cat([centers, centers[:3]])
    with expect_fused_kernels(find_nearest_centers):
        indices = find_nearest_centers(points, centers)[0]
    exact_distances = (points.double()[:, None] - centers.double()).square().sum(2)
    assert indices.max() < center_count
    assert (
        exact_distances.gather(1, indices[:, None])[:, 0] <= exact_distances.amin(1) * (1 + 1e-5) + 1e-37
    ).all()


def test_cached_kernel_is_bit_identical_to_compiled_kernel(tmp_path):
    program = (
        "import torch; from gazenet.ops.flow_step import refine_flow; torch.manual_seed(0);"
        "print(refine_flow(255 * torch.rand(2, 40, 80), torch.rand(1, 2, 20, 40)).tolist())"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiled_output, cached_output = (
        subprocess.check_output([sys.executable, "-c", program], env=environment) for _ in range(2)
    )
    assert list(tmp_path.rglob("*.nbc"))
    assert compiled_output == cached_output


def test_simd_kernels_run_without_avx2(tmp_path):
    """Numba's target is fixed at import, so the portable instructions need a separate process."""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "shortlist or downsample"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "2 passed" in process.stdout, process.stdout
