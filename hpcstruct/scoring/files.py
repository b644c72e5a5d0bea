"""Scoring a file of predictions against a gold file, whatever their format."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.table import load
from hpcstruct.formats.dense import read_sequences
from hpcstruct.formats.grids.reading import holds_grids, read_labelled_grids
from hpcstruct.formats.text.corpus import Column, Corpus, counted, quoted
from hpcstruct.scoring.details import LabelPair
from hpcstruct.scoring.grids import paired_sites, site_scores
from hpcstruct.scoring.labels import label_scores
from hpcstruct.scoring.trees import attachment_scores, without_subtypes

SCORERS = {
    "conllu": "scoring.files:score_treebanks",
    "columns": "scoring.files:score_columns",
    "jsonl": "scoring.files:score_columns",
    "crfsuite": "scoring.sequences:score_sequences",
    "arrays": "scoring.sequences:score_sequences",
}
"""Each format's scorer, which takes gold data, predictions and `--label` to an `Evaluation`."""

_SAME_TEXT = "Predict from the gold file, so that both have the same sentences and words"


@dataclass
class Evaluation:
    """`subject` says what was compared, and `notes` why a score is left out."""

    subject: str
    scores: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    labels: LabelPair | None = None
    """The labels that `accuracy` compared."""
    relations: LabelPair | None = None
    """The relations that `las` compared."""


def score_files(
    gold_path: str,
    predicted_path: str,
    label: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
) -> Evaluation:
    if gold_path == predicted_path == "-":
        raise InputError("Only one of the two files can be standard input. Name the other.")
    if holds_grids(gold_path):
        grids = read_labelled_grids(gold_path), read_labelled_grids(predicted_path)
        sites = paired_sites(*grids)
        labels = LabelPair.of_numbers(*sites)
        return Evaluation(grids[0].describe(), site_scores(*sites), labels=labels)
    gold = read_sequences(gold_path, format, encoding)
    predicted = _read_predictions(predicted_path, format, encoding)
    if gold.format != predicted.format:
        cause = f"the format is {predicted.format}, but that of {gold.path} is {gold.format}"
        raise bad_file(predicted.path, cause, "Give two files of one format")
    return load(SCORERS[gold.format])(gold, predicted, label)


def _read_predictions(path: str, format: str | None, encoding: str | None) -> Any:
    """Try UTF-8 before the gold file's encoding, because `predict` always writes UTF-8."""
    try:
        return read_sequences(path, format)
    except InputError:
        if encoding is None or not os.path.isfile(path):
            raise
        return read_sequences(path, format, encoding)


def score_treebanks(gold: Corpus, predicted: Corpus, label: str | None) -> Evaluation:
    if label is not None:
        _check_label(gold, label)
        if _is_unannotated(gold.columns[label]):
            raise bad_file(gold.path, f"{label.upper()} is _ on every word", "Check --label")
    check_alignment(gold, predicted, "form")
    label = label or "upos"
    found = Evaluation(f"{gold.describe()}; accuracy is of {label.upper()}")
    for name in dict.fromkeys([label, "upos", "xpos"]):
        if _is_unannotated(gold.columns[name]):
            found.notes.append(f"{name.upper()} is not scored: {gold.path} has none.")
            continue
        scores = label_scores(gold.columns[name], predicted.columns[name], gold.offsets)
        if name == label:
            found.scores |= scores
            found.labels = LabelPair(gold.columns[name], predicted.columns[name], gold.offsets)
        if name in ("upos", "xpos"):
            found.scores[name] = scores["accuracy"]
    headless = [each.path for each in (gold, predicted) if _is_unannotated(each.columns["head"])]
    if headless:
        found.notes.append(f"Trees are not scored: {headless[0]} has no heads.")
    else:
        found.scores |= attachment_scores(
            gold.heads(), gold.columns["deprel"], predicted.heads(), predicted.columns["deprel"]
        )
        wanted, given = (without_subtypes(each.columns["deprel"]) for each in (gold, predicted))
        found.relations = LabelPair(wanted, given, gold.offsets, gold.heads() == predicted.heads())
    if not found.scores:
        raise bad_file(gold.path, "there are no tags or trees to score", "Give the gold file first")
    return found


def score_columns(gold: Corpus, predicted: Corpus, label: str | None) -> Evaluation:
    """Take predictions from the label's column, or from the last if the files' widths differ."""
    label = list(gold.columns)[-1] if label is None else label
    _check_label(gold, label)
    answer = label if len(predicted.columns) == len(gold.columns) else list(predicted.columns)[-1]
    check_alignment(gold, predicted, None if "0" in (label, answer) else "0")
    subject = f"{gold.describe()}; gold column {label} against column {answer}"
    compared = gold.columns[label], predicted.columns[answer], gold.offsets
    return Evaluation(subject, label_scores(*compared), labels=LabelPair(*compared))


def check_alignment(gold: Corpus, predicted: Corpus, words: str | None) -> None:
    """Refuse files that differ in their sentence boundaries or in the column named `words`."""
    shared = min(gold.offsets[-1], predicted.offsets[-1])
    opens = [np.isin(np.arange(shared), each.offsets) for each in (gold, predicted)]
    other_word = np.zeros(shared, bool)
    if words is not None:
        wanted, found = gold.columns[words], predicted.columns[words]
        other_word = found.ids_in(wanted.names)[:shared] != wanted.ids[:shared]
    for word in np.flatnonzero(other_word | (opens[0] != opens[1]))[:1].tolist():
        there = f"line {gold.line_of(word)} of {gold.path}"
        if other_word[word]:
            texts = [quoted(column.names[column.ids[word]]) for column in (found, wanted)]
            cause = f"the word is {texts[0]}, but {texts[1]} on {there}"
        elif opens[1][word]:
            cause = f"a sentence starts here, but not on {there}"
        else:
            cause = f"a sentence goes on here, but a new one starts on {there}"
        raise predicted.refusal(word, cause, _SAME_TEXT)
    if gold.offsets[-1] != predicted.offsets[-1]:
        short, long = sorted((gold, predicted), key=lambda corpus: corpus.offsets[-1])
        cause = (
            f"the file ends after {counted(shared, 'word')}, "
            f"but {long.path} goes on at line {long.line_of(shared)}"
        )
        raise short.refusal(shared - 1, cause, _SAME_TEXT)


def _check_label(gold: Corpus, label: str) -> None:
    if label not in gold.columns:
        remedy = f"Give --label one of {', '.join(gold.columns)}"
        raise bad_file(gold.path, f"there is no column {quoted(label)}", remedy)


def _is_unannotated(column: Column) -> bool:
    return column.names == ["_"]
