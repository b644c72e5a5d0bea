"""Delayed updates against a plain simulation that keeps every version of the weights."""

import numpy as np
import pytest
from scipy.optimize import nnls

from hpcstruct.core.shuffle import shuffled
from hpcstruct.learners.mira import Mira
from hpcstruct.learners.perceptron import Perceptron
from hpcstruct.parallel.minibatch.strategy import Minibatch
from tests.toy import make_strategy, run_epochs, separable_points


def mistakes(points, batch, weights):
    """A row for each wrong example: its gold features minus its guess's."""
    rows = []
    for point, gold in zip(points.features[batch], points.labels[batch], strict=True):
        rows.append(row := np.zeros(points.separator.shape))
        row[gold] += point
        row[np.argmax(weights.reshape(row.shape) @ point)] -= point
    return np.reshape([row for row in rows if row.any()], (-1, len(weights)))


def smallest_change(rows, weights):
    """MIRA's update, from the dual of: minimise |u| such that rows (weights + u) >= 1."""
    factor = np.linalg.cholesky(rows @ rows.T)
    return nnls(factor.T, np.linalg.solve(factor, 1 - rows @ weights))[0] @ rows


def simulate(points, learner, batch_size, delay, epochs):
    trail = [np.zeros(points.separator.size)]
    for epoch in range(1, epochs + 1):
        order, versions = shuffled(len(points.labels), 0, epoch), trail[-1:]
        for step, first in enumerate(range(0, len(order), batch_size)):
            weights, stale = versions[-1], versions[max(step - delay, 0)]
            if len(rows := mistakes(points, order[first : first + batch_size], stale)):
                change = smallest_change(rows, weights) if learner is Mira else rows.mean(0)
                weights = weights + change
            versions.append(weights)
        trail += versions[1:]
    return np.mean(trail[1:], axis=0)


@pytest.mark.parametrize("learner", [Perceptron, Mira])
@pytest.mark.parametrize(("batch_size", "delay"), [(4, 0), (4, 1), (1, 5), (40, 9)])
def test_a_delayed_run_equals_its_simulation(learner, batch_size, delay):
    points = separable_points(width=60, gap=0.05)
    # Fractions keep scores from tying, where rounding would decide.
    points.features += np.float32(np.random.default_rng(1).normal(0, 0.01, points.features.shape))
    strategy = make_strategy(Minibatch, points, learner, batch_size=batch_size, delay=delay)
    expected = simulate(points, learner, batch_size, delay, 2)
    np.testing.assert_allclose(run_epochs(strategy, 2), expected, atol=1e-5)
    other_delay = simulate(points, learner, batch_size, int(not delay), 2)
    assert np.abs(other_delay - expected).max() > 1e-3
