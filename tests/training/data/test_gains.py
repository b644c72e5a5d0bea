"""A gain for each feature: the rule, its update, and the optimum that it reaches."""

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.records import Records
from hpcstruct.learners.base import Problem
from hpcstruct.learners.gradient import FEATURE_GAINS
from hpcstruct.learners.sgd import SETTLED, Sgd
from hpcstruct.models.sequences.chain.model import Chain
from hpcstruct.training.data.gains import first_gains
from hpcstruct.training.job.job import resolve_job
from tests.api.samples import column, feature_dicts

WORDS, TAGS = column("train", "form"), column("train", "upos")
DICTS = [
    [item | {"length": item["length"] * 1e5} for item in items] for items in feature_dicts("train")
]


def built(inputs, **flags):
    settings = resolve_job(None, {"model": "chain", **flags}).settings
    return *Chain.build(Chain.from_lists("train", inputs, TAGS, None), settings), settings


@pytest.mark.parametrize("inputs", [WORDS, DICTS], ids=["indicators", "values"])
def test_an_epoch_equals_dense_descent_with_those_gains(inputs):
    model, examples, settings = built(inputs)
    gains, count = first_gains(model, examples, settings), len(inputs)
    problem = Problem(model.weight_count, count, count, site_count=int(examples["offsets"][-1]))
    learner, ids = Sgd(problem, settings | {FEATURE_GAINS: gains}), np.arange(count, dtype=np.int32)
    for epoch in range(2):
        records, gradient = Records(), np.zeros(model.weight_count)
        model.add_gradient(examples, ids, learner.weights, gradient)
        step = gains / (1 + epoch / 2)
        wanted = (learner.weights - step * gradient) / (1 + 2 * settings["c2"] * step)
        model.gradients(examples, ids, learner.weights, learner.scale_at(epoch), None, records)
        learner.step(records.buffer, records.starts(), count)
        learner.end_epoch()
        # Each site that is skipped as settled may leave out this much.
        use = model.feature_use(examples)
        slack = 2 * SETTLED * step * np.repeat(use.counts, use.widths) * (inputs is WORDS) * epoch
        assert (abs(learner.weights - wanted) <= slack + 1e-5 * abs(wanted).max()).all()


def test_the_objective_nears_that_of_lbfgs_in_spite_of_a_large_feature():
    model, examples, settings = built(DICTS)

    def objective(**keys):
        weights = api.train(model="chain", train=(DICTS, TAGS), progress="none", **keys).weights
        ids, total = np.arange(len(TAGS), dtype=np.int32), np.zeros(len(weights))
        loss = model.add_gradient(examples, ids, weights.copy(), total)
        return loss + settings["c2"] * float(weights @ weights)

    assert objective(epochs=200) == pytest.approx(objective(learner="lbfgs"), rel=0.1)


@pytest.mark.parametrize(
    "keys", [{}, {"learner": "smd"}, {"parallel": "lockfree"}, {"parallel": "ipm"}], ids=str
)
def test_defaults_learn_from_many_columns(keys):
    rng = np.random.default_rng(0)
    flags = np.where(rng.random((120, 8, 25)) < 0.03, "YES", "NO").tolist()
    words = rng.integers(20, size=(120, 8)).tolist()
    X = [
        [(f"w{word}", *row) for word, row in zip(*each, strict=True)]
        for each in zip(words, flags, strict=True)
    ]
    y = [["ABC"[word % 3] for word in row] for row in words]
    chain = api.train(model="chain", train=(X[:100], y[:100]), progress="none", **keys)
    assert chain.score((X[100:], y[100:]))["accuracy"] > 95


def test_examples_of_great_importance_do_not_diverge(tmp_path):
    def accuracy(importance):
        lines = []
        for words, tags in zip(WORDS, TAGS, strict=True):
            items = [
                f"{tag}\tbias\tw{word.encode().hex()}"
                for word, tag in zip(words, tags, strict=True)
            ]
            lines += [f"@weight:{importance}", *items, ""]
        (path := tmp_path / "train.crfsuite").write_text("\n".join(lines))
        return api.train(model="chain", train=path, progress="none").score(path)["accuracy"]

    assert accuracy(1000) >= accuracy(1) - 1 > 85
