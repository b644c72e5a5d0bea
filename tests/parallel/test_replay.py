"""The arithmetic of the benchmarks' projections, on traces short enough to follow by hand."""

import numpy as np
import pytest

from benchmarks import replay, study
from hpcstruct.parallel.phases import DECODING, UPDATING, WAITING

MESSAGE = 0.25


@pytest.fixture
def project(monkeypatch):
    """Project from `decoding[rank][step]`, in seconds. Rank 0 updates for 1 s in each step."""

    def project(decoding):
        laps = [
            [
                lap
                for seconds in steps
                for lap in (
                    (DECODING, seconds, 0),
                    (WAITING, 99, 0),
                    (UPDATING, rank == 0, 0),
                    (WAITING, 99, 0),
                )
            ]
            for rank, steps in enumerate(decoding)
        ]
        monkeypatch.setattr(replay, "_trace", lambda *_: [{"wall": 0, "laps": laps}])
        return replay.project({}, len(decoding))

    costs = {"bytes": np.array([8, 16]), "seconds": [MESSAGE, MESSAGE]}
    monkeypatch.setattr(replay, "_message_costs", lambda: costs)
    return project


def test_the_slowest_rank_of_each_step_counts(project):
    found = project([[3, 1], [1, 5]])
    assert found.seconds == (3 + 5) + 2 + 4 * MESSAGE
    assert found.waiting == 1 - 5 / 8


def test_a_widened_run_equals_one_with_those_steps_side_by_side(project):
    whole, part = project([[4, 9], [6, 5]]), project([[3, 1, 2, 7], [1, 5, 4, 1]])
    wide, real = replay.widen(whole, part, 2), project([[3, 2], [1, 4], [1, 7], [5, 1]])
    assert (wide.ranks, wide.seconds, wide.waiting) == (4, real.seconds, real.waiting)


def test_too_many_real_ranks_are_refused(project):
    with pytest.raises(SystemExit, match="exhaust the memory"):
        project([[1]] * (replay.MOST_RANKS + 1))


@pytest.mark.parametrize(("held", "seconds"), [(1, (8 + 12) / 2 + 4), (7.5, 15)])
def test_free_running_ranks_share_the_work_unless_the_lock_binds(monkeypatch, held, seconds):
    run = {"wall": 0, "laps": [[(DECODING, 4, 0), (UPDATING, 6, 0)]] * 2, "held": [held] * 2}
    monkeypatch.setattr(replay, "_trace", lambda *_: [run])
    assert replay.project({"parallel": "locked"}, 2).seconds == seconds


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
