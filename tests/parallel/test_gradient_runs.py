"""The gradient learners through the real command: rank counts, pauses and resuming."""

import numpy as np
import pytest

from hpcstruct.formats.grids.shapes import noisy_shapes
from hpcstruct.parallel.full_batch import shard_of
from tests.support import TWO_NODES, call_command, model_weights, read_metrics, run_command


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    path = tmp_path_factory.mktemp("grids") / "train.npz"
    np.savez(path, **{name: a[:11, 24:40, 24:44] for name, a in noisy_shapes("train").items()})
    return "--model", "lattice", "--train", path, "--epochs", 4


@pytest.mark.parametrize(
    ("learner", "ranks", "env"),
    [("sgd", 3, {}), ("smd", 3, TWO_NODES), ("lbfgs", 3, TWO_NODES)],
)
def test_rank_counts_agree(job, tmp_path, learner, ranks, env):
    flags = *job, "--learner", learner, "--out"
    call_command("train", *flags, tmp_path / "one")
    done = run_command("train", *flags, tmp_path / "many", ranks=ranks, env=env)
    assert done.returncode == 0, done.stderr
    one, many = model_weights(tmp_path / "one"), model_weights(tmp_path / "many")
    assert one.any()
    np.testing.assert_allclose(many, one, rtol=0, atol=1e-4 if learner == "lbfgs" else 0)


@pytest.mark.parametrize("learner", ["sgd", "smd", "lbfgs"])
def test_a_run_stopped_at_every_chance_ends_with_the_same_weights(job, tmp_path, learner):
    flags = *job, "--learner", learner, "--out"
    call_command("train", *flags, tmp_path / "whole")
    stops = 0
    while call_command("train", *flags, tmp_path / "pieces", "--time-budget", 1e-9) == 75:
        stops += 1
        assert stops < 50
    assert stops >= 4
    np.testing.assert_array_equal(*(model_weights(tmp_path / name) for name in ("whole", "pieces")))
    if learner == "lbfgs":
        assert stops + 1 == read_metrics(tmp_path / "whole")[-1]["passes"]


@pytest.mark.parametrize("learner", ["sgd", "smd", "lbfgs"])
def test_more_epochs_continue_a_run(job, tmp_path, learner):
    flags = *job, "--learner", learner, "--out"
    call_command("train", *flags, tmp_path / "whole")
    call_command("train", *flags, tmp_path / "halves", "--epochs", 2)
    call_command("train", *flags, tmp_path / "halves")
    np.testing.assert_array_equal(*(model_weights(tmp_path / name) for name in ("whole", "halves")))


def test_divergence_ends_every_rank_with_one_message(job, tmp_path):
    flags = "--learner", "sgd", "--gain", 100, "--c2", 0, "--out", tmp_path
    done = run_command("train", *job, *flags, ranks=2)
    assert done.returncode == 1
    assert done.stderr.count("diverged") == 1
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("size", [1, 3, 60])
def test_shards_split_the_examples_evenly_by_cost(size):
    costs = np.random.default_rng(0).exponential(size=50)
    shards = [shard_of(costs, rank, size) for rank in range(size)]
    np.testing.assert_array_equal(np.concatenate(shards), np.arange(50))
    assert max(costs[shard].sum() for shard in shards) <= costs.sum() / size + costs.max()
