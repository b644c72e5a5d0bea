"""Starting and ending ranks. Not in tests/mpi/: pytest-mpi skips any folder of that name."""

import os

import pytest

from tests.support import launch, run_command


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
    assert "each is rank 0 of 1" in first.stderr
    assert second.stderr == ""
    assert not (tmp_path / "out").exists()


def test_a_missing_mpi_library_gets_the_install_command():
    done = run_command("train", ranks=2, env={"MPI4PY_LIBMPI": os.devnull})
    assert done.returncode == 2
    assert done.stderr.count("pip install mpich") == 1
    assert "Traceback" not in done.stderr
