import math
import platform
import zlib

import numpy as np
import pytest
from scipy.optimize import minimize, rosen, rosen_der

from hpcstruct.learners.base import DivergedError, Problem
from hpcstruct.learners.lbfgs import Lbfgs
from tests.learners.logistic import Logistic, make, restored
from tests.support import launch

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


def with_scales(scales):
    def function(weights):
        loss, gradient = MODEL.loss_and_gradient(scales * weights)
        return loss, scales * gradient

    return function


@pytest.mark.parametrize(("c1", "c2"), [(0, 0), (0, 0.5), (2, 0), (2, 0.5)])
@pytest.mark.parametrize("largest", [1e3, 1e10, 1e25])
def test_features_of_any_scales_reach_the_optimum_of_the_same_objective(c1, c2, largest):
    scales = np.ones(MODEL.weight_count, np.float32)
    scales[:4] = largest, 50, 0.2, 1e-6

    def in_halves(halves):  # Each scaled weight is a positive part minus a negative one.
        scaled = np.subtract(*halves.reshape(2, -1))
        loss, gradient = MODEL.loss_and_gradient(scaled)
        weights, pulls = scaled / scales, np.tile(c1 / scales, 2)
        gradient += 2 * c2 * weights / scales
        return loss + c2 * weights @ weights + pulls @ halves, np.r_[gradient, -gradient] + pulls

    # A penalty pins the weight of the tiniest feature, whose stiffness would stall the peer.
    bounds = [(0, 0 if (c1 or c2) and scale < 1e-3 else None) for scale in scales] * 2
    best = minimize(in_halves, np.zeros(48), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-13)
    learner = make(Lbfgs, PROBLEM, c1=c1, c2=c2)
    learner.precondition(scales)
    train(learner, 3, with_scales(scales))
    learner = train(restored(learner, make(Lbfgs, PROBLEM, c1=c1, c2=c2)), 60, with_scales(scales))
    assert learner.converged
    assert not learner.stalled
    assert learner.objective == pytest.approx(best.fun, rel=1e-6)
    expected = np.subtract(*best.x.reshape(2, -1))
    np.testing.assert_allclose(learner.weights * scales, expected, atol=0.01)


@pytest.mark.parametrize("c1", [0, 1])
@pytest.mark.parametrize("largest", [1e5, 1e7, 1e10, 1e15])
def test_a_search_that_is_not_told_the_scales_never_calls_a_stall_converged(c1, largest):
    scales = np.ones(MODEL.weight_count, np.float32)
    scales[:2] = largest
    told = make(Lbfgs, PROBLEM, c1=c1)
    told.precondition(scales)
    optimum = train(told, function=with_scales(scales)).objective
    blind = train(make(Lbfgs, PROBLEM, c1=c1), 2000, with_scales(scales))
    assert blind.stalled or blind.objective < 1.001 * optimum
    assert blind.stalled or largest < 1e10


def test_a_wrong_gradient_is_a_stall():
    def uphill(weights):
        loss, gradient = MODEL.loss_and_gradient(weights)
        return loss, -gradient

    assert train(make(Lbfgs, PROBLEM), function=uphill).stalled


def test_an_overwhelming_l2_penalty_is_no_stall():
    learner = train(make(Lbfgs, PROBLEM, c2=1e15))
    assert learner.converged
    assert not learner.stalled


def digest_of_a_long_search():
    """Its loss uses only operations that round alike everywhere."""
    targets, stiffness = np.random.default_rng(0).random((2, 5003)) + 0.01
    learner = make(Lbfgs, Problem(len(targets), 1, 1), c1=0.01, c2=0.01)
    learner.precondition(np.float32(1 + targets))

    def function(weights):
        misses = weights - targets
        return math.fsum(stiffness * misses * misses), 2 * stiffness * misses

    train(learner, 12, function)
    return f"{zlib.crc32(learner.weights)} {learner.state()['search']}"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_a_processor_without_wide_or_fused_instructions_gives_the_same_bits():
    program = f"from {__name__} import *; print(digest_of_a_long_search())"
    done = launch(["-c", program], env={"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""})
    assert done.stdout.strip() == digest_of_a_long_search(), done.stderr
