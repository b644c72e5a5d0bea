import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from hpcstruct.models.lattice.grid import Limits, Parts, make_grid
from hpcstruct.models.lattice.max_product import best_labelling
from hpcstruct.models.lattice.mean_field import mean_field_loss, pseudo_likelihood_loss
from hpcstruct.models.lattice.sum_product import bethe_loss, propagate_beliefs

TIGHT = Limits(500, 1e-13)
LOSSES = [bethe_loss, mean_field_loss, pseudo_likelihood_loss]


def random_scores(shape, labels, channels=1, coupling=0.4, seed=0):
    rng = np.random.default_rng(seed)
    sites = shape[0] * shape[1]
    return Parts(
        rng.normal(size=(channels, sites, labels)),
        coupling * rng.normal(size=(channels, sites, 2, labels)),
        coupling * rng.normal(size=(channels, 2, labels, labels)),
    )


def score_all(scores, shape, labellings):
    """Each labelling's score, worked out edge by edge."""
    height, width = shape
    totals = scores.nodes[0, np.arange(height * width), labellings].sum(axis=1)
    for row, column, direction in np.ndindex(height, width, 2):
        if row + direction < height and column + 1 - direction < width:
            site = row * width + column
            own, other = labellings[:, site], labellings[:, site + (width if direction else 1)]
            totals += scores.pairs[0, direction, own, other]
            totals += (own == other) * scores.agreements[0, site, direction, own]
    return totals


def enumerate_scores(scores, shape):
    _, sites, labels = scores.nodes.shape
    labellings = np.array(list(itertools.product(range(labels), repeat=sites)), np.int32)
    return labellings, score_all(scores, shape, labellings)


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (1, 7), (6, 1)])
def test_a_single_row_or_column_equals_enumeration(shape, labels):
    scores = random_scores(shape, labels, coupling=2.0)
    labellings, totals = enumerate_scores(scores, shape)
    log_partition, marginals = propagate_beliefs(scores, make_grid(*shape), Limits(1, 1e-13))
    assert log_partition == pytest.approx(logsumexp(totals))
    expected = np.tensordot(softmax(totals), np.eye(labels)[labellings], 1)
    np.testing.assert_allclose(marginals.nodes[0], expected)
    assert scores.dot(marginals) == pytest.approx(softmax(totals) @ totals)
    best = best_labelling(scores, make_grid(*shape), 1)
    np.testing.assert_array_equal(best, labellings[totals.argmax()])


def test_on_a_loopy_grid_bethe_is_close_and_mean_field_is_a_lower_bound():
    scores, grid = random_scores((3, 3), 3), make_grid(3, 3)
    labellings, totals = enumerate_scores(scores, (3, 3))
    exact = logsumexp(totals) - totals[77]
    assert bethe_loss(scores, labellings[77], grid, TIGHT)[0] == pytest.approx(exact, abs=0.02)
    assert exact - 1 < mean_field_loss(scores, labellings[77], grid, TIGHT)[0] < exact


def test_pseudo_likelihood_equals_its_definition():
    scores = random_scores((3, 4), 3)
    gold = np.random.default_rng(1).integers(3, size=12, dtype=np.int32)
    expected = 0.0
    for site in range(12):
        variants = np.tile(gold, (3, 1))
        variants[:, site] = range(3)
        totals = score_all(scores, (3, 4), variants)
        expected += logsumexp(totals) - totals[gold[site]]
    loss, _ = pseudo_likelihood_loss(scores, gold, make_grid(3, 4), TIGHT)
    assert loss == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_search_finds_the_best_of_two_attracting_labels(seed):
    nodes, agreements, pairs = random_scores((3, 4), 2, coupling=1.0, seed=seed)
    scores = Parts(nodes, abs(agreements), abs(pairs) * np.eye(2))
    labellings, totals = enumerate_scores(scores, (3, 4))
    best = best_labelling(scores, make_grid(3, 4), 20)
    np.testing.assert_array_equal(best, labellings[totals.argmax()])


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize("loss_of", LOSSES)
def test_slopes_and_their_tangents_equal_finite_differences(loss_of, labels):
    scores, grid = random_scores((4, 5), labels, channels=2), make_grid(4, 5)
    gold = np.random.default_rng(1).integers(labels, size=20, dtype=np.int32)
    _, slopes = loss_of(scores, gold, grid, TIGHT)
    (above, slopes_above), (below, slopes_below) = (
        loss_of(Parts(*(part[:1] + step * part[1:] for part in scores)), gold, grid, TIGHT)
        for step in (1e-5, -1e-5)
    )
    direction = Parts(*(part[1:] for part in scores))
    assert slopes.dot(direction) == pytest.approx((above - below) / 2e-5, rel=1e-6)
    for found, upper, lower in zip(slopes, slopes_above, slopes_below, strict=True):
        np.testing.assert_allclose(found[1], (upper[0] - lower[0]) / 2e-5, atol=1e-6)


@pytest.mark.parametrize("loss_of", LOSSES)
def test_without_edges_every_loss_is_logistic_regression(loss_of):
    scores = random_scores((3, 4), 3)
    gold = np.arange(12, dtype=np.int32) % 3
    loss, slopes = loss_of(scores, gold, make_grid(3, 4, has_edges=False), TIGHT)
    chances = softmax(scores.nodes[0], axis=1)
    assert loss == pytest.approx(-np.log(chances[range(12), gold]).sum())
    np.testing.assert_allclose(slopes.nodes[0], chances - np.eye(3)[gold])
    assert not slopes.pairs.any()


@pytest.mark.parametrize("loss_of", LOSSES)
def test_huge_scores_stay_finite(loss_of):
    scores = Parts(*(1e6 * part for part in random_scores((6, 6), 3)))
    loss, slopes = loss_of(scores, np.zeros(36, np.int32), make_grid(6, 6), TIGHT)
    assert 1e6 < loss < np.inf
    assert all(np.isfinite(part).all() for part in slopes)
