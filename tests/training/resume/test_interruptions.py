"""Signals, kills, full disks and rival jobs, met by the real command."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.kills import kill_repeatedly
from hpcstruct.core.errors import InputError
from hpcstruct.runs import ownership
from tests.support import SAMPLE, read_metrics
from tests.training.resume.runs import (
    JOB,
    assert_resumes_exactly,
    checkpoint,
    epochs_saved,
    files,
    running,
    train,
    wait_until,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks in /proc")


def test_kills_on_changing_ranks_lose_nothing(tmp_path):
    counts = kill_repeatedly([*JOB, "--epochs", 30], tmp_path, kills=5)
    assert counts["kills"] == 5 and counts["runs finished with identical weights"] >= 1


@pytest.mark.parametrize(("name", "ranks"), [("SIGUSR1", 2), ("SIGTERM", 3), ("SIGINT", 2)])
def test_a_signal_to_the_launcher_stops_with_a_checkpoint(out, name, ranks):
    with running(out, ranks=ranks) as job:
        job.wait_for("epoch 2/")
        job.process.send_signal(signal.Signals[name])
        assert job.status() == 75
        assert job.said().count(f"Stopped by {name}") == 1
    assert_resumes_exactly(out)


def test_a_signal_to_one_rank_stops_them_all(out):
    with running(out, ranks=2) as job:
        job.wait_for("epoch 2/")
        os.kill(job.rank_process(1), signal.SIGTERM)
        assert job.status() == 75
    assert_resumes_exactly(out)


@pytest.mark.parametrize("strategy", ["ipm", "lockfree", "locked", "async"])
def test_the_other_strategies_stop_and_resume_too(out, strategy):
    with running(out, "--parallel", strategy, ranks=2) as job:
        job.wait_for("epoch 2/")
        os.kill(job.rank_process(1), signal.SIGUSR1)
        assert job.status() == 75
    covered, epochs = read_metrics(out), epochs_saved(out) + 2
    assert train(out, "--parallel", strategy, "--epochs", epochs) == 0
    metrics = read_metrics(out)
    assert metrics[:-2] == covered and metrics[-1]["dev"]["accuracy"] > 90
    assert [line["epoch"] for line in metrics] == list(range(1, epochs + 1))


def test_a_signal_while_importing_is_not_lost(out):
    with running(out) as job:
        wait_until(lambda: "numpy" in Path(f"/proc/{job.process.pid}/maps").read_text(), job.said)
        job.process.send_signal(signal.SIGTERM)
        assert job.status() == 75
    assert_resumes_exactly(out)


def test_a_signal_while_loading_is_not_lost(out, tmp_path):
    os.mkfifo(pipe := tmp_path / "dev.conllu")
    with running(out, "--dev", pipe, ranks=2) as job:
        job.wait_for("train: ")
        job.process.send_signal(signal.SIGUSR1)
        subprocess.run(["cp", SAMPLE / "dev.conllu", pipe], check=True, timeout=60)
        assert job.status() == 75
    assert_resumes_exactly(out)


def test_a_signal_while_compiling_is_not_lost(out, tmp_path):
    with running(out, env={"HPCSTRUCT_CACHE": str(tmp_path / "empty cache")}) as job:
        job.wait_for("Compiling")
        job.process.send_signal(signal.SIGINT)
        assert job.status() == 75
    assert checkpoint(out)["strategy"]["position"] == 1


def test_a_time_budget_stops_with_a_checkpoint(out):
    with running(out, "--time-budget", 3, ranks=2) as job:
        assert job.status() == 75
        assert "Stopped by the time budget" in job.said()
    assert_resumes_exactly(out)


def test_a_disk_that_fills_ends_all_ranks_and_leaves_the_checkpoint(out):
    train(out, "--epochs", 1)
    room = len(files(out)["checkpoint.h5"]) // 2
    with running(out, "--checkpoint-every", 0.05, ranks=2) as job:
        job.wait_for("epoch 2/")
        resource.prlimit(job.rank_process(0), resource.RLIMIT_FSIZE, (room, room))
        assert job.status() == 1
        assert job.said().count("error: ") == 1 and "Make room" in job.said()
    assert not list(out.glob(".*.partial"))
    assert_resumes_exactly(out)


def test_a_live_job_keeps_its_folder_and_a_dead_one_does_not(out, monkeypatch):
    monkeypatch.setattr(ownership, "PATIENCE_SECONDS", 0.1)
    train(out, "--epochs", 1)
    with running(out) as job:
        job.wait_for("epoch 2/")
        with pytest.raises(InputError, match=f"process {job.process.pid} on"):
            train(out, "--fresh")
        assert job.process.poll() is None
    assert_resumes_exactly(out)


def test_without_locks_the_older_job_gives_way(out, monkeypatch):
    with running(out, "--checkpoint-every", 0, ranks=2) as older:
        wait_until((out / "checkpoint.previous.h5").exists, older.said)
        monkeypatch.setattr("fcntl.flock", lambda *_: None)
        assert train(out, "--time-budget", 0) == 75
        left = files(out)
        assert older.status() == 1
        assert older.said().count("taken over") == 1
    assert files(out) == left and not list(out.glob(".*.partial"))
    assert_resumes_exactly(out)
