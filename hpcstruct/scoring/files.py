"""Scoring a file of predictions against a gold file, whatever their format."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.table import load
from hpcstruct.formats.dense import read_sequences
from hpcstruct.formats.grids.reading import holds_grids, read_labelled_grids
from hpcstruct.formats.text.layouts.columns import keep_empty_columns
from hpcstruct.formats.text.scanning.decoding import encoding_if_needed
from hpcstruct.formats.text.sentences.corpus import (
    COLUMN_NAMES,
    Column,
    Corpus,
    counted,
    first_text_column,
    quoted,
)
from hpcstruct.scoring.chunk_notes import (
    first_non_tag,
    mostly_chunk_tags,
    other_outside,
    renamed_outside,
)
from hpcstruct.scoring.details import LabelPair
from hpcstruct.scoring.grids import paired_sites, site_scores
from hpcstruct.scoring.label_choice import predicted_column
from hpcstruct.scoring.labels import are_chunk_tags, chunk_f1, label_scores
from hpcstruct.scoring.official import official_scores, spell_the_same
from hpcstruct.scoring.trees import attachment_scores, column_scores, without_subtypes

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
    gold: Any = None
    """The gold sequences; None for grids. `predicted` has the same sites."""
    predicted: Any = None
    words: str | None = None
    """The column of `gold` that has the words, if there is one."""

    def compare_labels(self, gold: Column, predicted: Column) -> None:
        """Score the labels, and say why if they look like chunk tags but get no F1."""
        scores = label_scores(gold, predicted, self.gold.offsets)
        if outside := other_outside(gold):
            site = int(np.argmax(gold.ids_in([outside]) == 0))
            cause = f"the label {quoted(outside)} is read as O in chunk F1"
            self.notes.append(str(self.gold.refusal(site, cause, "Write O outside chunks")))
            gold, predicted = renamed_outside(gold, outside), renamed_outside(predicted, outside)
            scores["f1"] = chunk_f1(gold, predicted, self.gold.offsets)
        if "f1" in scores:
            note = first_non_tag(self.predicted, predicted, "F1 counts it as O")
        elif len(gold.names) == 1 and are_chunk_tags(predicted.names):
            note = f"There is no chunk F1: {self.gold.path} has no chunks."
        else:
            note = first_non_tag(self.gold, gold, "there is no chunk F1")
        self.notes += [note] if note else []
        self.scores |= scores
        self.labels = LabelPair(gold, predicted, self.gold.offsets)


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
    # `predict` always writes UTF-8, whatever the gold file's encoding.
    predicted = read_sequences(predicted_path, format, encoding_if_needed(predicted_path, encoding))
    if gold.schema.has_empty_cells:
        keep_empty_columns(predicted, (len(gold.columns),))
    if gold.format != predicted.format:
        cause = f"the format is {predicted.format}, but that of {gold.path} is {gold.format}"
        raise bad_file(predicted.path, cause, "Give two files of one format")
    return load(SCORERS[gold.format])(gold, predicted, label)


def score_treebanks(gold: Corpus, predicted: Corpus, label: str | None) -> Evaluation:
    if label is not None:
        label = gold.column_named(label, "Give --label one of")
        if _is_unannotated(gold.columns[label]):
            raise bad_file(gold.path, f"{label.upper()} is _ on every word", "Check --label")
    try:
        check_alignment(gold, predicted, "form")
    except InputError:
        if label is not None or not spell_the_same(gold, predicted):
            raise
        subject = f"{gold.describe()}; split otherwise, so F1 by the UD scorer"
        return Evaluation(subject, official_scores(gold, predicted))
    found = Evaluation("", gold=gold, predicted=predicted, words="form")
    label = label or predicted_column(gold, predicted, "form", found.notes)
    found.subject = f"{gold.describe()}; accuracy is of {label.upper()}"
    for name in dict.fromkeys([label, "upos", "xpos"]):
        if _is_unannotated(gold.columns[name]):
            found.notes.append(f"{name.upper()} is not scored: {gold.path} has none.")
            continue
        wanted = gold.columns[name]
        given = predicted.columns[name if name in COLUMN_NAMES else _answer(predicted, name)]
        if name == label:
            found.compare_labels(wanted, given)
    found.scores |= column_scores(gold.columns, predicted.columns)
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
    """If column files differ in width, the predictions are in the last column."""
    found = Evaluation("", gold=gold, predicted=predicted)
    is_appended = gold.format == "columns" and len(predicted.columns) != len(gold.columns)
    words, usual = first_text_column(gold), gold.schema.usual_label
    if gold.format == "columns" and _has_labels_first(gold, words):
        words = usual
    if label is not None:
        label = gold.column_named(label, "Give --label one of")
    else:
        label = usual if is_appended else predicted_column(gold, predicted, words, found.notes)
    answer = predicted.schema.usual_label if is_appended else _answer(predicted, label)
    # Where a column is missing, only those before the label are sure to keep their places.
    is_shared = words in predicted.columns and not (is_appended and int(words) > int(label))
    found.words = words if words != label else None
    check_alignment(gold, predicted, found.words if is_shared and words != answer else None)
    found.subject = f"{gold.describe()}; gold column {label} against column {answer}"
    found.compare_labels(gold.columns[_answer(gold, label)], predicted.columns[answer])
    return found


def _has_labels_first(gold: Corpus, first: str) -> bool:
    """Words have far more different values than labels do."""
    labels, last = gold.columns[first], gold.columns[gold.schema.usual_label]
    return 2 * len(labels.names) < len(last.names) or (
        mostly_chunk_tags(labels) and not mostly_chunk_tags(last)
    )


def _answer(data: Corpus, name: str) -> str:
    if name not in data.columns:
        raise bad_file(data.path, f"there is no column {quoted(name)}", "Check --label")
    return name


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


def _is_unannotated(column: Column) -> bool:
    return column.names == ["_"]
