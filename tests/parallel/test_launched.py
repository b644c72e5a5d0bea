import os
from pathlib import Path

import numpy as np
import pytest

from hpcstruct.parallel.minibatch.balance import RULES
from tests.support import ROOT, TWO_NODES, call_command, launch, model_weights, run_command


@pytest.mark.parametrize(("ranks", "env"), [(3, {}), (2, TWO_NODES), (5, TWO_NODES)])
def test_strategies_on_several_ranks(ranks, env):
    suite = Path(__file__).with_name("ranks_strategies.py")
    arguments = ["-m", "pytest", "--with-mpi", "-qx", "-p", "no:cacheprovider", suite]
    done = launch(arguments, ranks, env, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" passed") == ranks


@pytest.mark.parametrize(
    ("flags", "runs"),
    [
        (
            ["--model", "beam-parser", "--learner", "mira", "--k-best", 2],
            zip((2, 5, 12), RULES, strict=True),
        ),
        (["--model", "beam-tagger", "--learner", "perceptron"], [(5, RULES[0])]),
    ],
)
def test_weights_are_bit_identical_on_any_number_of_ranks(tmp_path, flags, runs):
    flags = [*flags, "--epochs", 2]
    call_command("train", *flags, "--out", tmp_path / "1")
    expected = model_weights(tmp_path / "1")
    assert expected.any()
    for ranks, rule in runs:
        out = tmp_path / str(ranks)
        done = run_command("train", *flags, "--balance", rule, "--out", out, ranks=ranks)
        assert done.returncode == 0, done.stderr
        assert f"{ranks} ranks on 1 node" in done.stdout
        np.testing.assert_array_equal(model_weights(out), expected)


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
