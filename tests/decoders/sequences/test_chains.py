"""Viterbi, k-best and forward-backward against enumeration."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from hpcstruct.decoders.sequences.forward_backward import edge_factors, forward_backward
from hpcstruct.decoders.sequences.viterbi import best_paths, edge_stride
from hpcstruct.jit.lanes import padded

SIZES = [(1, 1), (1, 3), (2, 2), (4, 1), (5, 3), (7, 2), (3, 8), (3, 9), (2, 17), (2, 33)]


def random_chain(rng, length, labels, size, varying, forbidden=0.0):
    nodes = rng.normal(0, size, (length, labels))
    edges = rng.normal(0, size, (length if varying else 1, labels, labels))
    for scores in (nodes, edges):
        is_forbidden = rng.random(scores.shape) < forbidden
        is_forbidden.reshape(len(scores), -1)[:, 0] = False  # the path of zeros stays
        scores[is_forbidden] = -np.inf
    return nodes, edges


def laid_out(nodes, edges, padding=-np.inf):
    labels = nodes.shape[1]
    wide_nodes = np.full((len(nodes), padded(labels)), padding)
    wide_edges = np.full((len(edges), edge_stride(labels)), padding)
    wide_nodes[:, :labels] = nodes
    wide_edges[:, : labels**2] = edges.reshape(len(edges), -1)
    return wide_nodes, wide_edges


def marginals(nodes, edges, slopes=None):
    wide_nodes, wide_edges = laid_out(nodes, edges)
    slopes = laid_out(*slopes, 0.0) if slopes else [np.zeros((0, 0))] * 2
    factors = edge_factors(wide_edges, nodes.shape[1])
    return forward_backward(wide_nodes, wide_edges, factors, *slopes)


def enumerated(nodes, edges):
    length, labels = nodes.shape
    paths = np.array(list(itertools.product(range(labels), repeat=length)))
    rows = np.minimum(np.arange(1, length), len(edges) - 1)
    scores = nodes[np.arange(length), paths].sum(1) + edges[rows, paths[:, :-1], paths[:, 1:]].sum(
        1
    )
    return paths, rows, scores


def expected_counts(nodes, edges, paths, rows, shares):
    at_nodes, at_edges = np.zeros(nodes.shape), np.zeros(edges.shape)
    np.add.at(at_nodes, (np.arange(len(nodes)), paths), shares[:, None])
    np.add.at(at_edges, (rows, paths[:, :-1], paths[:, 1:]), shares[:, None])
    return laid_out(at_nodes, at_edges, 0.0)


@pytest.mark.parametrize("size", [0.0, 1.0, 40.0, 150.0, 1e4])
@pytest.mark.parametrize("forbidden", [0.0, 0.4])
@pytest.mark.parametrize("varying", [False, True])
def test_marginals_and_their_slopes_equal_enumeration(size, forbidden, varying):
    rng = np.random.default_rng(1)
    for length, labels in SIZES * 4:
        nodes, edges = random_chain(rng, length, labels, size, varying, forbidden)
        slopes = random_chain(rng, length, labels, 1.0, varying)
        log_z, at_nodes, at_edges = marginals(nodes, edges, slopes)
        paths, rows, scores = enumerated(nodes, edges)
        shares, path_slopes = np.exp(scores - logsumexp(scores)), enumerated(*slopes)[2]
        assert log_z == pytest.approx(logsumexp(scores), rel=1e-12, abs=1e-12)
        for channel, each in enumerate([shares, shares * (path_slopes - shares @ path_slopes)]):
            wanted = expected_counts(nodes, edges, paths, rows, each)
            np.testing.assert_allclose(at_nodes[channel], wanted[0], atol=1e-9)
            np.testing.assert_allclose(at_edges[channel], wanted[1], atol=1e-9)


@pytest.mark.parametrize("forbidden", [0.0, 0.4])
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("k_best", [1, 2, 7, 1000])
def test_k_best_equals_enumeration(forbidden, varying, k_best):
    rng = np.random.default_rng(2)
    for length, labels in SIZES * 2:
        nodes, edges = random_chain(rng, length, labels, 1.0, varying, forbidden)
        found, found_scores = best_paths(*laid_out(nodes, edges), labels, k_best)
        paths, _, scores = enumerated(nodes, edges)
        score_of = dict(zip(map(tuple, paths), scores, strict=True))
        np.testing.assert_allclose(found_scores, np.sort(scores[scores > -np.inf])[::-1][:k_best])
        np.testing.assert_allclose([score_of[tuple(path)] for path in found], found_scores)
        assert len(np.unique(found, axis=0)) == len(found)


def test_ties_give_different_paths_and_the_lowest_first():
    found, _ = best_paths(*laid_out(np.zeros((3, 3)), np.zeros((1, 3, 3))), 3, 27)
    assert found[0].tolist() == [0, 0, 0]
    assert len(np.unique(found, axis=0)) == 27


@pytest.mark.parametrize("size", [1.0, 30.0, 1e6, 1e30])
def test_long_sequences_and_huge_scores_stay_finite(size):
    nodes, edges = random_chain(np.random.default_rng(3), 10_000, 5, size, False, 0.2)
    log_z, at_nodes, at_edges = marginals(nodes, edges)
    sums = nodes[0]
    for row in nodes[1:]:
        sums = row + np.logaddexp.reduce(sums[:, None] + edges[0])
    assert log_z == pytest.approx(logsumexp(sums), rel=1e-10)
    np.testing.assert_allclose(at_nodes[0].sum(1), 1, rtol=1e-9)
    assert at_edges.sum() == pytest.approx(9_999)


def test_a_path_that_falls_far_behind_and_recovers_is_not_lost():
    nodes = np.zeros((21, 2))
    nodes[:10, 1], nodes[10:, 1] = -100, 100
    edges = np.array([[[0, -np.inf], [-np.inf, 0]]])
    log_z, at_nodes, _ = marginals(nodes, edges)
    assert log_z == pytest.approx(100)
    np.testing.assert_allclose(at_nodes[0, :, 1], 1)


def test_a_label_that_no_path_reaches_cannot_overflow():
    nodes = np.tile([0.0, 150.0], (30, 1))
    nodes[0, 1] = -np.inf
    edges = np.array([[[0, -np.inf], [0, 0]]])
    log_z, at_nodes, _ = marginals(nodes, edges)
    assert log_z == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(at_nodes[0, :, :2], np.tile([1, 0], (30, 1)), atol=1e-12)
