import numpy as np

from hpcstruct import api
from tests.api.samples import column
from tests.support import ROOT, launch, model_weights


def test_a_program_trains_repeatedly_and_a_lone_failure_ends_it(tmp_path):
    done = launch(["-m", "tests.api.ranks_program", tmp_path], ranks=2)
    assert done.stdout.count("done") == 2, done.stderr
    assert done.returncode != 0
    assert "RuntimeError: a bug on one rank" in done.stderr
    data = column("train", "form"), column("train", "upos")
    alone = api.train(model="chain", train=data, epochs=3, progress="none")
    for rank in range(2):
        assert np.array_equal(np.load(tmp_path / f"{rank}.npy"), alone.weights)


def test_the_example_learns_the_same_weights_on_any_ranks(tmp_path):
    example = ROOT / "examples/matching.py"
    assert len(example.read_text().splitlines()) < 100
    for ranks in (None, 2):
        done = launch([example, tmp_path / str(ranks)], ranks=ranks)
        assert done.returncode == 0, done.stderr
        assert float(done.stdout.splitlines()[-1].split("%")[0]) > 95
    assert np.array_equal(model_weights(tmp_path / "None"), model_weights(tmp_path / "2"))
