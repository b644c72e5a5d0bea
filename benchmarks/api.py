"""The Python API: prediction beside python-crfsuite, sklearn-crfsuite's programs, model size."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pycrfsuite
import sklearn_crfsuite

import hpcstruct.sklearn
from benchmarks import crfsuite_peer as peer
from benchmarks.harness import corpus, first_sentences, table
from hpcstruct import api

REPEATS = 3
PASSES = 3
SKLEARN_SENTENCES = 2000
SKLEARN_ITERATIONS = {"lbfgs": 30, "l2sgd": 10, "ap": 10, "pa": 10}


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def prediction(work: Path) -> None:
    train, test, template = (
        str(corpus(f"conll2000/{name}")) for name in ("train.txt", "test.txt", "crfpp.template")
    )
    templates, peer_path = peer.read_templates(template), str(work / "model.crfsuite")
    peer.train(train, templates, peer_path, "l2sgd", PASSES)
    tagger = pycrfsuite.Tagger()
    tagger.open(peer_path)
    features = {"template": template, "pairs": "observed", "tag_scheme": "none"}
    api.train(model="chain", train=train, epochs=PASSES, out=work, progress="none", **features)
    predictor = api.load(work)

    rows = [[tuple(row[:-1]) for row in sentence] for sentence in peer.read_sentences(test)]
    words, output = sum(map(len, rows)), str(work / "predicted.txt")

    def peer_lists() -> object:
        return [tagger.tag(peer.attributes(each, templates)) for each in rows]

    ways = {
        "a list of sentences": (peer_lists, lambda: predictor.predict(rows)),
        "file to file": (
            lambda: peer.label(test, templates, peer_path, output),
            lambda: predictor.predict_file(test, output),
        ),
        "one sentence a call": (peer_lists, lambda: [predictor.predict([each]) for each in rows]),
    }
    predictor.predict(rows[:1])
    lines: list[list[object]] = []
    for way, actions in ways.items():
        rounds = [[words / seconds(action) for action in actions] for _ in range(REPEATS)]
        rates = [sorted(each) for each in zip(*rounds, strict=True)]
        medians = list(map(statistics.median, rates))
        cells = [f"{statistics.median(r):,.0f} ({r[0]:,.0f}-{r[-1]:,.0f})" for r in rates]
        lines.append([way, *cells, f"{medians[1] / medians[0]:.1f}"])
    print(
        f"Words a second of a loaded chain tagger on the {words:,} words of CoNLL-2000's test "
        "set, on one core, feature extraction included. Both models have the features of CRF++'s "
        f"template, from the whole training set. Median and range of {REPEATS}."
    )
    table(["Input", "python-crfsuite", "hpcstruct", "Ratio"], lines)


def feature_dicts(sentence: peer.Sentence) -> list[dict[str, Any]]:
    padded = [["", ""], *sentence, ["", ""]]
    return [
        {"bias": 1.0, "end": word[-3:], "title": word.istitle(), "digit": word.isdigit()}
        | {f"word{step}": padded[place + step][0].lower() for step in (-1, 0, 1)}
        | {f"tag{step}": padded[place + step][1] for step in (-1, 0, 1)}
        for place, (word, *_) in enumerate(sentence, 1)
    ]


def scikit_learn(work: Path) -> None:
    train = first_sentences(corpus("conll2000/train.txt"), SKLEARN_SENTENCES, work / "train.txt")
    parts = [peer.read_sentences(str(path)) for path in (train, corpus("conll2000/test.txt"))]
    (X, y), (X_test, y_test) = (
        (list(map(feature_dicts, part)), [[row[-1] for row in each] for each in part])
        for part in parts
    )
    lines: list[list[object]] = []
    for algorithm, iterations in SKLEARN_ITERATIONS.items():
        cells = []
        for package in (sklearn_crfsuite, hpcstruct.sklearn):
            crf = package.CRF(algorithm, max_iterations=iterations)
            crf.fit(X[:10], y[:10]).predict(X[:1])
            fitting = seconds(lambda crf=crf: crf.fit(X, y))
            labelling = seconds(lambda crf=crf: crf.predict(X_test))
            accuracy = 100 * crf.score(X_test, y_test)
            cells.append([f"{fitting:.2f}", f"{labelling:.2f}", f"{accuracy:.2f}"])
        lines.append([algorithm, iterations, *map(" / ".join, zip(*cells, strict=True))])
    print(
        f"One program with ten features a word in dicts, fitted on the first {SKLEARN_SENTENCES:,} "
        "sentences of CoNLL-2000 and tested on its test set, on one core, with compiled code "
        "loaded. Each cell is sklearn-crfsuite / hpcstruct.sklearn, from one run."
    )
    table(["Algorithm", "Iterations", "`fit`, s", "`predict`, s", "Accuracy, %"], lines)


def single(work: Path) -> None:
    train, test = (peer.read_sentences(corpus(f"conll2000/{n}.txt")) for n in ("train", "test"))
    train, sequences = train[:SKLEARN_SENTENCES], list(map(feature_dicts, test))
    X, y = list(map(feature_dicts, train)), [[row[-1] for row in rows] for rows in train]
    rounds = []
    for _ in range(REPEATS):
        crfs = [
            each.CRF(max_iterations=5).fit(X, y) for each in (sklearn_crfsuite, hpcstruct.sklearn)
        ]
        crfs[1].predict_single(X[0])
        rounds.append([seconds(lambda c=c: list(map(c.predict_single, sequences))) for c in crfs])
    theirs, ours = (1e6 * statistics.median(each) / len(test) for each in zip(*rounds, strict=True))
    print(
        "On CoNLL-2000's test sentences, each seen once, with ten features a word, "
        f"`predict_single` takes {ours:.0f} µs and sklearn-crfsuite's {theirs:.0f} µs: "
        f"{ours / theirs:.1f} times as long (medians of {REPEATS} alternating runs)."
    )


SECTIONS = {
    "single": single,
    "prediction": prediction,
    "sklearn": scikit_learn,
}
