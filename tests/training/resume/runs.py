"""A small job, trained in this process or started in the background."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.kills import assert_same_run, descendants, kill_job
from hpcstruct.formats.hdf5 import read_tree
from tests.support import MPIRUN, ROOT, SAMPLE, call_command

DATA = ("--train", SAMPLE / "train.conllu", "--dev", SAMPLE / "dev.conllu")
JOB = ("--model", "beam-tagger", "--learner", "perceptron", "--batch-size", 4, *DATA)
ENDLESS = 1_000_000
"""So many epochs that a test never races the run's end."""


def train(out, *flags):
    return call_command("train", *JOB, "--out", out, *flags)


def checkpoint(out):
    return read_tree(Path(out, "checkpoint.h5"), "checkpoint")


def epochs_saved(out):
    return len(checkpoint(out)["history"]["metrics"])


def files(out):
    return {path.name: path.read_bytes() for path in out.glob("[!.]*")}


def assert_as_if_uninterrupted(out, *flags):
    reference = out.with_name(f"{out.name} uninterrupted")
    assert train(reference, "--epochs", epochs_saved(out), *flags) == 0
    assert_same_run(out, reference)


def assert_resumes_exactly(out):
    assert train(out, "--epochs", epochs_saved(out) + 2) == 0
    assert_as_if_uninterrupted(out)


def wait_until(condition, explain=str, seconds=240, pause=0.01):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting\n{explain()}"
        time.sleep(pause)


class Running:
    def __init__(self, process, log):
        self.process = process
        self._log = log

    def said(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.said() or self.process.poll() is not None, self.said)
        assert text in self.said()

    def status(self):
        wait_until(lambda: self.process.poll() is not None, self.said)
        assert "Traceback" not in self.said()
        return self.process.returncode

    def rank_process(self, rank):
        """The process number of one of MPICH's ranks."""
        return next(
            member
            for member in descendants(self.process.pid)
            if f"PMI_RANK={rank}".encode()
            in Path(f"/proc/{member}/environ").read_bytes().split(b"\0")
        )


@contextlib.contextmanager
def running(out, *flags, ranks=None, env=None, launcher=(MPIRUN,), name="job"):
    """An endless run of the job, unless `flags` say otherwise. It is killed on leaving."""
    line = [*launcher, "-n", ranks] if ranks else []
    line += [sys.executable, "-m", "hpcstruct.train", *JOB, "--out", out, "--epochs", ENDLESS]
    log = out.with_name(f"{name}.log")
    with log.open("w") as file:
        process = subprocess.Popen(
            list(map(str, [*line, *flags])),
            env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
        )
    try:
        yield Running(process, log)
    finally:
        kill_job(process)
