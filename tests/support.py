"""Launching the commands, and finding data."""

import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

from hpcstruct.mpi.team import Team

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "data/sample"
MPIRUN = str(Path(sys.executable).parent / "mpirun")
if not os.path.exists(MPIRUN):
    MPIRUN = "mpirun"

TWO_NODES = {
    "MPIR_CVAR_NUM_CLIQUES": "2",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}
"""Makes MPICH split this machine into two nodes that talk over TCP on loopback."""


def launch(arguments, ranks=None, env=None, timeout=240, stdin=None, cwd=None):
    """Run Python with `arguments`, under mpirun if `ranks` is given."""
    launcher = [MPIRUN, "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        command, env=environment, cwd=cwd, encoding="utf-8", start_new_session=True, **pipes
    ) as process:
        try:
            output, errors = process.communicate(stdin, timeout)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def run_command(name, *arguments, **how):
    return launch(["-m", f"hpcstruct.{name}", *arguments], **how)


def call_command(name, *arguments, team=None):
    """Run a command in this process, which is much quicker. Errors are raised, not printed."""
    return importlib.import_module(f"hpcstruct.{name}").main(
        list(map(str, arguments)), team or Team()
    )


def corpus_path(name):
    folder = os.environ.get("HPCSTRUCT_DATA")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"needs the real corpus {name} under HPCSTRUCT_DATA")
    return Path(folder, name)


def model_weights(out):
    with h5py.File(Path(out, "model.h5")) as file:
        return file["weights"][()]


def read_metrics(out):
    return [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
