"""Graphs of runs on groups of ranks: the same model, one stop and one error for all."""

import re

import pytest

from tests.support import TWO_NODES, call_command, launch, model_weights, read_metrics, run_command

JOB = "--model", "pipeline", "--epochs", 3, "--jackknife", 2
WIDE = (
    "from hpcstruct.workflows import staged_run, schedule\n"
    "def cost(*data, checked=staged_run.cost_of):\n"
    "    return schedule.Cost(0, 9, 0.1, 2, checked(*data).memory)\n"
    "staged_run.cost_of = cost\n"
)
"""Makes the sample's tiny runs seem worth two ranks each."""


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    assert call_command("train", *JOB, "--out", out) == 0
    return out


def train(out, patch, statuses, **how):
    """Give the same command until it ends with another status than 75."""
    program = (
        f"from hpcstruct import command, train\n{patch}"
        f"flags = {[*map(str, JOB), '--out', str(out)]}\n"
        "found = [command.run(train.main, flags)]\n"
        "while found[-1] == 75:\n"
        "    found.append(command.run(train.main, flags))\n"
        f"assert {statuses}, found\n"
    )
    done = launch(["-c", program], **how)
    assert done.returncode == 0, done.stderr
    return done


def assert_same(out, alone):
    assert model_weights(out).tobytes() == model_weights(alone).tobytes()
    found, wanted = ([(m["stage"], m["dev"]) for m in read_metrics(f)] for f in (out, alone))
    assert found == wanted
    assert not (out / "stage.partial").exists()


def test_groups_on_two_nodes_all_stop_for_one_and_end_with_the_same_model(alone, tmp_path):
    patch = WIDE + (
        "from hpcstruct.training.loop import Loop\n"
        "from hpcstruct.workflows.execution import _Worker\n"
        "def end_epoch(loop, epoch, plain=Loop._end_epoch):\n"
        "    plain(loop, epoch)\n"
        "    if epoch == 2 and 'guide' not in loop.task.settings['out']:\n"
        "        loop.stop._ask.__self__._place.stop._signal = 'SIGUSR1'\n"
        "Loop._end_epoch = end_epoch\n"
    )
    done = train(tmp_path, patch, "len(found) > 3 and found[-1] == 0", ranks=4, env=TWO_NODES)
    assert "on 2 ranks" in done.stdout
    assert_same(tmp_path, alone)


def test_an_error_in_one_group_ends_all_with_one_message_and_loses_no_stage(alone, tmp_path):
    patch = (
        "from hpcstruct.core.errors import InputError\n"
        "from hpcstruct.workflows.results import Results\n"
        "def put(results, name, tree, plain=Results.put):\n"
        "    if name.startswith('tagger-'):\n"
        "        raise InputError('A fold went wrong.')\n"
        "    plain(results, name, tree)\n"
        "Results.put = put\n"
    )
    done = train(tmp_path, patch, "found == [2]", ranks=3)
    assert done.stderr.splitlines()[1:] == ["error: A fold went wrong."]  # The first is a note.
    again = run_command("train", *JOB, "--out", tmp_path, ranks=2)
    assert again.returncode == 0, again.stderr
    first, second = (set(re.findall(r"\d: (the .*?):", each.stdout)) for each in (done, again))
    assert "the guide of fold 1" in first and not first & second
    assert_same(tmp_path, alone)


def test_ranks_that_cannot_see_the_folder_stay_idle(alone, tmp_path):
    patch = "from hpcstruct.mpi.team import Team\nTeam.sees = lambda team, _: team.is_root\n"
    done = train(tmp_path, patch, "found == [0]", ranks=2, env=TWO_NODES)
    assert "only 1 of the ranks can see" in done.stderr
    assert_same(tmp_path, alone)


def test_several_ranks_train_without_a_folder(alone, tmp_path):
    program = (
        "import os, sys\n"
        "from hpcstruct import api\n"
        "model = api.train(model='pipeline', epochs=3, jackknife=2)\n"
        "assert model.weights.tobytes() == api.load(sys.argv[1]).weights.tobytes()\n"
    )
    done = launch(["-c", program, alone], ranks=2, cwd=tmp_path, env={"TMPDIR": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.iterdir())
