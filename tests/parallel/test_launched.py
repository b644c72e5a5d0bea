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


@pytest.mark.parametrize(
    "flags", [["sgd", "--delay", 1, "--pairs", "observed"], ["sgd", "--delay", 2], ["smd"]]
)
def test_a_chain_with_split_updates_equals_one_rank(tmp_path, flags):
    flags = "--model", "chain", "--learner", *flags, "--batch-size", 8, "--epochs", 4
    call_command("train", *flags, "--out", tmp_path / "one")
    done = run_command("train", *flags, "--out", tmp_path / "many", ranks=3, env=TWO_NODES)
    assert done.returncode == 0, done.stderr
    assert model_weights(tmp_path / "one").any()
    np.testing.assert_array_equal(*(model_weights(tmp_path / name) for name in ("one", "many")))
