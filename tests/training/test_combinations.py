"""Every model trains with every learner and strategy that makes sense for it."""

import itertools

import numpy as np
import pytest

from tests.support import TWO_NODES, call_command, launch, model_weights, read_metrics

TEXT_MODELS = ["beam-tagger", "beam-parser", "graph-parser", "chain"]
OTHER_STRATEGIES = ["ipm", "lockfree", "locked", "async"]
PAIRS = [*itertools.product(TEXT_MODELS, ["perceptron", "mira"]), ("chain", "sgd")]


def strategies_for(learner):
    return OTHER_STRATEGIES[:3] if learner == "sgd" else OTHER_STRATEGIES


@pytest.mark.parametrize(("model", "learner"), PAIRS)
def test_on_one_rank_every_strategy_gives_the_serial_weights(tmp_path, model, learner):
    flags = ["--model", model, "--learner", learner, "--batch-size", 2, "--epochs", 2]
    call_command("train", *flags, "--out", tmp_path)
    for strategy in strategies_for(learner):
        call_command("train", *flags, "--parallel", strategy, "--out", tmp_path / strategy)
        np.testing.assert_array_equal(model_weights(tmp_path / strategy), model_weights(tmp_path))


def test_on_two_nodes_every_strategy_learns_checkpoints_and_resumes_alone(tmp_path):
    """One launch makes all the runs. Each pauses for a checkpoint as often as it can."""
    pairs = [("graph-parser", "mira"), ("chain", "sgd")]
    runs = {
        tmp_path / f"{model}-{each}": ["--model", model, "--learner", learner, "--parallel", each]
        for model, learner in pairs
        for each in strategies_for(learner)
    }
    commands = [[*flags, "--out", str(out), "--epochs", "3"] for out, flags in runs.items()]
    program = (
        "from hpcstruct import command, train\n"
        f"for flags in {commands}:\n"
        "    assert command.run(train.main, [*flags, '--time-budget', '0']) == 75\n"
        "    assert command.run(train.main, [*flags, '--checkpoint-every', '0.05']) == 0\n"
    )
    done = launch(["-c", program], ranks=3, env=TWO_NODES)
    assert done.returncode == 0, done.stderr
    for out, flags in runs.items():
        assert call_command("train", *flags, "--out", out, "--epochs", 5) == 0
        metrics = read_metrics(out)
        assert [line["ranks"] for line in metrics] == [3, 3, 3, 1, 1]
        assert min(metrics[2]["dev"].values()) > 55, out.name
