"""The saliency metrics, against pysaliency's values, worked examples and degenerate maps."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from gazenet.gaze.maps import render_fixation_maps
from gazenet.metrics import saliency as metrics

NAN = float("nan")
# From pysaliency 0.2.22, in float64, on `make_case`: general_roc on all pixels; on the unfixated ones with judd=1;
# on `other_fixations`; NSS; CC; SIM; the difference of log2 densities; and MIT_KLDiv both ways.
PYSALIENCY = {
    "smooth": {
        "auc": 0.454706,
        "auc_judd": 0.499838,
        "sauc": 0.440909,
        "nss": -0.1952,
        "cc": -0.058766,
        "sim": 0.37986,
        "info_gain": -0.380255,
        "kl": 1.100644,
        "kl_reverse": 3.068883,
    },
    "ties": {
        "auc": 0.454492,
        "auc_judd": 0.490974,
        "sauc": 0.435227,
        "nss": -0.227455,
        "cc": -0.056849,
        "sim": 0.384218,
        "info_gain": -0.361839,
        "kl": 1.075587,
        "kl_reverse": 3.045026,
    },
    "negative": {
        "auc": 0.454706,
        "auc_judd": 0.499838,
        "sauc": 0.440909,
        "nss": -0.1952,
        "cc": -0.058766,
        "sim": 0.370201,
        "info_gain": -0.741143,
        "kl": 1.209496,
        "kl_reverse": 3.133803,
    },
}


def make_case(name):
    """Return a prediction, fixations (two on one pixel, one padded), target, baseline and other clips' fixations."""
    y, x = np.mgrid[:23, :37]
    waves = 1.2 + np.sin(x / 5) * np.cos(y / 3.7) + x * y / 4000
    prediction = {"smooth": waves, "ties": np.ceil(waves * 3), "negative": waves - 1}[name]
    fixations = (np.arange(1, 13)[:, None] * (0.618034, 0.754878)) % 1
    fixations[3], fixations[7] = fixations[2], NAN
    target = np.exp(-((x - 9) ** 2 + (y - 5) ** 2) / 60)
    baseline = np.exp(-((x - 18) ** 2 + (y - 11) ** 2) / 200)
    other_fixations = (np.arange(1, 41)[:, None] * (0.414214, 0.732051)) % 1
    return [
        torch.tensor(array, dtype=torch.float32)
        for array in (prediction, fixations, target, baseline, other_fixations)
    ]


def compute_all_scores(prediction, fixations, target=None):
    target = torch.ones_like(prediction) if target is None else target
    return metrics.all_scores(prediction, fixations, target, torch.ones_like(prediction), torch.rand(50, 2))


@pytest.mark.parametrize("name", PYSALIENCY)
def test_metrics_match_pysaliency(name, device):
    *frame, other_fixations = (tensor.to(device) for tensor in make_case(name))
    prediction, fixations, target, baseline = (tensor[None] for tensor in frame)
    with torch.device("meta"):  # a tensor made without `device=` fails
        joint_scores = metrics.all_scores(prediction, fixations, target, baseline, other_fixations)
    assert {key: float(value) for key, value in joint_scores.items()} == pytest.approx(
        PYSALIENCY[name], abs=2e-5
    )
    separate_scores = {
        "sauc": metrics.shuffled_auc(prediction, fixations, other_fixations),
        "info_gain": metrics.info_gain(prediction, fixations, baseline),
        **{key: getattr(metrics, key)(prediction, fixations) for key in ("auc", "auc_judd", "nss")},
        **{key: getattr(metrics, key)(prediction, target) for key in ("cc", "sim", "kl", "kl_reverse")},
    }
    torch.testing.assert_close(separate_scores, joint_scores)


def test_auc_counts_ties_as_half():
    prediction, fixations = torch.tensor([[[1.0, 2, 2, 3]]]), torch.tensor([[[0.3, 0.5]]])
    assert float(metrics.auc(prediction, fixations)) == (1 + 2 / 2) / 4
    # One threshold, at 2: every fixation and two of the three unfixated pixels.
    assert float(metrics.auc_judd(prediction, fixations)) == pytest.approx(2 / 3 / 2 + 1 / 3)


@pytest.mark.parametrize("level", [0.0, 0.1, 1 / 3600, 255.0])
def test_metrics_are_finite_for_constant_map(level):
    scores = compute_all_scores(torch.full((1, 45, 80), level), torch.rand(1, 9, 2), torch.rand(1, 45, 80))
    expected = {"auc": 0.5, "auc_judd": 0.5, "sauc": 0.5, "nss": 0, "cc": 0}
    assert float(scores["info_gain"]) == pytest.approx(0, abs=1e-5)
    assert {name: float(scores[name]) for name in expected} == expected
    assert all(value.isfinite() for value in scores.values())


def test_metrics_are_nan_only_for_frame_without_fixations():
    fixations = torch.tensor([[[NAN, NAN]], [[0.2, 0.7]]])
    scores = compute_all_scores(torch.rand(2, 5, 7), fixations)
    for name in ("auc", "auc_judd", "sauc", "nss", "info_gain"):
        assert scores[name].isnan().tolist() == [True, False]


@given(st.integers(0, 2**31), st.integers(2, 9), st.integers(1, 12))
def test_auc_matches_scikit_learn(seed, level_count, fixation_count):
    generator = torch.Generator().manual_seed(seed)
    prediction = torch.randint(level_count, (1, 5, 7), generator=generator).float()
    fixations = torch.rand(1, fixation_count, 2, generator=generator)
    values = torch.cat([metrics.values_at(prediction, fixations)[0], prediction.flatten()])
    assert float(metrics.auc(prediction, fixations)) == pytest.approx(
        roc_auc_score(np.arange(len(values)) < fixation_count, values), abs=1e-6
    )


@given(st.integers(0, 2**31), st.floats(1e-6, 1e6))
def test_metrics_are_invariant_to_scale_and_padding(seed, scale):
    torch.manual_seed(seed)
    prediction = torch.randint(1, 50, (2, 6, 9)).float()
    target = torch.rand(2, 6, 9)
    fixations = torch.rand(2, 4, 2)
    padded = torch.cat([torch.full((2, 3, 2), NAN), fixations], 1)
    other_fixations = torch.rand(20, 2)
    torch.testing.assert_close(
        metrics.all_scores(prediction * scale, padded, target, target, other_fixations),
        metrics.all_scores(prediction, fixations, target, target, other_fixations),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("size", [(30, 40), (90, 200)])
def test_shuffled_auc_is_chance_for_center_prior_at_any_resolution(size):
    central = (0.5 + 0.15 * torch.randn(4000, 2, generator=torch.Generator().manual_seed(0))).clamp(0, 0.99)
    prior = render_fixation_maps(torch.full((1, 1, 2), 0.5), size, (0.25, 0.25))
    assert float(metrics.auc(prior, central[None, :2000])) > 0.8
    assert float(metrics.shuffled_auc(prior, central[None, :2000], central[2000:])) == pytest.approx(
        0.5, abs=0.03
    )


def test_share_below_counts_ties_as_half_and_ignores_padding():
    actual = metrics.share_below(torch.tensor([[2.0, 5, NAN]]), torch.tensor([[1.0, 2, 2, 3, NAN]]))
    np.testing.assert_array_equal(actual, [[0.5, 1, NAN]])
