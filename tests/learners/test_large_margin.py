import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from hpcstruct.core.errors import InputError
from hpcstruct.core.records import Records, add_constraint
from hpcstruct.learners.base import Problem
from hpcstruct.learners.mira import Mira
from hpcstruct.learners.perceptron import Perceptron
from hpcstruct.parallel.minibatch.strategy import Minibatch
from tests.toy import make_strategy, mistake_bound, run_epochs, separable_points

seeds = st.integers(0, 10**6)


def as_records(differences, losses, weights):
    records = Records()
    for example, (difference, loss) in enumerate(zip(differences, losses, strict=True)):
        indices = np.arange(len(difference), dtype=np.int32)
        records.buffer = add_constraint(
            records.buffer, example, float(loss), indices, np.float32(difference), weights, True
        )
    return records


def make_mira(size, cap=1e9, batch_size=8):
    settings = {"k_best": 1, "max_step": cap, "average_power": 1}
    return Mira(Problem(size, batch_size, batch_size), settings)


@given(seeds, st.integers(1, 8))
def test_mira_step_equals_a_general_qp_solver(seed, count):
    random = np.random.default_rng(seed)
    differences = random.integers(-2, 3, (count, 30)) * (random.random((count, 30)) < 0.6)
    mira = make_mira(30)
    mira.weights[:] = random.normal(size=30) / 20
    start = np.float64(mira.weights)
    losses = np.float32(np.abs(differences @ start) + random.integers(1, 6, count))
    records = as_records(differences, losses, mira.weights)
    mira.step(records.buffer, records.starts(), count)
    margins = {"type": "ineq", "fun": lambda w: differences @ w - losses}
    solved = minimize(
        lambda w: ((w - start) ** 2).sum(), start, constraints=margins, method="SLSQP", tol=1e-12
    )
    np.testing.assert_allclose(mira.weights, solved.x, atol=2e-5)


def test_the_cap_limits_contradictory_constraints():
    mira = make_mira(2, cap=0.5)
    records = as_records([[1, 1], [-1, -1], [0, 0]], [1, 3, 1], mira.weights)
    assert mira.coefficients(records.buffer, records.starts(), 3).tolist() == [0.5, 0.5]


def test_a_quadratic_programme_past_the_limit_is_refused():
    with pytest.raises(InputError, match="Lower --batch-size"):
        make_mira(2, batch_size=20_000)


@pytest.mark.parametrize(("power", "counts"), [(1, None), (2, range(1, 18, 2))])
@given(seed=seeds)
def test_the_average_is_the_mean_of_the_weights_after_every_step(power, counts, seed):
    random = np.random.default_rng(seed)
    perceptron = Perceptron(Problem(6, 9, 3), {"average_power": power})
    weights, trail = np.zeros(6), []
    for _ in range(9):
        differences = random.integers(1, 4, (random.integers(0, 4), 6)) * random.choice([-1, 1], 6)
        records = as_records(differences, [1e6] * len(differences), perceptron.weights)
        perceptron.step(records.buffer, records.starts(), 3)
        weights = weights + (differences.mean(0) if len(differences) else 0)
        trail.append(weights)
    averaged = np.zeros(6, np.float32)
    perceptron.write_weights(averaged)
    np.testing.assert_allclose(averaged, np.average(trail, axis=0, weights=counts), atol=1e-5)


@pytest.mark.parametrize("learner", [Perceptron, Mira])
@pytest.mark.parametrize("batch_size", [1, 7, 90])
def test_the_mistake_bound_holds_on_separable_data(learner, batch_size):
    points = separable_points(gap=1.5)
    strategy = make_strategy(Minibatch, points, learner, batch_size=batch_size, max_step=1e9)
    updates, step = [], strategy.learner.step

    def counted_step(buffer, starts, count):
        updates.append(len(starts) > 0)
        step(buffer, starts, count)

    strategy.learner.step = counted_step
    run_epochs(strategy, 20)
    assert 0 < sum(updates) <= mistake_bound(points)
    assert not any(updates[-strategy.step_count :])
