import numpy as np
import pytest
from scipy.optimize import minimize, rosen, rosen_der

from hpcstruct.learners.base import DivergedError, Problem
from hpcstruct.learners.lbfgs import Lbfgs
from tests.learners.logistic import Logistic, make, restored

MODEL = Logistic(200)
PROBLEM = MODEL.problem(200)


def train(learner, iterations=200, function=MODEL.loss_and_gradient):
    while learner.clock < iterations and not learner.converged:
        learner.iterate(lambda: function(learner.weights.astype(float)))
    return learner


@pytest.mark.parametrize("c2", [0.0, 0.01, 1.0, 1e4])
def test_it_reaches_scipys_optimum_about_as_fast(c2):
    def objective(weights):
        loss, gradient = MODEL.loss_and_gradient(weights)
        return loss + c2 * weights @ weights, gradient + 2 * c2 * weights

    best = minimize(objective, np.zeros(MODEL.weight_count), jac=True, method="L-BFGS-B", tol=1e-12)
    learner = train(make(Lbfgs, PROBLEM, c2=c2))
    assert learner.converged
    assert learner.clock <= best.nit + 10
    assert learner.objective == pytest.approx(best.fun, rel=1e-7)
    np.testing.assert_allclose(learner.weights, best.x, atol=5e-3)


@pytest.mark.parametrize("c2", [0.0, 0.3])
def test_l1_meets_the_optimality_conditions(c2):
    learner = train(make(Lbfgs, PROBLEM, c1=3.0, c2=c2))
    weights = learner.weights.astype(float)
    loss, gradient = MODEL.loss_and_gradient(weights)
    gradient += 2 * c2 * weights
    used = weights != 0
    assert learner.converged
    assert 5 < used.sum() < 20
    np.testing.assert_allclose(gradient[used], -3 * np.sign(weights[used]), atol=5e-3)
    assert abs(gradient[~used]).max() <= 3
    assert learner.objective == pytest.approx(loss + 3 * sum(abs(weights)) + c2 * weights @ weights)


def test_an_overwhelming_l1_penalty_converges_at_zero():
    learner = train(make(Lbfgs, PROBLEM, c1=1e3))
    assert learner.converged
    assert not learner.weights.any()


def test_it_descends_a_function_that_is_not_convex():
    learner = make(Lbfgs, Problem(4, 1, 1), c2=0.0)
    train(learner, 500, lambda weights: (rosen(weights), rosen_der(weights)))
    np.testing.assert_allclose(learner.weights, 1, atol=1e-3)


@pytest.mark.parametrize("c1", [0.0, 1.0])
def test_stopping_before_every_evaluation_changes_nothing(c1):
    calls = 0

    def steep(weights):  # makes the line search backtrack
        loss, gradient = MODEL.loss_and_gradient(300 * weights)
        return loss, 300 * gradient

    def every_other(weights):
        nonlocal calls
        calls += 1
        if calls % 2 == 0:
            raise InterruptedError
        return steep(weights)

    learner = make(Lbfgs, PROBLEM, c1=c1)
    while learner.clock < 9:
        try:
            train(learner, 9, every_other)
        except InterruptedError:
            learner = restored(learner, make(Lbfgs, PROBLEM, c1=c1))
    assert calls > 2 * 10
    unbroken = train(make(Lbfgs, PROBLEM, c1=c1), 9, steep)
    np.testing.assert_array_equal(learner.weights, unbroken.weights)


def test_an_overflowing_trial_only_shortens_the_step():
    def walled(weights):
        loss, gradient = MODEL.loss_and_gradient(100 * weights)
        return (loss if abs(weights).max() < 0.1 else np.nan), 100 * gradient

    assert train(make(Lbfgs, PROBLEM, c2=1e4), function=walled).objective == pytest.approx(
        train(make(Lbfgs, PROBLEM, c2=1.0)).objective
    )


def test_a_loss_that_is_never_finite_is_reported():
    with pytest.raises(DivergedError, match="not finite"):
        train(make(Lbfgs, PROBLEM), function=lambda weights: (np.inf, weights))
