"""Runs that end with a poor model say so, and sound ones stay quiet."""

import numpy as np
import pytest

from hpcstruct import api
from tests.support import SAMPLE

JOB = {"model": "chain", "train": SAMPLE / "train.conllu", "epochs": 2, "progress": "none"}


def with_noise(scale, common=1.0):
    """Words that decide their labels, beside one feature of noise."""
    rng = np.random.default_rng(0)
    words = rng.integers(12, size=(60, 6)).tolist()
    X = [[{f"w{n}": common, "stamp": scale * rng.uniform(0.5, 2)} for n in row] for row in words]
    return X, [["ABC"[n % 3] for n in row] for row in words]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"gain": 0}, "Raise --gain from 0"),
        ({"gain": 1e-15, "schedule": "fixed"}, "Raise --gain from 1e-15"),
        ({"site_gain": 0, "learner": "smd"}, "Raise --site-gain"),
        ({"c2": 1e12}, "Lower --c2"),
        ({"c1": 1e6, "learner": "lbfgs"}, "Lower --c1"),
        ({"min_count": 10**6}, "Lower --min-count"),
        ({"min_count": 10**6, "learner": "perceptron"}, "Lower --min-count"),
        ({"min_count": 10**6, "model": "beam-tagger"}, "Lower --min-count"),
        ({"train": ([["a", "b"]], [["X", "X"]])}, "only one label"),
        ({"train": ([[["same"]]] * 9, [["X"], ["X"], ["Y"]] * 3)}, "'X' throughout. Check"),
    ],
    ids=str,
)
def test_a_run_that_learnt_nothing_says_so(settings, advice, capsys):
    api.train(**JOB | settings)
    said = capsys.readouterr().err
    assert "warning: this run learnt nothing" in said
    assert advice in said


@pytest.mark.parametrize("learner", ["sgd", "perceptron"])
def test_a_warm_start_is_judged_by_its_change(learner, tmp_path, capsys):
    job = JOB | {"train": with_noise(0), "learner": learner, "epochs": 10}
    api.train(**job, out=tmp_path)
    assert not capsys.readouterr().err
    api.train(**job, warm_start=tmp_path, **({"gain": 0} if learner == "sgd" else {"margin": 0}))
    assert "learnt nothing: the weights are as they began" in capsys.readouterr().err


@pytest.mark.parametrize("scale", [30, 1e7, 1e15])
@pytest.mark.parametrize("learner", ["sgd", "smd"])
def test_gradient_learners_cope_with_a_large_feature(learner, scale, capsys):
    data = with_noise(scale)
    chain = api.train(model="chain", train=data, learner=learner, progress="none")
    assert chain.score(data)["accuracy"] == 100
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    "settings",
    [
        {"learner": "perceptron"},
        {"learner": "mira"},
        {"model": "beam-tagger"},
        {"schedule": "gentle", "gain": 1e-18},
    ],
    ids=str,
)
def test_other_learners_name_a_large_feature(settings, capsys):
    api.train(**JOB | settings | {"train": with_noise(1e7)})
    assert "warning: feature 'stamp' has values of about 1.4e+07," in capsys.readouterr().err
    api.train(**JOB | settings | {"train": with_noise(3)})
    assert "has values" not in capsys.readouterr().err


def test_mostly_tiny_features_are_named_too(capsys):
    api.train(**JOB | {"learner": "perceptron", "train": with_noise(1, common=1e-4)})
    assert "has values of about 0.0001 (as with 11 others)" in capsys.readouterr().err
