"""Test scores of every model's defaults on every corpus that suits it, beside the last release.

    python -m benchmarks.defaults [PATTERN]...

measures the rows whose names match, such as `trees/*/hu_szeged`, and rewrites only those in
docs/accuracy.md. The release's scores never change, so they are kept in `harness.CACHE`.
"""

import fnmatch
import functools
import itertools
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pycrfsuite

from benchmarks import harness
from benchmarks.__main__ import write_section
from benchmarks.crfsuite_peer import Sentence, read_sentences
from benchmarks.pipeline import raw_text
from benchmarks.splits import TREEBANKS, Split, split_of
from hpcstruct import api

PAGE = harness.DOCS / "accuracy.md"
PEER = "python-crfsuite"
TAGGERS, PARSERS = ("chain", "beam-tagger"), ("beam-parser", "graph-parser")
UNSEEN = (
    "wikigold+unseen",
    "wikigold+350+unseen",
    "wikigold+lower+unseen",
    "wikigold+350+lower+unseen",
    "jnlpba+dev+unseen",
    "jnlpba+dev+3000+unseen",
    "jnlpba+dev+300+unseen",
)
Scores = dict[str, float]


class Table(NamedTuple):
    """Each row has a model, or a file of jobs/, and a name for `split_of`."""

    measures: list[str]
    rows: list[tuple[str, str]]


TABLES = {
    "raw-text": Table(
        ["Words", "Sentences", "UPOS", "UFeats", "Lemmas", "LAS"],
        [("pipeline", name) for name in TREEBANKS],
    ),
    "trees": Table(
        ["UAS", "LAS"],
        [
            *itertools.product(PARSERS, TREEBANKS),
            ("scriptorium-beam-parser.toml", "cop_scriptorium"),
            ("vtb-beam-parser.toml", "vi_vtb"),
            ("circse-beam-parser.toml", "la_circse"),
            ("circse-graph-parser.toml", "la_circse"),
        ],
    ),
    "tags": Table(
        ["Accuracy"], [*itertools.product(TAGGERS, [*TREEBANKS, "brown", "ocr_letters"])]
    ),
    "chunks": Table(
        ["F1"],
        [
            *itertools.product(TAGGERS, ["conll2000", "jnlpba", "wikigold"]),
            ("chain", "conll2000+dev"),
            ("chain", "jnlpba+dev"),
            ("conll2000-chunker.toml", "conll2000"),
            ("jnlpba-entities.toml", "jnlpba"),
        ],
    ),
    "unseen": Table(["F1"], [(model, name) for name in UNSEEN for model in ("chain", PEER)]),
    "grids": Table(
        ["Accuracy", "IoU"], [("lattice", name) for name in ("shapes", "manmade", "horses64")]
    ),
}


def scores_of(model: str, data: Split, work: Path, is_release: bool) -> Scores:
    env = harness.release_env() if is_release else None
    jobs = Path(env["PYTHONPATH"] if env else harness.ROOT, "jobs")
    job = [jobs / model] if model.endswith(".toml") else ["--model", model]
    job += ["--train", data.train, *(["--dev", data.dev] if data.dev else [])]
    if model == "pipeline" and not is_release:
        out = harness.default_pipeline(data.train, data.dev)
    else:
        out = harness.train(work / "run", *job, env=env).out
    if model != "pipeline":
        return api.load(out).score(data.test)
    text, parsed = work / "text", work / "parsed.conllu"
    text.write_text(raw_text(Path(data.test)), encoding="utf-8")
    harness.run("predict", out, text, "--format", "raw", "-o", parsed, env=env)
    return api.evaluate(data.test, parsed)


def _release_scores(model: str, name: str, data: Split, work: Path) -> Scores:
    file = harness.CACHE / f"{harness.RELEASE}-{model}-{name}.json"
    if not file.exists():
        scores = _peer_scores(data, work) if model == PEER else scores_of(model, data, work, True)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(scores))
    return json.loads(file.read_text())


def _peer_scores(data: Split, work: Path) -> Scores:
    settings = {"c2": 0.1, "max_iterations": 100, "feature.possible_transitions": True}
    trainer, tagger = pycrfsuite.Trainer("lbfgs", settings, verbose=False), pycrfsuite.Tagger()
    for sentence in read_sentences(data.train):
        trainer.append(peer_features(sentence), [row[-1] for row in sentence])
    trainer.train(os.fspath(work / "peer"))
    tagger.open(os.fspath(work / "peer"))
    with open(work / "tagged", "w", encoding="utf-8") as file:
        for sentence in read_sentences(data.test):
            for row, label in zip(sentence, tagger.tag(peer_features(sentence)), strict=True):
                print(row[0], label, file=file)
            print(file=file)
    return api.evaluate(data.test, work / "tagged")


def peer_features(sentence: Sentence) -> list[list[str]]:
    """The word, its shape and affixes, the words up to two away, and two pairs of words."""
    lower, features = ["", "", *(row[0].lower() for row in sentence), "", ""], []
    for place, (word, *_) in enumerate(sentence):
        near = lower[place : place + 5]
        shape = re.sub("[0-9]+", "0", re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", word)))
        affixes = [part for n in range(1, 5) for part in (near[2][:n], near[2][-n:])]
        values = ["", word, shape, *affixes, *near, " ".join(near[1:3]), " ".join(near[2:4])]
        features.append([f"{number}={value}" for number, value in enumerate(values)])
    return features


def _cells(table: Table, model: str, name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        data = split_of(name, work)
        columns = [_release_scores(model, name, data, work)]
        if model != PEER:
            columns.insert(0, scores_of(model, data, work, False))
    cells = []
    for key in map(str.lower, table.measures):
        shown = [f"{scores[key]:.2f}" for scores in columns if key in scores]
        cells.append("{} ({})".format(*shown) if len(shown) == 2 else "".join(shown))
    print(model, name, *cells, file=sys.stderr, flush=True)
    return cells


def _text(section: str, patterns: list[str]) -> str:
    """The section's table. A row that matches no pattern stays as the page has it."""
    table = TABLES[section]
    header = ["Model", "Corpus", *table.measures]
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header))]
    written = PAGE.read_text().partition(f"<!-- defaults.{section} -->")[2].partition("<!--")[0]
    for model, name in table.rows:
        start = f"| `{model}` | `{name}` | "
        if _matches(f"{section}/{model}/{name}", patterns):
            lines.append(f"{start}{' | '.join(_cells(table, model, name))} |")
        else:
            lines += [line for line in written.splitlines() if line.startswith(start)]
    return "\n".join(lines)


def _matches(row: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatch(row, pattern) for pattern in patterns)


def _print_section(section: str, work: Path) -> None:
    print(_text(section, ["*"]))


def main(patterns: list[str]) -> None:
    rows = ["/".join([section, *row]) for section, table in TABLES.items() for row in table.rows]
    chosen = [row for row in rows if _matches(row, patterns)]
    if not chosen:
        sys.exit("\n".join(["Give a pattern that matches some of these rows:", *rows]))
    for row in chosen:
        section = row.partition("/")[0]
        write_section(PAGE, f"defaults.{section}", _text(section, [row]))


SECTIONS = {section: functools.partial(_print_section, section) for section in TABLES}

if __name__ == "__main__":
    main(sys.argv[1:])
