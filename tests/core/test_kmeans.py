"""Balanced k-means against the exact assignment method."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from mlsr.core import kmeans
from mlsr.core.kmeans import balanced_kmeans


def centres(points, labels):
    return np.array([points[labels == k].mean(axis=0) for k in range(labels.max() + 1)])


def sum_of_squares(points, labels):
    return ((points - centres(points, labels)[labels]) ** 2).sum()


def by_assignment(points, n_clusters):
    seats = labels = np.arange(len(points)) % n_clusters
    for _ in range(15):
        labels = seats[linear_sum_assignment(cdist(points, centres(points, labels), "sqeuclidean")[:, seats])[1]]
    return labels


@pytest.mark.parametrize("law", ["normal", "uniform", "lognormal"])
@pytest.mark.parametrize("dimensions", [1, 2, 6])
def test_the_sum_of_squares_is_near_that_of_exact_assignment(law, dimensions):
    rng = np.random.default_rng(dimensions)
    points = getattr(rng, law)(size=(450, dimensions))
    ours = sum_of_squares(points, balanced_kmeans(points, 30, rng))
    assert ours < 1.1 * sum_of_squares(points, by_assignment(points, 30))


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.integers(1, 400), st.integers(1, 30), st.integers(1, 4), st.sampled_from([1, 2, 5, 10**6]))
def test_sizes_are_within_one_however_many_points_tie(n_rows, size, dimensions, n_values):
    rng = np.random.default_rng(n_rows)
    n_clusters = max(1, n_rows // size)
    sizes = np.bincount(balanced_kmeans(rng.integers(n_values, size=(n_rows, dimensions)) * 1.0, n_clusters, rng))
    assert len(sizes) == n_clusters
    assert np.ptp(sizes) <= 1


def test_separate_clumps_are_found_across_blocks(monkeypatch):
    monkeypatch.setattr(kmeans, "BLOCK_CLUSTERS", 8)
    rng = np.random.default_rng(0)
    clump = rng.permutation(np.repeat(np.arange(40), 15))
    labels = balanced_kmeans(np.c_[100 * clump, np.zeros(600)] + rng.normal(size=(600, 2)), 40, rng)
    assert len(set(zip(clump, labels, strict=True))) == 40
