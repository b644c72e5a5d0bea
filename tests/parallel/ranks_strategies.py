"""Run on several ranks by test_launched.py."""

import copy
import time

import numpy as np
import pytest

from hpcstruct.core.errors import HpcstructError, InputError
from hpcstruct.core.records import record_values
from hpcstruct.core.shuffle import shuffled
from hpcstruct.learners.averaged import AveragedLearner
from hpcstruct.learners.base import DivergedError
from hpcstruct.learners.mira import Mira
from hpcstruct.learners.perceptron import Perceptron
from hpcstruct.learners.sparse import add_constraints
from hpcstruct.mpi import mpi_team
from hpcstruct.mpi.launch import join_team
from hpcstruct.parallel.ipm import ParameterMixing
from hpcstruct.parallel.lockfree.asynchronous import Asynchronous
from hpcstruct.parallel.lockfree.messenger import STEPS_WANTED
from hpcstruct.parallel.lockfree.strategy import Locked, LockFree
from hpcstruct.parallel.minibatch import balance, pool
from hpcstruct.parallel.minibatch.strategy import Minibatch
from hpcstruct.parallel.partition import partition_of
from tests.toy import make_strategy, mistake_bound, run_epochs, separable_points

pytestmark = pytest.mark.mpi(min_size=2)
RACING = [LockFree, Locked, Asynchronous]


@pytest.fixture
def team(monkeypatch):
    # Small enough that the toy's arrays and messages travel in several pieces.
    monkeypatch.setattr(mpi_team, "PIECE_BYTES", 96)
    monkeypatch.setattr(pool, "FIRST_WORDS_PER_EXAMPLE", 1)
    with join_team().memory_scope():
        yield join_team()


@pytest.mark.parametrize(("rule", "delay"), list(zip(balance.RULES, (3, 1, 0), strict=True)))
@pytest.mark.parametrize(("learner", "batch_size"), [(Perceptron, 1), (Mira, 13), (Mira, 500)])
def test_minibatch_equals_one_rank(team, rule, delay, learner, batch_size):
    points = separable_points(count=30, classes=40, gap=0.01)
    points.features *= np.float32(np.random.default_rng(0).random((30, 8)))  # so that sums round
    settings = {"batch_size": batch_size, "k_best": 3, "balance": rule, "delay": delay}
    weights = run_epochs(make_strategy(Minibatch, points, learner, team, **settings), 2)
    if team.is_root:
        alone = run_epochs(make_strategy(Minibatch, points, learner, **settings), 2)
        assert alone.any()
        np.testing.assert_array_equal(weights, alone)


@pytest.mark.parametrize("delay", [1, 3])
def test_updates_in_flight_pass_between_one_rank_and_many(team, delay):
    points = separable_points(count=200, classes=40, gap=0.01)
    points.features *= np.float32(np.random.default_rng(0).random((200, 8)))
    settings = {"learner": Mira, "batch_size": 9, "k_best": 2, "delay": delay}
    state, has_ended, in_flight = None, False, []
    while not has_ended:
        if team.is_root:
            alone = make_strategy(Minibatch, points, state=state, **settings)
            has_ended = alone.advance(1, lambda done: True)
            state = copy.deepcopy(alone.state())
        many = make_strategy(Minibatch, points, team=team, state=state, **settings)
        has_ended = team.broadcast(has_ended)
        for _ in range(2):
            has_ended = has_ended or many.advance(1, lambda done: team.is_root)
        state = copy.deepcopy(many.state()) if team.is_root else None
        in_flight.append(len(many.state()["pending"]))
    weights = run_epochs(many, 2, first=2)
    if team.is_root:
        assert delay in in_flight
        whole = run_epochs(make_strategy(Minibatch, points, **settings), 2)
        np.testing.assert_array_equal(weights, whole)


def test_a_node_whose_weights_differ_is_reported(team):
    if team.node_count == 1:
        pytest.skip("needs two nodes")
    strategy = make_strategy(Minibatch, separable_points(), team=team, batch_size=8)
    if team.node == 1 and team.is_node_leader:
        strategy.learner.weights[-1] = 2.0**-10
    team.rest()
    with pytest.raises(HpcstructError, match="weights on node 1"):
        run_epochs(strategy, 1)


@pytest.mark.parametrize("node", [0, -1])
def test_a_pool_that_cannot_grow_is_an_error_on_every_rank(team, monkeypatch, node):
    def refuse(*_):
        raise HpcstructError("no room")

    strategy = make_strategy(Minibatch, separable_points(), Mira, team, batch_size=8, delay=1)
    if team.node == node % team.node_count:
        monkeypatch.setattr(team, "local_array", refuse)
    with pytest.raises(HpcstructError, match="no room") as caught:
        run_epochs(strategy, 1)
    assert caught.value.is_shared


