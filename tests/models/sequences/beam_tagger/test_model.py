"""The beam tagger against brute force."""

import itertools

import numpy as np
import pytest

from hpcstruct.models.sequences.beam_tagger import model as beam_tagger
from hpcstruct.models.sequences.beam_tagger.model import BeamTagger
from hpcstruct.models.sequences.features.vocabulary import pairs
from tests.models.sequences.samples import (
    as_columns,
    built,
    constraints_of,
    expand,
    predict,
    random_sentences,
    random_weights,
    train_perceptron,
)

TEMPLATES = ["U0:%x[0,0]", "U1:%x[-1,0]/%x[1,1]"]


def prefix_scorer(model, weights, rows):
    named = {(name, y): w for name, (y,), w in model.named_node_weights(weights, model.labels)}
    count, trigram_rows = len(model.labels), model.state["trigram_rows"]
    names = [[expand(line, rows, site) for line in TEMPLATES] for site in range(len(rows))]

    def score(path):
        total, history = 0.0, (count, count, *path)
        for site, label in enumerate(path):
            total += sum(named.get((name, model.labels[label]), 0) for name in names[site])
            total += float(weights[history[site + 1] * count + label])
            total += float(weights[trigram_rows[history[site : site + 2]] * count + label])
        return total

    return score


def plain_beams(score, length, count, width):
    beam = [()]
    for _ in range(length):
        merged = {}
        for path in sorted(((*p, y) for p in beam for y in range(count)), key=score, reverse=True):
            merged.setdefault(path[-2:], path)
        beam = list(merged.values())[:width]
        yield beam


@pytest.mark.parametrize(("labels", "longest"), [("XYZ", 6), ("ABCDEFGHIJ", 3), ("X", 2)])
def test_an_unbounded_beam_equals_brute_force(tmp_path, labels, longest):
    sentences = random_sentences(0, 60, longest, labels)
    _, model, examples = built(BeamTagger, tmp_path, as_columns(sentences), TEMPLATES, beam=100)
    weights = random_weights(model)
    predicted = np.split(predict(model, examples, weights)[:, 0], examples["offsets"][1:-1])
    for rows, found in zip(sentences[:18], predicted, strict=False):
        paths = itertools.product(range(len(model.labels)), repeat=len(rows))
        score = prefix_scorer(model, weights, rows)
        assert score(tuple(found)) == pytest.approx(max(map(score, paths)))


@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize("margin", [0.0, 1.5])
def test_the_update_is_at_the_greatest_violation(tmp_path, width, margin):
    sentences = random_sentences(1, 24, 8)
    text = as_columns(sentences)
    _, model, examples = built(BeamTagger, tmp_path, text, TEMPLATES, beam=width, margin=margin)
    weights, probe = random_weights(model), random_weights(model, 1)
    for example, rows in enumerate(sentences):
        gold = tuple(model.labels.index(row[2]) for row in rows)
        score, probed = (prefix_scorer(model, each, rows) for each in (weights, probe))

        def wrong(path, gold=gold):
            return sum(map(int.__ne__, path, gold))

        def lead(path, gold=gold, score=score):
            return score(path) + margin * wrong(path) - score(gold[: len(path)])

        rivals = [p for beam in plain_beams(lead, len(rows), 3, width) for p in beam if wrong(p)]
        worst = max(map(lead, rivals), default=-1)
        found = constraints_of(model, examples, example, weights, 1)
        assert len(found) == (worst >= 0)
        for loss, difference in found:
            assert any(
                loss == wrong(path) * (margin or 1)
                and difference @ probe == pytest.approx(probed(gold[: len(path)]) - probed(path))
                for path in rivals
                if lead(path) == pytest.approx(worst)
            )


def test_k_best_equals_brute_force(tmp_path):
    sentences = random_sentences(2, 15, 5)
    _, model, examples = built(BeamTagger, tmp_path, as_columns(sentences), TEMPLATES, beam=100)
    weights = random_weights(model)
    for example, rows in enumerate(sentences):
        gold = tuple(model.labels.index(row[2]) for row in rows)
        score, by_step = prefix_scorer(model, weights, rows), []
        for step in range(1, len(rows) + 1):
            rivals = set(itertools.product(range(3), repeat=step)) - {gold[:step]}
            by_step.append(sorted((score(p) - score(gold[:step]) for p in rivals), reverse=True))
        found = [-(d @ weights) for _, d in constraints_of(model, examples, example, weights, 4)]
        assert any(
            found == pytest.approx([lead for lead in leads[:4] if lead >= 0])
            for leads in by_step
            if leads[0] == pytest.approx(max(by_step)[0])
        )


def test_it_learns_from_zero_what_only_two_labels_of_history_tell(tmp_path):
    text = as_columns([[("w", label) for label in "XXYYXXYYXX"]])
    data, model, examples = built(BeamTagger, tmp_path, text, ["U"])
    weights = train_perceptron(model, examples, 50)
    assert model.score(data, predict(model, examples, weights)) == {"accuracy": 100}


def test_hundreds_of_labels_stay_within_the_budgets(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "FULL_ROW_BUDGET", 30_000)
    monkeypatch.setattr(beam_tagger, "TRIGRAM_BUDGET", 30_000)
    words = np.random.default_rng(0).integers(0, 600, (300, 8))
    text = as_columns([[(f"w{word}", f"L{word // 2}") for word in row] for row in words])
    data, model, examples = built(BeamTagger, tmp_path, text, [f"U{n}%x[0,0]" for n in range(9)])
    assert model.weight_count < 302 * 300 + 2 * 30_000 + 9 * 600
    weights = train_perceptron(model, examples, 4)
    assert model.score(data, predict(model, examples, weights))["accuracy"] > 90
