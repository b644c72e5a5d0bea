import dataclasses

import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.learners.base import DivergedError, Problem
from hpcstruct.learners.sgd import Sgd
from hpcstruct.learners.smd import Smd
from tests.learners.logistic import Logistic, make, restored

MODEL = Logistic()
BATCH = 8
PROBLEM = MODEL.problem(BATCH)
BATCHES = MODEL.batches(BATCH)


def train(learner, steps):
    for _ in range(steps):
        ids = BATCHES[learner.clock % len(BATCHES)]
        weights = learner.scale_at(learner.clock) * learner.weights.astype(float)
        records = MODEL.records(weights, learner.published.get("direction"), ids)
        learner.step(records.buffer, records.starts(), len(ids))
        if learner.clock % len(BATCHES) == 0:
            learner.end_epoch()
    weights = np.empty(MODEL.weight_count, np.float32)
    learner.write_weights(weights)
    return weights


@pytest.mark.parametrize(
    ("schedule", "gain_at"),
    [
        ("fixed", lambda step: 0.2),
        ("inverse", lambda step: 0.2 / (step + 1)),
        ("gentle", lambda step: 0.2 / (1 + step / len(BATCHES) / 2)),
    ],
)
def test_lazy_decay_equals_dense_sgd(schedule, gain_at):
    weights = np.zeros(MODEL.weight_count)
    for step in range(24):
        ids = BATCHES[step % len(BATCHES)]
        penalty = 2 * 0.7 * len(ids) / MODEL.count
        weights -= gain_at(step) * (MODEL.loss_and_gradient(weights, ids)[1] + penalty * weights)
    found = train(make(Sgd, PROBLEM, gain=0.2, c2=0.7, schedule=schedule), 24)
    np.testing.assert_allclose(found, weights, atol=1e-6)


@pytest.mark.parametrize(("batch_size", "gain"), [(1, 0.1), (8, 0.1), (80, 0.01)])
def test_the_default_gain_falls_as_minibatches_grow(batch_size, gain):
    learner = make(Sgd, Problem(24, 1000, batch_size, site_count=25_000), c2=0.0)
    records = MODEL.records(learner.weights, None, [0])
    assert learner.coefficients(records.buffer, records.starts(), 1) == pytest.approx([-gain])


def test_weights_keep_their_size_when_another_number_of_replicas_restores_them():
    first = make(Sgd, dataclasses.replace(PROBLEM, replicas=12))
    before = train(first, 5)
    np.testing.assert_allclose(train(restored(first, make(Sgd, PROBLEM)), 0), before, rtol=1e-6)


def test_the_scale_depends_on_the_clock_alone():
    trained = make(Sgd, PROBLEM)
    train(trained, 17)
    clocks = [30, 3, 7, 16]
    assert [trained.scale_at(c) for c in clocks] == [make(Sgd, PROBLEM).scale_at(c) for c in clocks]
    assert trained.scale_at(3) < trained.scale_at(7) == 1


@pytest.mark.parametrize("decay", [1.0, 0.9])
def test_smd_equals_the_papers_dense_equations(decay):
    weights, trace = np.zeros((2, MODEL.weight_count))
    gains = np.full(MODEL.weight_count, 0.1)
    for step in range(24):
        ids = BATCHES[step % len(BATCHES)]
        penalty = 2 * len(ids) / MODEL.count
        gradient = MODEL.loss_and_gradient(weights, ids)[1] + penalty * weights
        product = MODEL.hessian_product(weights, trace, ids) + penalty * trace
        gains *= np.maximum(0.5, 1 - 2.0 * gradient * trace)
        weights -= gains * gradient
        trace = decay * trace - gains * (gradient + decay * product)
    learner = make(Smd, PROBLEM, gain=0.1, meta_gain=2.0, trace_decay=decay)
    np.testing.assert_allclose(train(learner, 24), weights, atol=1e-5)
    np.testing.assert_allclose(learner.published["direction"], trace, atol=1e-5)
    assert gains.max() > 2 * gains.min()


def test_smd_without_meta_gain_is_sgd():
    smd = train(make(Smd, PROBLEM, meta_gain=0.0), 30)
    np.testing.assert_allclose(smd, train(make(Sgd, PROBLEM, schedule="fixed"), 30), atol=1e-6)


def test_smd_flushes_what_would_become_denormal():
    learner = make(Smd, PROBLEM, c2=10.0, gain=0.1, meta_gain=0.0, trace_decay=0.5)
    learner.weights[-1] = 1.0  # no example has this feature, so it only decays
    assert train(learner, 100)[-1] == 0 == learner.published["direction"][-1]


@pytest.mark.parametrize("learner_class", [Sgd, Smd])
def test_a_restored_learner_goes_on_exactly(learner_class):
    first = make(learner_class, PROBLEM)
    train(first, 10)
    second = restored(first, make(learner_class, PROBLEM))
    np.testing.assert_array_equal(train(second, 15), train(make(learner_class, PROBLEM), 25))


@pytest.mark.parametrize("learner_class", [Sgd, Smd])
@pytest.mark.parametrize(("gain", "cause"), [(1e4, "has grown to"), (1e18, "diverged")])
def test_divergence_is_reported_with_advice(learner_class, gain, cause):
    with pytest.raises(DivergedError, match=f"{cause}.*--gain"):
        train(make(learner_class, PROBLEM, gain=gain, c2=0.0), 14)


@pytest.mark.parametrize("learner_class", [Sgd, Smd])
def test_weights_spoilt_by_an_epochs_last_step_are_noticed(learner_class):
    learner = make(learner_class, PROBLEM)
    train(learner, len(BATCHES))
    learner.weights[3] = np.nan
    with pytest.raises(DivergedError, match="weights are no longer finite"):
        learner.end_epoch()


def test_a_huge_penalty_is_refused_with_a_fixed_gain_and_works_with_the_default():
    with pytest.raises(InputError, match="--schedule gentle"):
        make(Sgd, PROBLEM, c2=1e4, schedule="fixed")
    optimum = -MODEL.loss_and_gradient(np.zeros(MODEL.weight_count))[1] / 2e4
    found = train(make(Sgd, PROBLEM, c2=1e4), 50 * len(BATCHES))
    np.testing.assert_allclose(found, optimum, atol=0.05 * abs(optimum).max())
