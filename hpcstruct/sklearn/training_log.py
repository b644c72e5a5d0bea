"""Each iteration's figures, under the names that python-crfsuite's log parser gives them."""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.corpus import Corpus

_RATIOS = "precision", "recall", "f1"


class LabelScore(NamedTuple):
    """The ratios are None for a label that the dev data lacks."""

    match: int
    model: int
    ref: int
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None


class TrainingLog:
    def __init__(self, history: list[Tree]) -> None:
        self.iterations = list(map(_iteration, history))
        self.last_iteration = self.iterations[-1]


def label_counts(chain: Any, data: Corpus, predicted: Array) -> Tree:
    """How often each label is right, predicted and wanted, and how much of the data is right."""
    labels, found = chain.label_names(), predicted[:, 0]
    gold = chain.gold(data).ids_in(labels)
    is_right = gold == found
    counts = [
        np.bincount(ids, None, len(labels)) for ids in (found[is_right], found, gold[gold >= 0])
    ]
    whole = np.logical_and.reduceat(is_right, data.offsets[:-1])
    return {
        "labels": dict(zip(labels, np.transpose(counts).tolist(), strict=True)),
        "item": [int(is_right.sum()), len(is_right)],
        "instance": [int(whole.sum()), len(whole)],
    }


def _iteration(line: Tree) -> Tree:
    scores = {label: _score(*counts) for label, counts in line.get("labels", {}).items()}
    iteration = {"num": line["epoch"], "time": line["train_seconds"], "scores": scores}
    if "objective" in line:
        iteration["loss"] = line["objective"]
    for name in _RATIOS if scores else ():
        iteration[f"avg_{name}"] = np.mean([getattr(each, name) or 0 for each in scores.values()])
    for unit in ("item", "instance") if scores else ():
        share = Fraction(*line[unit])
        iteration |= {f"{unit}_accuracy": share, f"{unit}_accuracy_float": float(share)}
    return iteration


def _score(match: int, model: int, ref: int) -> LabelScore:
    ratios = (match / max(model, 1), match / ref, 2 * match / (model + ref)) if ref else ()
    return LabelScore(match, model, ref, *ratios)
