"""Commands and programs inside an allocation, but not started as the tasks of a step."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.training.resume.test_launchers import OPEN_MPI

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("HPCSTRUCT_TEST_CLUSTER" not in os.environ, reason="run make test-slurm"),
]

PYTHON = shlex.quote(sys.executable)
SESSION = f"""
{PYTHON} -m hpcstruct train --help | head -n 1
{PYTHON} size.py; echo "status $?"
HPCSTRUCT_ALONE=1 {PYTHON} size.py
srun --overlap --mpi=pmi2 {PYTHON} size.py
exit
"""
SIZE = """
import sys
from hpcstruct import command
sys.exit(command.run(lambda argv, team: team.on_root(lambda: print("size", team.size)) or 0))
"""
FIT = """
import sys
from hpcstruct.sklearn import CRF
sys.executable = sys.argv[1]
crf = CRF(n_jobs=2, verbose=True, max_iterations=5).fit([[["a"], ["b"]]] * 4, [["A", "B"]] * 4)
print(crf.predict_single([["b"]]))
"""


def output_of(line, folder, **variables):
    env = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    reader, writer = os.pipe()  # srun ends a terminal session when its input does.
    with open(reader) as quiet, open(writer, "w"):
        done = subprocess.run(
            line, cwd=folder, env=env, stdin=quiet, text=True, timeout=240, **pipes
        )
    return done.stdout


def test_an_interactive_shell_is_told_how_to_run(tmp_path):
    (tmp_path / "size.py").write_text(SIZE)
    (tmp_path / "session").write_text(SESSION)
    line = ["srun", "--nodes=1", "--ntasks=2", "--mpi=pmi2", "--pty", "bash", "--norc", "-m", "-c"]
    typed = "[ $SLURM_PROCID != 0 ] || . ./session"
    said = output_of(["script", "-qec", shlex.join([*line, typed]), os.devnull], tmp_path)
    for part in ("usage: hpcstruct train", "HPCSTRUCT_ALONE=1.", "status 2", "size 1", "size 2"):
        assert part in said


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs Debian's openmpi-bin")
def test_a_fit_uses_the_cores_of_a_single_task(tmp_path):
    # The fit takes the launcher that lies beside its Python.
    (tmp_path / "mpirun").symlink_to(shutil.which("mpirun.openmpi"))
    (tmp_path / "python").write_text(f'#!/bin/sh\nexec {PYTHON} "$@"\n')
    (tmp_path / "python").chmod(0o755)
    line = ["salloc", "--ntasks=1", "--cpus-per-task=4", sys.executable, "-c", FIT]
    said = output_of([*line, tmp_path / "python"], tmp_path, **OPEN_MPI)
    assert "2 ranks on 1 node" in said and "['B']" in said
