"""python-crfsuite on a column file and a CRF++ template, with the same features as `chain`.

    python benchmarks/crfsuite_peer.py TRAIN TEMPLATE MODEL ALGORITHM ITERATIONS [TEST PREDICTED]

It prints one JSON object. To match it, give `chain` `--pairs observed --tag-scheme none`.
It imports nothing from hpcstruct, so its wall time is the peer's own.
"""

import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import pycrfsuite

_MACRO = re.compile(r"%x\[(-?\d+),(\d+)\]")
_REACH = 8
_BEFORE = [f"_B{-distance}" for distance in range(_REACH, 0, -1)]
_AFTER = [f"_B+{distance}" for distance in range(1, _REACH + 1)]

Sentence = list[list[str]]
Template = tuple[str, list[tuple[int, int]]]


def read_sentences(path: str) -> list[Sentence]:
    blocks = Path(path).read_text(encoding="utf-8").strip().split("\n\n")
    return [[line.split() for line in block.strip().split("\n")] for block in blocks]


def read_templates(path: str) -> list[Template]:
    """Each U line as a format string and its (row, column) pairs.

    B lines are skipped, because CRFsuite always has transition features.
    """
    lines = [line for line in Path(path).read_text().splitlines() if line.startswith("U")]
    return [
        (_MACRO.sub("%s", line), [(int(row), int(column)) for row, column in _MACRO.findall(line)])
        for line in lines
    ]


def attributes(sentence: Sentence, templates: list[Template]) -> list[tuple[str, ...]]:
    padded = [[*_BEFORE, *column, *_AFTER] for column in zip(*sentence, strict=True)]
    by_template = []
    for form, atoms in templates:
        parts = [padded[column][_REACH + row :][: len(sentence)] for row, column in atoms]
        names = [form % values for values in zip(*parts, strict=True)]
        by_template.append(names or [form] * len(sentence))
    return list(zip(*by_template, strict=True))


class _QuietTrainer(pycrfsuite.Trainer):
    """Notes when each iteration ends, since the log rounds its times."""

    def __init__(self, algorithm: str) -> None:
        super().__init__(algorithm)
        self.times: list[float] = []

    def message(self, text: str) -> None:
        if self.logparser.feed(text) in ("featgen_end", "iteration"):
            self.times.append(time.perf_counter())


def train(path: str, templates: list[Template], model: str, algorithm: str, most: int) -> Any:
    trainer = _QuietTrainer(algorithm)
    trainer.set("max_iterations", most)
    for sentence in read_sentences(path):
        trainer.append(attributes(sentence, templates), [row[-1] for row in sentence])
    trainer.train(model)
    return {
        "weights": trainer.logparser.featgen_num_features,
        "losses": [iteration["loss"] for iteration in trainer.logparser.iterations],
        "seconds": [moment - trainer.times[0] for moment in trainer.times[1:]],
    }


def label(path: str, templates: list[Template], model: str, output: str) -> None:
    """Copy the file to `output`, with predicted labels in its last column."""
    tagger = pycrfsuite.Tagger()
    tagger.open(model)
    with open(output, "w", encoding="utf-8") as file:
        for sentence in read_sentences(path):
            labels = tagger.tag(attributes(sentence, templates))
            for row, found in zip(sentence, labels, strict=True):
                file.write(" ".join([*row[:-1], found]) + "\n")
            file.write("\n")


def main(arguments: list[str]) -> None:
    if len(arguments) not in (5, 7):
        sys.exit(__doc__)
    path, template, model, algorithm, iterations, *test = arguments
    templates = read_templates(template)
    result = train(path, templates, model, algorithm, int(iterations))
    if test:
        label(test[0], templates, model, test[1])
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1:])
