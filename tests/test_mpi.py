"""Starting and ending ranks. Not in tests/mpi/: pytest-mpi skips any folder of that name."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from hpcstruct.mpi import launch as joining
from hpcstruct.mpi.launchers import Launch, find_launch
from tests.support import MPIRUN, ROOT, SAMPLE, TWO_NODES, launch, run_command

SIZE = (
    "import sys; from hpcstruct import command; "
    "sys.exit(command.run(lambda argv, team: team.on_root(lambda: print(team.size)) or 0))"
)
FIRST_OF_FOUR = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
NO_MPI = {"MPI4PY_LIBMPI": os.devnull}


@pytest.mark.parametrize("failure", ["1 / 0", "sys.exit(3)"])
def test_a_failure_on_one_rank_ends_the_job(failure):
    program = (
        "import sys; from hpcstruct import command; "
        f"sys.exit(command.run(lambda argv, team: {failure} if team.rank else team.rest()))"
    )
    done = launch(["-c", program], ranks=2, timeout=60)
    assert done.returncode == 1
    assert "Traceback" in done.stderr


def test_copies_of_rank_zero_from_a_mismatched_launcher_are_refused(tmp_path):
    def copy(rank):
        env = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": rank}
        return run_command("train", "--out", tmp_path / "out", env=env)

    first, second = copy("0"), copy("1")
    assert first.returncode == second.returncode == 2
    assert "each is rank 0 of 1" in first.stderr and "HPCSTRUCT_ALONE=1" in first.stderr
    assert second.stderr == ""
    assert not (tmp_path / "out").exists()


def test_a_missing_mpi_library_gets_the_install_command():
    done = run_command("train", ranks=2, env=NO_MPI)
    assert done.returncode == 2
    assert done.stderr.count("pip install mpich") == 1
    assert "Traceback" not in done.stderr


def test_a_command_with_nothing_to_share_starts_no_mpi_and_speaks_once():
    gold = SAMPLE / "dev.conllu"
    scores = run_command("evaluate", gold, gold, "--json", ranks=2, env=NO_MPI)
    assert (scores.returncode, len(json.loads(scores.stdout)) > 0) == (0, True)
    assert run_command("predict", "--help", env=FIRST_OF_FOUR | NO_MPI).stdout.startswith("usage")


def test_a_task_can_be_told_to_run_alone():
    alone = {"SLURM_PROCID": "3", "HPCSTRUCT_ALONE": "1"}
    assert launch(["-c", SIZE], env=FIRST_OF_FOUR | NO_MPI | alone).stdout == "1\n"


def test_a_launcher_that_gives_no_size_is_joined():
    line = [MPIRUN, "-pmi-port", "-n", "2", sys.executable, "-c", SIZE]
    assert subprocess.run(line, capture_output=True, cwd=ROOT, timeout=60).stdout == b"2\n"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_PROCID=0 SLURM_NTASKS=4", Launch(0, 1)),
        ("SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 PMIX_RANK=2", Launch(2, 4)),
        ("PALS_RANKID=0", Launch(0, None)),
        ("PMIX_RANK=0", Launch(0, None)),
        ("PMI_RANK=0", Launch(0, None)),
        ("PMI_ID=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", Launch(1, None)),
        ("FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2 SLURM_STEP_NUM_TASKS=1", Launch(1, 2)),
    ],
)
def test_the_innermost_launcher_gives_both_rank_and_size(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(word.split("=") for word in variables.split()))
    assert find_launch() == expected


@pytest.mark.parametrize(
    ("library", "is_crowded", "turns_off"),
    [
        ("MPICH Version:      5.0.2\n", False, True),
        ("MPICH Version:\t4.3.1\n", False, False),
        ("MPICH Version:\t4.3.1\n", True, True),
        ("MPICH Version:\t3.3.2\n", True, False),
        ("MPI VERSION    : CRAY MPICH version 8.1.27", True, False),
        ("Intel(R) MPI Library 2021.11 for Linux* OS", True, False),
    ],
)
def test_device_collectives_stay_on_unless_they_fail(library, is_crowded, turns_off, monkeypatch):
    monkeypatch.setattr(joining, "ranks_outnumber_cores", lambda: is_crowded)
    assert ("MPIR_CVAR_DEVICE_COLLECTIVES" in joining.library_settings(library)) == turns_off


def test_mpich_s_limit_on_piped_input_is_noted():
    assert "named pipe" in launch(["-c", SIZE, "--train=-"], ranks=2).stderr
    assert launch(["-c", SIZE, "-o", "-"], ranks=2).stderr == ""


def test_simulated_nodes_know_that_they_share_a_host_and_leave_no_file():
    program = (
        "from hpcstruct.mpi.launch import join_team; team = join_team(); team.rest()\n"
        "names = [line for line in open('/proc/self/maps') if 'mpich_shm' in line]\n"
        "assert names and all('(deleted)' in name for name in names), names\n"
        "assert team.nodes_on_host == 2"
    )
    done = launch(["-c", program], ranks=4, env=TWO_NODES)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("model", "copies"), [("beam-parser", 1), ("chain", 200)])
def test_a_small_dev_shm_gets_one_message_whose_size_suffices(tmp_path, model, copies):
    """The parser's weights do not fit, nor do the chain's examples."""
    (data := tmp_path / "data").write_bytes((SAMPLE / "train.conllu").read_bytes() * copies)
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("needs the right to mount a /dev/shm of its own")

    def train(size):
        script = f'mount -t tmpfs -o size={size} none /dev/shm && exec "$@"'
        line = ["unshare", "-m", "sh", "-c", script, "sh", MPIRUN, "-n", "2", sys.executable]
        line += ["-m", "hpcstruct.train", "--model", model, "--train", data]
        line += ["--epochs", "1", "--out", tmp_path / "run"]
        return subprocess.run(line, capture_output=True, text=True, cwd=ROOT, timeout=240)

    refused = train(24_000_000)
    (need,) = re.findall(r"need (\d+) MB of shared memory in all", refused.stderr)
    assert refused.returncode == 1 and refused.stderr.count("\n") == 1
    assert train((int(need) + 1) * 10**6).returncode == 0


def test_a_library_whose_windows_have_two_copies_is_refused():
    program = """
from types import SimpleNamespace
from hpcstruct.mpi.node_memory import MPI, _require_unified
_require_unified(SimpleNamespace(model=MPI.WIN_SEPARATE))
"""
    assert "separate public and private copies" in launch(["-c", program]).stderr


def test_a_freed_array_gives_its_pages_back():
    program = """
import mmap
from hpcstruct.mpi.launch import join_team
def resident(): return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
team = join_team()
array = team.local_array(1 << 24, "u1")
array[team.rank :: 2] = team.rank + 1
team.node_barrier()
assert array.sum() == 3 << 23
before = resident()
team.free_array(array)
team.rest()
assert before - resident() > 15 << 20
"""
    done = launch(["-c", program], ranks=2)
    assert (done.returncode, done.stderr) == (0, "")
