"""The benchmarks' projection, with a clock that only decoding moves."""

import numpy as np
import pytest

from benchmarks import study
from benchmarks.replay import Network, Replay, task_of
from hpcstruct.parallel.minibatch.strategy import Minibatch
from tests.support import SAMPLE

SAMPLE_JOB = {"model": "beam-tagger", "train": SAMPLE / "train.conllu"}


def project(ranks, nodes=1, latency=0.0, **settings):
    """Seconds for the sample's 150 sentences, if each takes 1 s and all else takes none."""
    task = task_of(SAMPLE_JOB | {"balance": "none"} | settings)
    decode, now = task.model.constraints, [0.0]

    def timed(examples, ids, *rest):
        now[0] += len(ids)
        decode(examples, ids, *rest)

    task.model.constraints = timed
    return Replay(task, ranks, nodes, Network(latency=latency), lambda: now[0]).epoch(1).seconds


def test_without_delay_each_step_waits_for_its_slowest_rank():
    assert project(4, batch_size=6) == pytest.approx(25 * 2)


def test_with_a_delay_the_ranks_stay_busy():
    assert project(4, batch_size=6, delay=2) == pytest.approx(150 / 4, abs=1.5)


def test_overlap_hides_a_network_s_latency(monkeypatch):
    monkeypatch.setattr("hpcstruct.parallel.minibatch.balance._STEPS_PER_SHARE", 1000)
    assert project(2, 2, latency=0.5, batch_size=2) == pytest.approx(75 * 2, abs=1)
    assert project(2, 2, latency=0.5, batch_size=2, delay=3) < 75 * 1.1


@pytest.mark.parametrize(("ranks", "nodes"), [(5, 1), (12, 2)])
def test_a_replay_trains_the_weights_of_one_rank(ranks, nodes):
    task = task_of(SAMPLE_JOB | {"batch_size": 12, "delay": 2})
    strategy = Minibatch(task)
    strategy.start(None)
    strategy.advance(1, lambda _: False)
    found = Replay(task, ranks, nodes).epoch(1).weights
    np.testing.assert_array_equal(found, strategy.learner.weights)


def test_speed_ups_are_over_the_fastest_one_rank_run_of_like_accuracy(capsys):
    online = study.Curve([90, 95], [8, 8], 0)
    curves = {
        ("minibatch", 1): study.Curve([90, 95], [4, 4], 0),
        ("async", 1): study.Curve([70, 80], [2, 2], 0),  # This is faster, but far less accurate.
        ("lockfree", 1): study.Curve([90, 95], [9, 9], 0),
        ("lockfree", 12): study.Curve([95, 95], [1, 1], 0),
    }
    study.report(online, curves)
    assert "| lockfree | 12 | 1 | 4.00 | 8.00 |" in capsys.readouterr().out
