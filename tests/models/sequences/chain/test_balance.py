"""The entity bias that a chain fits on dev data."""

import itertools

import numpy as np
import pycrfsuite
import pytest

from hpcstruct import api, sklearn
from hpcstruct.models import stored
from tests.support import call_command, corpus_path, model_weights, run_command


def sentences(count):
    """`bath` is a place one time in nine, so the likeliest labels never call it one."""
    labels = itertools.islice(itertools.cycle(["B-LOC"] + 8 * ["O"]), count)
    return [[["we", "O"], ["went", "O"], ["to", "O"], ["bath", y], ["then", "O"]] for y in labels]


TRAIN, DEV, TEST = sentences(450), sentences(360), sentences(18)
JOB = {"model": "chain", "train": TRAIN, "dev": DEV, "epochs": 5, "progress": "none"}


def words(rows):
    return [[word for word, _ in sentence] for sentence in rows]


def as_features(rows):
    features = [[{"word": word} for word in sentence] for sentence in words(rows)]
    return features, [[label for _, label in sentence] for sentence in rows]


def written(rows, path):
    path.write_text("\n".join("".join(f"{w} {y}\n" for w, y in sentence) for sentence in rows))
    return path


def training_of(out):
    return stored.read_model_tree(str(out))["training"]


@pytest.mark.parametrize("learner", ["sgd", "lbfgs"])
def test_a_recogniser_finds_the_doubtful_entities_that_raise_f1(learner, tmp_path):
    plain = api.train(**JOB, learner=learner, balance_recall=False)
    balanced = api.train(**JOB, learner=learner, out=tmp_path)
    # Always calling it a place has precision 1/9 and recall 1.
    assert (plain.score(TEST)["f1"], balanced.score(TEST)["f1"]) == (0, 20)
    assert training_of(tmp_path)["dev"] == api.load(tmp_path).score(DEV)


def test_the_bias_is_added_once_for_each_entity_in_every_kind_of_answer(tmp_path):
    plain, balanced = api.train(**JOB, balance_recall=False), api.train(**JOB, out=tmp_path)
    bias, sentence = training_of(tmp_path)["entity_bias"], words(TEST)[:1]
    before = {tuple(a["labels"]): a["score"] for a in plain.n_best(sentence, 99)[0]}
    (answers,) = balanced.n_best(sentence, 99)
    assert len(answers) == len(before) == 2**5 and bias > 0
    for answer in answers:
        openings = list(itertools.pairwise(answer["labels"])).count(("O", "B-LOC"))
        wanted = before[tuple(answer["labels"])] + bias * openings
        assert answer["score"] == pytest.approx(wanted, abs=1e-4)
    assert balanced.predict(sentence) == [answers[0]["labels"]]
    chance = sum(each["probability"] for each in answers if each["labels"][3] == "B-LOC")
    assert balanced.marginals(sentence)[0][3]["B-LOC"] == pytest.approx(chance)


def test_an_export_and_a_warm_start_keep_the_balanced_answers(tmp_path):
    data = {"train": as_features(TRAIN), "dev": as_features(DEV)}
    balanced = api.train(**JOB | data, tag_scheme="none", pairs="observed", out=tmp_path / "run")
    features, _ = as_features(TEST)
    assert training_of(tmp_path / "run")["entity_bias"] > 0
    balanced.export(tmp_path / "exported")
    peer = pycrfsuite.Tagger()
    peer.open(str(tmp_path / "exported"))
    assert list(map(peer.tag, features)) == balanced.predict(features)
    still = {"epochs": 1, "gain": 1e-9, "progress": "none"}
    again = api.train(train=data["train"], warm_start=tmp_path / "run", **still)
    assert again.predict(features) == balanced.predict(features)


def test_the_crfsuite_estimator_only_reports_on_its_holdout():
    features, _ = as_features(TEST)
    alone = sklearn.CRF(max_iterations=20).fit(*as_features(TRAIN))
    with_dev = sklearn.CRF(max_iterations=20).fit(*as_features(TRAIN), *as_features(DEV))
    assert list(map(list, with_dev.predict(features))) == list(map(list, alone.predict(features)))


def test_resuming_and_more_ranks_give_the_same_balanced_model(tmp_path):
    train, dev = written(TRAIN, tmp_path / "train.txt"), written(DEV, tmp_path / "dev.txt")
    job = "--model", "chain", "--train", train, "--dev", dev, "--out"
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    call_command("train", *job, whole, "--epochs", 5)
    call_command("train", *job, parts, "--epochs", 2)
    assert training_of(parts)["entity_bias"] > 0
    assert run_command("train", *job, parts, "--epochs", 5, ranks=2).returncode == 0
    np.testing.assert_array_equal(model_weights(parts), model_weights(whole))
    (parts / "model.h5").unlink()
    call_command("train", *job, parts, "--epochs", 5)
    np.testing.assert_array_equal(model_weights(parts), model_weights(whole))
    assert training_of(parts)["dev"] == training_of(whole)["dev"]


@pytest.mark.parametrize("template", ["U0:%x[0,0]\n", "U0:%x[0,0]\nB1:%x[0,0]\n"])
def test_a_chain_without_plain_transitions_gets_no_bias(template, tmp_path):
    (tmp_path / "template").write_text(template)
    api.train(**JOB, template=tmp_path / "template", out=tmp_path / "run")
    assert "entity_bias" not in training_of(tmp_path / "run")


@pytest.mark.parametrize(("learner", "gain"), [("sgd", 9), ("perceptron", 2)])
def test_balancing_raises_f1_on_wikigold_without_its_capitals(learner, gain):
    def lowered(part):
        text = corpus_path(f"wikigold/{part}.txt").read_text(encoding="utf-8")
        rows = [list(map(str.split, each.split("\n"))) for each in text.strip().split("\n\n")]
        return [[[word.lower(), label] for word, label in each] for each in rows]

    job = {"model": "chain", "train": lowered("train")[:350], "dev": lowered("dev")}
    plain, balanced = (
        api.train(**job, learner=learner, balance_recall=each, progress="none").score(
            lowered("test")
        )["f1"]
        for each in (False, True)
    )
    assert balanced > plain + gain
