"""Pruned taggers against enumeration by feature names, and finite differences."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from hpcstruct import api
from hpcstruct.core.records import Records
from hpcstruct.models.sequences.beam_tagger.model import BeamTagger
from hpcstruct.models.sequences.chain import pruned_scores
from hpcstruct.models.sequences.chain.model import Chain
from tests.models.sequences.samples import (
    all_ids,
    as_columns,
    built,
    constraints_of,
    expand,
    predict,
    random_sentences,
    random_weights,
    settings_of,
    unpack,
    write,
)

TEMPLATES = ["U0:%x[0,0]", "U1:%x[-1,0]/%x[0,1]", "B", "B1:%x[0,1]"]
FEW = ["N|a", "N|b", "V|a", "V|b", "X"]
MANY = [f"{head}|{case}" for head in "NVA" for case in "abcd"]


@pytest.fixture(autouse=True)
def _common_words_in_small_data(monkeypatch):
    monkeypatch.setattr("hpcstruct.models.sequences.features.scoring.dictionary.COMMON", 8)


def sentences_of(labels, seed=0):
    return random_sentences(seed, count=40, longest=3, labels=labels)


def pruned_model(kind, folder, labels):
    templates = TEMPLATES if kind is Chain else TEMPLATES[:2]
    text = as_columns(sentences_of(labels))
    _, model, examples = built(kind, folder, text, templates, prune_from=2)
    assert model.parts
    return model, examples, random_weights(model)


def listed_paths(model, weights, rows, sentences):
    """The score of each sequence that the dictionary allows, from the weights' names alone."""
    named = {(name, labels): weight for name, labels, weight in model.named_weights(weights)}

    def labels_of(word):
        seen = [row[2] for rows in sentences for row in rows if row[0] == word]
        return sorted(set(seen)) if len(seen) >= 8 else model.labels

    def score(path, site, line):
        if line[0] == "B":
            return named.get((expand(line, rows, site), path[site - 1 : site + 1]), 0) * (site > 0)
        outcomes = [path[site], *(f"*{part}*" for part in path[site].split("|"))]
        return sum(named.get((expand(line, rows, site), (each,)), 0) for each in outcomes)

    return {
        path: sum(score(path, site, line) for site in range(len(rows)) for line in TEMPLATES)
        for path in itertools.product(*(labels_of(row[0]) for row in rows))
    }


def test_a_chain_is_exact_over_the_listed_labels_if_it_keeps_them_all(tmp_path):
    model, examples, weights = pruned_model(Chain, tmp_path, FEW)
    sentences, predicted = sentences_of(FEW), predict(model, examples, weights)
    sizes = []
    for number, rows in enumerate(sentences):
        scores = listed_paths(model, weights, rows, sentences)
        sizes.append(len(scores) / len(FEW) ** len(rows))
        own = predicted[slice(*examples["offsets"][number : number + 2]), 0]
        assert tuple(model.labels[n] for n in own) == max(scores, key=scores.get)
        log_z, wanted = logsumexp(list(scores.values())), np.zeros((len(rows), len(FEW)))
        for path, score in scores.items():
            wanted[range(len(rows)), list(map(model.labels.index, path))] += np.exp(score - log_z)
        np.testing.assert_allclose(model.marginals(examples, number, weights)[1], wanted, atol=1e-6)
        loss = model.add_gradient(examples, np.int32([number]), weights, np.zeros(len(weights)))
        assert loss == pytest.approx(log_z - scores[tuple(row[2] for row in rows)], abs=1e-5)
    assert min(sizes) < 1 == max(sizes)


def test_gradients_and_hessian_products_match_finite_differences(tmp_path):
    model, examples, weights = pruned_model(Chain, tmp_path, MANY)
    assert len(model.labels) > pruned_scores.KEPT
    ids, direction, step = all_ids(examples)[:9], random_weights(model, 1), np.float32(2e-4)

    def loss_and_gradient(at):
        total = np.zeros(len(at))
        return model.add_gradient(examples, ids, at, total), total

    (_, gradient), ahead, behind = map(
        loss_and_gradient, (weights, weights + step * direction, weights - step * direction)
    )
    assert gradient @ direction == pytest.approx((ahead[0] - behind[0]) / (2 * step), rel=2e-3)
    model.gradients(examples, ids, weights, 1.0, direction, records := Records())
    recorded = sum(dense for _, dense in unpack(records, len(weights)))
    np.testing.assert_allclose(recorded[0], gradient, atol=0.01)
    np.testing.assert_allclose(recorded[1], (ahead[1] - behind[1]) / (2 * step), atol=0.05)


@pytest.mark.parametrize("kind", [Chain, BeamTagger])
def test_a_constraint_is_the_difference_of_two_scores(kind, tmp_path):
    model, examples, weights = pruned_model(kind, tmp_path, FEW)
    checked = 0
    for number in range(0, 40, 3):  # These have one word, so the beam's update is on all of it.
        paths, scores = model.n_best(examples, number, weights, len(FEW))
        gold = scores[paths[:, 0] == examples["gold"][examples["offsets"][number]]].item()
        for _, difference in constraints_of(model, examples, number, weights, 1):
            assert difference @ weights == pytest.approx(gold - scores[0], abs=1e-4)
            checked += 1
    assert checked > 3


@pytest.mark.parametrize("kind", [Chain, BeamTagger])
def test_a_warm_start_keeps_the_scores_and_admits_new_labels(kind, tmp_path):
    old, examples, weights = pruned_model(kind, tmp_path, FEW)
    settings = settings_of(kind)
    data = kind.read(write(tmp_path, "new", "a N Q|a\nb V N|b\n"), settings)
    grown, new_examples, start = old.grow(weights, data, settings)
    same = grown.encode(kind.read(str(tmp_path / "train.txt"), settings))
    for number in range(12):
        before, after = (
            dict(zip(map(tuple, paths), scores, strict=True))
            for paths, scores in (
                old.n_best(examples, number, weights, 3),
                grown.n_best(same, number, start, 300),
            )
        )
        assert np.ptp([after[path] - score for path, score in before.items()]) < 1e-4
    assert list(new_examples["gold"]) in grown.n_best(new_examples, 0, start, 50)[0].tolist()


@pytest.mark.parametrize("model", ["chain", "beam-tagger"])
def test_a_fixed_label_overrules_the_dictionary(model):
    train = [["the", f"w{n}"] for n in range(12)], [["D", label] for label in MANY]
    tagger = api.train(model=model, train=train, prune_from=2, epochs=3, progress="none")
    assert "pruned" in repr(tagger)
    assert tagger.predict([["the", "w3"]]) == [["D", MANY[3]]]
    assert tagger.predict([["the", "w3"]], fixed=[["V|b", None]])[0][0] == "V|b"


def test_few_labels_and_chunk_tags_stay_exact():
    for labels, limit in ((MANY, 100), ([f"B-{n}" for n in range(12)], 2)):
        train = [[f"w{n}"] for n in range(12)], [[label] for label in labels]
        tagger = api.train(model="chain", train=train, prune_from=limit, epochs=1, progress="none")
        assert "pruned" not in repr(tagger)