class Normalising(AveragedLearner):
    """Reads whole records, so a stripe of their entries would give other coefficients."""

    def coefficients(self, buffer, starts, example_count):
        return np.array([1 / (1 + abs(record_values(buffer, at, 0)).sum()) for at in starts], float)


def test_a_learner_that_reads_entries_gets_whole_records(team):
    points = separable_points(count=30, classes=40, gap=0.01)
    weights = run_epochs(make_strategy(Minibatch, points, Normalising, team, batch_size=13), 2)
    if team.is_root:
        alone = run_epochs(make_strategy(Minibatch, points, Normalising, batch_size=13), 2)
        assert alone.any()
        np.testing.assert_array_equal(weights, alone)


def simulate_mixing(points, shards, epochs, mixing):
    """The mean of the mixed weights over the steps, and the bound's sum of weighted errors."""
    mixed, trail, weighted_errors = np.zeros(points.separator.shape), [], 0
    for epoch in range(1, epochs + 1):
        trails, errors = [], np.zeros(shards)
        for shard, examples in enumerate(
            shuffled(len(points.labels), 0, epoch).reshape(-1, shards).T
        ):
            weights = mixed.copy()
            trails.append([])
            for point, gold in zip(points.features[examples], points.labels[examples], strict=True):
                if (guess := np.argmax(weights @ point)) != gold:
                    weights[gold] += point
                    weights[guess] -= point
                    errors[shard] += 1
                trails[-1].append(weights.copy())
        shares = errors if mixing == "errors" and errors.any() else np.ones(shards)
        trail += list(np.average(trails, axis=0, weights=shares))
        weighted_errors += np.average(errors, weights=shares)
        mixed = trail[-1]
    return np.mean(trail, axis=0).ravel(), weighted_errors


@pytest.mark.parametrize("mixing", ["uniform", "errors"])
def test_mixing_equals_its_serial_simulation_and_keeps_its_bound(team, mixing):
    points = separable_points(count=60, gap=1.5)
    # Fractions keep scores from tying, where rounding would decide.
    points.features += np.float32(np.random.default_rng(1).normal(0, 0.01, (60, 8)))
    weights = run_epochs(make_strategy(ParameterMixing, points, team=team, mixing=mixing), 5)
    if team.is_root:
        expected, weighted_errors = simulate_mixing(points, team.size, 5, mixing)
        np.testing.assert_allclose(weights, expected, atol=1e-4)
        assert 0 < weighted_errors <= mistake_bound(points)


@pytest.mark.parametrize("strategy_class", [Minibatch, ParameterMixing, *RACING])
def test_a_pause_asked_by_the_last_rank_resumes_on_one(team, strategy_class):
    points = separable_points(count=200 * team.size)
    strategy = make_strategy(strategy_class, points, team=team, batch_size=8)
    decode = strategy.decode
    strategy.decode = lambda *arguments: (time.sleep(0.004), decode(*arguments))
    assert not strategy.advance(1, lambda done: team.rank == team.size - 1)
    state = copy.deepcopy(strategy.state())
    decoded = team.gather(strategy.task.model.decoded)
    if team.is_root:
        resumed = make_strategy(strategy_class, points, state=state, batch_size=8)
        assert resumed.learner.weights.any()
        run_epochs(resumed, 1)
        everything = np.concatenate([*decoded, resumed.task.model.decoded])
        assert sorted(everything) == list(range(len(points.labels)))


@pytest.mark.parametrize("strategy_class", RACING)
def test_racing_loses_no_update_and_averages_by_step_number(team, strategy_class):
    points = separable_points(count=300, gap=0.01)
    strategy = make_strategy(strategy_class, points, team=team)
    made, make_update = np.zeros((300, 32)), strategy.make_update

    def noting(starts, count):
        update = make_update(starts, count)
        add_constraints(
            made[strategy.learner.clock], 1.0, update.buffer, starts, update.multiples[0]
        )
        return update

    strategy.make_update = noting
    strategy._synchronise_nodes = team.rest  # each node must reach the weights without a copy
    averaged = run_epochs(strategy, 1)
    team.sum_to_all(made)
    assert made.any()
    np.testing.assert_array_equal(strategy.learner.weights, made.sum(0))
    if team.is_root:
        np.testing.assert_allclose(averaged, made.cumsum(0).mean(0), atol=1e-4)


