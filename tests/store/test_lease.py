"""One job at a time encodes, and one that loses its turn while suspended goes on afterwards."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from hpcstruct.store import blocks, lease, writing
from hpcstruct.store.lease import Lease
from hpcstruct.store.scratch import Scratch
from tests.store.tiny import SENTENCES, shrink
from tests.support import ROOT, call_command, launch, model_weights

JOB = "--model", "beam-tagger", "--epochs", "1", "--train", "data"
HOLD = """
import os, pathlib, sys, time
from hpcstruct.store.lease import Lease
os.getpid = lambda: 4_000_000  # As in a container, whose process numbers mean nothing outside it.
held = Lease(pathlib.Path(sys.argv[1]), "first")
print(held.take(), flush=True)
time.sleep(600)
"""
SUSPENDED = """
import subprocess, sys, pytest
from hpcstruct import command, train
from hpcstruct.store import writing
from tests.store.tiny import shrink
shrink(pytest.MonkeyPatch())
write = writing._Writer._write

def pause(*arguments):
    writing._Writer._write = write
    if arguments[0]._team.rank == 1:
        other = "import runpy, hpcstruct.store.lease as lease; lease.STALE_SECONDS = 0; "
        other += "runpy.run_module('tests.store.tiny', run_name='__main__')"
        line = ["env", "HPCSTRUCT_ALONE=1", sys.executable, "-c", other, *sys.argv[1:-1], "other"]
        subprocess.run(line, check=True)
    return write(*arguments)

writing._Writer._write = pause
sys.exit(command.run(train.main))
"""


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").write_text("".join(SENTENCES))


def test_a_holder_on_this_host_is_waited_for_exactly_until_it_dies(tmp_path):
    line, env = [sys.executable, "-c", HOLD, tmp_path / "work"], {"PYTHONPATH": str(ROOT)}
    waiting = Lease(tmp_path / "work", "second")
    with subprocess.Popen(line, env=os.environ | env, stdout=subprocess.PIPE, text=True) as holder:
        try:
            assert holder.stdout.readline() == "True\n"
            assert not waiting.take() and "process 4000000" in waiting.holder
        finally:
            holder.send_signal(signal.SIGKILL)
    assert waiting.take()
    waiting.release()


@pytest.mark.parametrize("locks", ["none", "on each node", "everywhere"])
def test_a_live_holder_loses_its_work_only_once_it_stops_renewing(locks, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if locks == "none":
        monkeypatch.setattr("fcntl.flock", refuse)
    first, second, third = (Lease(tmp_path / "work", name) for name in "abc")
    assert first.take()
    (first.folder / "counts").touch()
    if locks == "on each node":
        monkeypatch.setattr("fcntl.flock", lambda *_: None)
        monkeypatch.setattr("socket.gethostname", lambda: "another-node")
    assert not second.take() and not second.take() and not first.is_lost()
    with monkeypatch.context() as later:
        later.setattr(lease, "STALE_SECONDS", -1)
        assert second.take()
    assert first.is_lost() and (second.folder / "counts").exists()
    assert not first.take() and not third.take()
    second.release()
    assert third.take() and (third.folder / "counts").exists()
    third.release()


@pytest.mark.parametrize("finishes", [True, False])
@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (Scratch, "put_tree"),
        (Scratch, "get"),
        (blocks.StoredBlocks, "discard"),
        (writing._Writer, "_begin"),
        (writing._Writer, "_write_tail"),
        (writing._Writer, "finish"),
    ],
)
def test_a_suspended_job_goes_on_after_another(owner, method, finishes, tmp_path, monkeypatch):
    call_command("train", *JOB, "--out", "whole", "--encoded", "reference")
    original = getattr(owner, method)

    def suspend(*arguments, **keywords):
        monkeypatch.setattr(owner, method, original)
        monkeypatch.setattr(lease, "STALE_SECONDS", -1)
        if finishes:
            call_command("train", *JOB, "--out", "other", "--encoded", "store")
        else:
            other = Lease(*tmp_path.glob("store/*/scratch"), "other")
            assert other.take()
            other.release()
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, method, suspend)
    assert call_command("train", *JOB, "--out", "run", "--encoded", "store") == 0
    assert getattr(owner, method) is original
    np.testing.assert_array_equal(model_weights("run"), model_weights("whole"))
    assert arrays(tmp_path / "store") == arrays(tmp_path / "reference") != {}
    assert not list(tmp_path.glob("store/*/scratch"))


def test_all_ranks_of_a_suspended_job_go_on(tmp_path):
    done = launch(["-c", SUSPENDED, *JOB, "--encoded", "store", "--out", "run"], 2, cwd=tmp_path)
    assert done.returncode == 0 and "took over the encoding" in done.stdout, done.stderr
    np.testing.assert_array_equal(model_weights("run"), model_weights("other"))


def arrays(store):
    return {path.name: path.read_bytes() for path in store.glob("*/*.npy")}
