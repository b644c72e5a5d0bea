"""Chains on partly labelled data, against enumeration and finite differences."""

import numpy as np
import pytest
from scipy.special import logsumexp

from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.models.base import ANCHOR
from hpcstruct.models.sequences.chain.model import Chain
from tests.api.samples import column
from tests.models.sequences.chain.test_model import (
    SENTENCES,
    TEMPLATES,
    check_derivatives,
    chunked,
    every_layout,
    every_template,
    loss_and_gradient,
    path_scores,
)
from tests.models.sequences.samples import as_columns, built, random_weights, write

QUIET = {"model": "chain", "progress": "none", "unknown_label": "?"}


def blurred(sentences):
    rng = np.random.default_rng(0)
    return [
        [(*row[:2], str(rng.choice([row[2], row[2], "?", "X|Z"]))) for row in rows]
        for rows in sentences
    ]


def fits(path, rows):
    return all(row[-1] == "?" or y in row[-1].split("|") for y, row in zip(path, rows, strict=True))


@every_layout
@every_template
def test_the_loss_sums_over_the_paths_that_fit(tmp_path, templates, pairs):
    sentences = blurred(SENTENCES)
    text = as_columns(sentences)
    _, model, examples = built(Chain, tmp_path, text, templates, pairs=pairs, unknown_label="?")
    assert sorted(model.labels) == ["X", "Y", "Z"]
    weights, wanted = random_weights(model), 0.0
    for rows in sentences:
        scores = path_scores(model, weights, templates, rows)
        fitting = [score for path, score in scores.items() if fits(path, rows)]
        wanted += logsumexp(list(scores.values())) - logsumexp(fitting)
    assert loss_and_gradient(model, examples, weights)[0] == pytest.approx(wanted)
    check_derivatives(model, examples)


@every_template
def test_an_anchor_is_added_to_the_weights(tmp_path, templates):
    text = as_columns(blurred(SENTENCES))
    _, model, examples = built(Chain, tmp_path, text, templates, unknown_label="?")
    change, anchor = random_weights(model), random_weights(model, 5)
    anchored = examples | {ANCHOR: anchor}
    loss, gradient = loss_and_gradient(model, anchored, change)
    wanted = loss_and_gradient(model, examples, change + anchor)
    assert loss == pytest.approx(wanted[0])
    np.testing.assert_allclose(gradient, wanted[1], atol=1e-5)
    check_derivatives(model, anchored)


def test_no_two_neighbours_need_labels(tmp_path):
    text = "a N X\nb N ?\nc V Y\n"
    templates = TEMPLATES["edges with macros"]
    _, model, examples = built(Chain, tmp_path, text, templates, unknown_label="?")
    zeros = np.zeros(model.weight_count, np.float32)
    assert loss_and_gradient(model, examples, zeros)[0] == pytest.approx(np.log(8 / 2))


@pytest.mark.parametrize(
    ("tags", "fitting", "legal"),
    [("? I-A O", 1, 13), ("O ? B-A|I-A", 3, 13), ("O I-A ?", 3, 27)],
)
def test_only_legal_paths_count_unless_the_data_has_none(tmp_path, tags, fitting, legal):
    _, model, examples = built(Chain, tmp_path, chunked(tags, "B-A I-A O"), unknown_label="?")
    zeros, first = np.zeros(model.weight_count, np.float32), np.zeros(1, np.int32)
    loss = model.add_gradient(examples, first, zeros, np.zeros(model.weight_count))
    assert loss == pytest.approx(np.log(legal / fitting))


@pytest.mark.parametrize("learner", ["sgd", "smd", "lbfgs"])
def test_half_the_labels_teach_a_tagger(learner):
    rng = np.random.default_rng(0)
    train, dev = (
        (column(part, "form"), [[y if rng.random() < 0.5 else "?" for y in ys] for ys in tags])
        for part, tags in (("train", column("train", "upos")), ("dev", column("dev", "upos")))
    )
    tagger = api.train(train=train, dev=dev, learner=learner, epochs=15, **QUIET)
    found, given = np.concatenate(tagger.predict(dev[0])), np.concatenate(dev[1])
    assert "?" not in found
    assert np.mean(found == np.concatenate(column("dev", "upos"))) > 0.8
    wanted = 100 * np.mean((found == given)[given != "?"])
    assert max(line["dev"]["accuracy"] for line in tagger.history) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("a ?\nb ?\n", {}, r"every label is '\?'"),
        ("a X\nb X|\n", {}, r"line 2: 'X\|' is not a set of labels"),
        ("a X\nb ?|Y\n", {}, "line 2: .* is not a set of labels"),
        ("a X\nb ?\nc Y\n", {"learner": "mira"}, "MIRA need every label"),
        ("a B-X\nb ?\n", {"tag_scheme": "bioes"}, "retags whole chunks"),
        ("a X\nb Y\n", {"model": "beam-tagger"}, "is a setting of chain"),
        ("1\ta\t_\t_\t_\tA=1|B=2\t0\troot\t_\t_\n", {"label": "feats"}, "values of FEATS"),
    ],
)
def test_bad_use_is_refused(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        api.train(**{"train": write(tmp_path, "train.txt", text), **QUIET, **settings})


def test_dev_data_needs_some_labels():
    train, dev = ([["a", "b"]], [["X", "Y"]]), ([["a"]], [["?"]])
    with pytest.raises(InputError, match=r"dev: every label is '\?'"):
        api.train(train=train, dev=dev, **QUIET)
