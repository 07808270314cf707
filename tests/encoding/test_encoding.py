import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import logm
from scipy.stats import norm
from sklearn import cluster

from gazenet import KMeans, intersection_kernel
from gazenet.encoding.encoders import BagOfWordsEncoder, SecondOrderEncoder
from gazenet.encoding.fisher import FisherVectorEncoder
from gazenet.encoding.lloyd import fit_centers, run_kmeans
from gazenet.encoding.plsa import fit_aspects, infer_mixtures
from gazenet.encoding.pyramid import Pyramid


def make_blobs(point_count=1200, center_count=12, dimension_count=6, seed=0):
    generator = torch.Generator().manual_seed(seed)
    means = 6 * torch.randn(center_count, dimension_count, generator=generator)
    return means[torch.arange(point_count) % center_count] + torch.randn(
        point_count, dimension_count, generator=generator
    )


def encode_descriptors(encoder, descriptors, positions=None, pyramid=None):
    pyramid = pyramid or Pyramid()
    cells = pyramid.assign_cells(torch.zeros(len(descriptors), 3) if positions is None else positions)
    return encoder.finalize_encoding(
        encoder.accumulate_statistics(descriptors, cells, pyramid.cell_count)[None], pyramid
    )[0]


@pytest.mark.parametrize("cluster_count", [12, 100])
def test_kmeans_matches_scikit_learn_inertia_and_is_deterministic(cluster_count, device):
    points = make_blobs()
    model = KMeans(cluster_count).fit(points.to(device))
    assert model.inertia_ < 1.08 * cluster.KMeans(cluster_count, random_state=0).fit(points.numpy()).inertia_
    assert torch.equal(model.cluster_centers_, KMeans(cluster_count).fit(points.to(device)).cluster_centers_)
    assert model.predict(points.numpy()).tolist() == model.labels_.tolist()


def test_kmeans_handles_fewer_points_than_clusters():
    with pytest.raises(ValueError, match=r"n_clusters must be in \[1, 3\].*got 5"):
        KMeans(5).fit(torch.eye(3))
    model = KMeans(5).fit(torch.eye(3).repeat(10, 1))
    assert (model.inertia_, len(model.labels_.unique())) == (pytest.approx(0, abs=1e-9), 3)
    assert len(BagOfWordsEncoder.fit(torch.eye(3), 500, 5, 0)["centres"]) == 3


@given(st.integers(0, 3), st.integers(0, 100))
def test_pyramid_intersection_equals_equation_2(levels, seed):
    generator = torch.Generator().manual_seed(seed)
    encoder = BagOfWordsEncoder({"centres": torch.eye(4)})
    feature_sets = [
        (torch.rand(50, 3, generator=generator), torch.randint(4, (50,), generator=generator))
        for _ in range(2)
    ]

    def count_matches(level):
        edges = [np.linspace(0, 1, 2**level + 1)] * 2 + [np.arange(5)]
        return np.minimum(*(np.histogramdd(np.c_[p[:, :2], w], edges)[0] for p, w in feature_sets)).sum() / 50

    expected = count_matches(levels) + sum(
        (count_matches(k) - count_matches(k + 1)) / 2 ** (levels - k) for k in range(levels)
    )
    vectors = torch.stack(
        [
            encode_descriptors(encoder, torch.eye(4)[w], p, Pyramid(levels, accumulation_level=3))
            for p, w in feature_sets
        ]
    )
    assert float(intersection_kernel(vectors)[0, 1]) == pytest.approx(expected, abs=1e-6)


def test_pyramid_time_levels_distinguish_event_order():
    encoder = BagOfWordsEncoder({"centres": torch.eye(2)})
    positions = torch.tensor([[0.1, 0.1, 0.2], [0.1, 0.1, 0.8]])
    for time_levels, expected in ((0, 1), (1, 0.5)):
        pair = [
            encode_descriptors(encoder, descriptors, positions, Pyramid(1, time_levels))
            for descriptors in (torch.eye(2), 1 - torch.eye(2))
        ]
        assert intersection_kernel(torch.stack(pair))[0, 1] == expected


def test_second_order_encoder_matches_scipy_logm():
    descriptors = make_blobs(40) / 10
    logs = logm(descriptors.double().T @ descriptors.double() / 40 + 0.001 * torch.eye(6))[np.triu_indices(6)]
    np.testing.assert_allclose(
        encode_descriptors(SecondOrderEncoder({}), descriptors),
        np.sign(logs) * np.abs(logs) ** 0.75,
        atol=1e-3,
    )


def test_fisher_vector_encoder_matches_analytic_gradients():
    parameters = FisherVectorEncoder.fit(make_blobs(), 4, 5, 0)
    descriptors = make_blobs(30, seed=1)
    priors, means, variances = (
        parameters[name].double().numpy() for name in ("priors", "means", "variances")
    )
    reduced = ((descriptors - parameters["origin"]) @ parameters["projection"]).double().numpy()[:, None]
    logs = np.log(priors.T) + norm.logpdf(reduced, means, np.sqrt(variances)).sum(2)
    responsibilities = torch.from_numpy(logs).softmax(1).numpy()[..., None]
    z = (reduced - means) / np.sqrt(variances)
    gradient = np.c_[
        (responsibilities * z).sum(0) / np.sqrt(priors),
        (responsibilities * (z**2 - 1)).sum(0) / np.sqrt(2 * priors),
    ].ravel()
    np.testing.assert_allclose(
        encode_descriptors(FisherVectorEncoder(parameters), descriptors),
        np.sign(gradient) * np.sqrt(np.abs(gradient) / np.abs(gradient).sum()),
        atol=2e-3,
    )


@pytest.mark.parametrize("encoder_class", [BagOfWordsEncoder, FisherVectorEncoder])
@pytest.mark.parametrize("sample", [make_blobs(), torch.zeros(50, 6), torch.zeros(1, 6)])
def test_encoders_return_zeros_without_descriptors(encoder_class, sample):
    vector = encode_descriptors(
        encoder_class(encoder_class.fit(sample, 4, 2, 0)), torch.empty(0, 6), pyramid=Pyramid(1)
    )
    assert len(vector)
    assert not vector.any()


def test_plsa_reconstructs_mixtures_of_two_aspects():
    fraction = torch.linspace(0, 1, 20)[:, None]
    mixed = fraction * torch.tensor([0.7, 0.3, 0, 0]) + (1 - fraction) * torch.tensor([0, 0, 0.5, 0.5])
    aspects = fit_aspects(mixed, 2, torch.Generator().manual_seed(0))
    torch.testing.assert_close(infer_mixtures(mixed, aspects) @ aspects, mixed, atol=0.01, rtol=0)


@pytest.mark.parametrize("iteration_count", [1, 2, 4])
def test_fit_centers_matches_run_kmeans(iteration_count):
    points = make_blobs()
    expected = run_kmeans(points, 40, iteration_count, seed=0).centers
    torch.testing.assert_close(fit_centers(points, 40, iteration_count, seed=0), expected)
