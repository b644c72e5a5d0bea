"""After a stop request, a job ends although a rank is frozen or stuck."""

import os
import signal

import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.runs import silence
from tests.support import launch
from tests.training.resume.runs import assert_resumes_exactly, running, wait_until

PROGRAM = """
import sys, time
from hpcstruct import command
from hpcstruct.runs.silence import giving_up_on_silence
from hpcstruct.runs.stop import StopRequest

def main(argv, team):
    team.abort = lambda _: print("MPI was called from the watching thread", file=sys.stderr)
    with StopRequest() as stop, giving_up_on_silence(stop, team, argv[0]):
        stop.set_budget(0)
        team.on_root(lambda: time.sleep(float(argv[1])))
    return 0

sys.exit(command.run(main))
"""


@pytest.mark.parametrize(("frozen", "signalled"), [(0, 2), (2, 1)])
def test_a_frozen_rank_is_named_and_the_run_resumes(frozen, signalled, tmp_path):
    out, env = tmp_path / "run", {silence.PATIENCE_VARIABLE: "2"}
    with running(out, "--checkpoint-every", 0.1, ranks=3, env=env) as job:
        wait_until((out / "checkpoint.h5").exists, job.said)
        os.kill(job.rank_process(frozen), signal.SIGSTOP)
        os.kill(job.rank_process(signalled), signal.SIGUSR1)
        assert job.status() == 75
        assert job.said().count("error:") == 1
        assert f"error: rank {frozen} on {os.uname().nodename} did not answer" in job.said()
    assert_resumes_exactly(out)
    assert not list(out.glob(".roll-call-*"))


def test_a_rank_that_answers_gets_longer_but_not_for_ever(tmp_path):
    def work(seconds):
        env = {silence.PATIENCE_VARIABLE: "1"}
        return launch(["-c", PROGRAM, tmp_path, seconds], ranks=2, env=env, timeout=60)

    slow = work(3)
    assert (slow.returncode, slow.stderr, os.listdir(tmp_path)) == (0, "", [])
    stuck = work(1000)
    assert stuck.returncode == 75 and "MPI was called" not in stuck.stderr
    assert f"error: rank 0 on {os.uname().nodename} did not stop within 10 s" in stuck.stderr


@pytest.mark.parametrize("text", ["soon", "0", "nan", "inf"])
def test_a_bad_limit_is_refused(text, monkeypatch):
    monkeypatch.setenv(silence.PATIENCE_VARIABLE, text)
    with pytest.raises(InputError, match="positive number of seconds"):
        silence._patience()
