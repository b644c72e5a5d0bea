import numpy as np
import pytest

from hpcstruct.core.records import Records
from hpcstruct.core.shuffle import shuffled
from hpcstruct.learners.mira import Mira
from hpcstruct.learners.perceptron import Perceptron
from hpcstruct.parallel.ipm import ParameterMixing
from hpcstruct.parallel.lockfree.asynchronous import Asynchronous
from hpcstruct.parallel.lockfree.strategy import Locked, LockFree
from hpcstruct.parallel.minibatch.strategy import Minibatch
from tests.toy import make_strategy, mistake_bound, run_epochs, separable_points

ORDER = [5, 2, 3, 7, 0, 6, 1, 4]  # stored checkpoints resume correctly only with this order


@pytest.mark.parametrize("strategy", [ParameterMixing, LockFree, Locked, Asynchronous])
@pytest.mark.parametrize("learner", [Perceptron, Mira])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_each_strategy_on_one_rank_is_its_serial_learner(strategy, learner, batch_size):
    points = separable_points(width=200, gap=0.05)
    serial, other = (
        run_epochs(make_strategy(each, points, learner, batch_size=batch_size, k_best=2), 3)
        for each in (Minibatch, strategy)
    )
    assert serial.any()
    np.testing.assert_array_equal(other, serial)


@pytest.mark.parametrize("threads", [2, 10])
def test_lock_free_keeps_its_bound_under_full_delay(threads):
    """Every round, `threads` updates are decoded against the same stale weights."""
    points = separable_points(gap=1.5)
    strategy = make_strategy(LockFree, points)
    erring_rounds = []
    for epoch in range(1, 21):
        for batch in strategy.epoch_order(epoch).reshape(-1, threads):
            stale = {"weights": strategy.learner.weights.copy()}
            updates = []
            for place in range(threads):
                strategy.records = Records()
                strategy.decode(batch[place : place + 1], stale, strategy.learner)
                updates.append(strategy.learn(strategy.records.starts(), 1))
            erring_rounds.append(any(updates))
    assert 0 < sum(erring_rounds) <= mistake_bound(points)
    assert not any(erring_rounds[-90 // threads :])


def test_the_order_of_an_epoch_never_changes():
    assert shuffled(8, 0, 1).tolist() == ORDER
    assert shuffled(8, 0, 2).tolist() != ORDER != shuffled(8, 1, 1).tolist()