@pytest.mark.parametrize("strategy_class", RACING)
def test_racing_does_each_step_once_however_often_it_pauses(team, strategy_class):
    strategy = make_strategy(strategy_class, separable_points(count=500), team=team)
    for epoch in (1, 2):
        pauses = 0
        while not strategy.advance(epoch, lambda done: done % 41 == team.rank):
            pauses += 1
        assert pauses or team.node_count > 1
    decoded = np.concatenate(team.gather_to_all(strategy.task.model.decoded))
    assert sorted(decoded) == sorted([*range(500)] * 2)


def test_rank_0_hears_from_one_rank_of_a_node_about_steps(team):
    if team.node_count == 1:
        pytest.skip("one node sends no messages")
    strategy = make_strategy(LockFree, separable_points(count=400), team=team)
    handlers, askers = strategy.messenger.handlers, set()
    grant = handlers[STEPS_WANTED]
    handlers[STEPS_WANTED] = lambda message, rank: (askers.add(rank), grant(message, rank))
    run_epochs(strategy, 1)
    assert len(askers) == (team.node_count - 1) * team.is_root


@pytest.mark.parametrize("length", [1, 4, 1003])
def test_the_parts_of_a_vector_sum_publish_and_come_together(team, length):
    partition, counting = partition_of(length, team), np.arange(1.0, length + 1)
    shared = team.node_array(length, np.float64)
    term = shared if team.is_node_leader else np.zeros(length)
    term[:] = counting * 2**team.rank
    partition.sum_vectors(shared, term)
    partition.publish(shared)
    np.testing.assert_array_equal(shared, counting * (2**team.size - 1))
    assert partition.sum_numbers(len(counting[partition.own]), 1) == [length, team.size]
    assert len(counting[partition.own]) <= -(-length // team.size)

    tree = {"rows": np.float32([counting, -counting]).ravel(), "search": {"trials": 2}}
    own = partition.scatter(tree if team.is_root else {})
    np.testing.assert_array_equal(
        own["rows"], [*counting[partition.own], *-counting[partition.own]]
    )
    whole = partition.gather(own)
    if team.is_root:
        np.testing.assert_equal(whole, tree)


def test_updates_reach_ranks_that_are_still_computing(team):
    """Only the last rank ever updates; the others must see that before the epoch ends."""
    strategy = make_strategy(LockFree, separable_points(count=80 * team.size), team=team)
    decode, saw_weights = strategy.decode, []

    def watching(ids, published, learner):
        time.sleep(0.003)
        saw_weights.append(published["weights"].any())
        if team.rank == team.size - 1:
            decode(ids, published, learner)

    strategy.decode = watching
    run_epochs(strategy, 1)
    assert any(saw_weights)


def test_a_slow_rank_takes_fewer_steps(team):
    if team.node_count > 1:
        pytest.skip("between nodes, bounded staleness makes ranks wait")
    strategy = make_strategy(LockFree, separable_points(count=400), team=team)
    decode = strategy.decode
    strategy.decode = lambda *arguments: (time.sleep(0.2 * team.is_root), decode(*arguments))
    run_epochs(strategy, 1)
    assert not team.is_root or len(strategy.task.model.decoded) < 100 / team.size


class Diverging(Perceptron):
    def coefficients(self, buffer, starts, example_count):
        if self.clock > 5:
            raise DivergedError("diverged")
        return super().coefficients(buffer, starts, example_count)


@pytest.mark.parametrize("strategy_class", [Minibatch, ParameterMixing, *RACING])
def test_a_failing_learner_is_raised_on_every_rank(team, strategy_class):
    strategy = make_strategy(strategy_class, separable_points(), Diverging, team)
    with pytest.raises(DivergedError) as caught:
        run_epochs(strategy, 1)
    assert caught.value.is_shared


@pytest.mark.parametrize("strategy_class", [Minibatch, ParameterMixing, *RACING])
@pytest.mark.parametrize("example", [17, 18, 19])
def test_a_failing_model_is_raised_on_every_rank(team, strategy_class, example):
    strategy = make_strategy(strategy_class, separable_points(), team=team, batch_size=8)
    decode = strategy.decode

    def failing(ids, *arguments):
        if example in ids:
            raise InputError("refused")
        decode(ids, *arguments)

    strategy.decode = failing
    with pytest.raises(InputError, match="refused") as caught:
        run_epochs(strategy, 1)
    assert caught.value.is_shared


def test_a_node_shares_one_copy_of_a_tree(team):
    big = np.arange(3 << 20, dtype=np.int16).reshape(3, -1)
    tree = {"a": big[:, :50].T, "b": {"names": ["x"], "none": np.zeros((0, 2))}, "c": None}
    shared = team.share(tree if team.is_root else None)
    np.testing.assert_equal(shared, tree)
    memory = team.node_array(big.size, np.int16)
    if team.is_node_leader:
        memory[:] = big.ravel()
    team.rest()
    np.testing.assert_array_equal(memory, big.ravel())
