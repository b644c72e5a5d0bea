"""Scoring a file of predictions against a gold file, whatever their format."""

from collections.abc import Callable

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.formats.dense import read_sequences
from hpcstruct.formats.grids.base import Grids
from hpcstruct.formats.grids.reading import holds_grids, read_labelled_grids
from hpcstruct.formats.text.layouts.columns import keep_empty_columns
from hpcstruct.formats.text.scanning.decoding import name_of
from hpcstruct.formats.text.sentences.corpus import Corpus, first_text_column
from hpcstruct.scoring.alignment import require_same_words
from hpcstruct.scoring.chunk_notes import mostly_chunk_tags
from hpcstruct.scoring.evaluation import Evaluation, LabelPair
from hpcstruct.scoring.grids import paired_sites, site_tallies
from hpcstruct.scoring.label_choice import column_of, differs, predicted_column
from hpcstruct.scoring.treebanks import add_splitting_scores, score_treebanks


def score_files(
    gold_path: str,
    predicted_path: str,
    label: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    against: str | None = None,
    is_strict: bool = False,
) -> Evaluation:
    """The keywords are the flags of `evaluate`."""
    paths = [predicted_path] if against is None else [predicted_path, against]
    if [gold_path, *paths].count("-") > 1:
        raise InputError("Only one of the files can be standard input. Name the others.")
    if holds_grids(gold_path):
        grids = read_labelled_grids(gold_path)
        found = [_score_grids(grids, read_labelled_grids(path)) for path in paths]
    else:
        gold = read_sequences(gold_path, format, encoding)
        answers = [_read_predictions(path, gold, format, encoding) for path in paths]
        found = _score_alike(gold, answers, label)
    for each in found if is_strict else ():
        each.add_strict_f1(name_of(gold_path))
    if against is not None:
        found[0].compare_with(found[1])
    return found[0]


def _read_predictions(path: str, gold: Corpus, format: str | None, encoding: str | None) -> Corpus:
    predicted = read_sequences(path, format, encoding)
    if gold.schema.has_empty_cells:
        keep_empty_columns(predicted, (len(gold.columns),))
    if gold.format != predicted.format:
        cause = f"the format is {predicted.format}, but that of {gold.path} is {gold.format}"
        raise bad_file(predicted.path, cause, "Give two files of one format")
    return predicted


def _score_alike(gold: Corpus, answers: list[Corpus], label: str | None) -> list[Evaluation]:
    """Score each file, so that a score means the same in all. The first chooses the column."""
    score = _SCORERS[gold.format]
    found = [score(gold, each, label) for each in answers]
    first, last = found[0], found[-1]
    if first.column and last.column and first.column != last.column:
        found[-1] = score(gold, answers[-1], first.column)
    if (first.spellings is None) != (last.spellings is None):
        add_splitting_scores(first if first.spellings is None else last)
    return found


def _score_grids(gold: Grids, predicted: Grids) -> Evaluation:
    wanted, given = paired_sites(gold, predicted)
    tallies = site_tallies(wanted, given, [labels.size for labels in gold.labels()])
    return Evaluation(gold.describe(), tallies, labels=LabelPair.of_numbers(wanted, given))


def _score_columns(gold: Corpus, predicted: Corpus, label: str | None) -> Evaluation:
    """If column files differ in width, the predictions are in the last column."""
    found = Evaluation("", corpora=(gold, predicted))
    is_appended = gold.format == "columns" and len(predicted.columns) != len(gold.columns)
    words, usual = first_text_column(gold), gold.schema.usual_label
    if gold.format == "columns" and _has_labels_first(gold, words):
        words = usual
    if label is not None:
        label = gold.column_named(label, "Give --label one of")
    else:
        label = usual if is_appended else predicted_column(gold, predicted, words, found.notes)
    answer = predicted.schema.usual_label if is_appended else label
    given = column_of(predicted, answer)
    # Where a column is missing, only those before the label are sure to keep their places.
    is_shared = words in predicted.columns and not (is_appended and int(words) > int(label))
    found.column, found.words = label, words if words != label else None
    require_same_words(gold, predicted, found.words if is_shared and words != answer else None)
    found.subject = f"{gold.describe()}; gold column {label} against column {answer}"
    found.compare_labels(column_of(gold, label), given)
    # Beside the words alone, a label cannot be a copy, as `predict` has nothing else to fill in.
    if not is_appended and len(gold.columns) > 2 and not differs(gold, predicted, label):
        found.identical = list(found.tallies)
    return found


def _has_labels_first(gold: Corpus, first: str) -> bool:
    """Words have far more different values than labels do."""
    labels, last = gold.columns[first], gold.columns[gold.schema.usual_label]
    return 2 * len(labels.names) < len(last.names) or (
        mostly_chunk_tags(labels) and not mostly_chunk_tags(last)
    )


def _score_wordless(gold: Corpus, predicted: Corpus, label: str | None) -> Evaluation:
    """CRFsuite data and arrays have one column, of labels."""
    if label is not None:
        raise bad_file(gold.path, "there is only one column of labels", "Leave out --label")
    for data in (gold, predicted):
        if not any(any(column.names) for column in data.columns.values()):
            raise bad_file(data.path, "there are no labels", "Give gold data and its predictions")
    if not np.array_equal(gold.offsets, predicted.offsets):
        site = min(np.setxor1d(gold.offsets, predicted.offsets)[0], predicted.offsets[-1]) - 1
        cause = f"from here on, sequences end in other places than in {gold.path}"
        raise predicted.refusal(site, cause, "Predict from the gold file")
    found = Evaluation(gold.describe(), corpora=(gold, predicted))
    found.compare_labels(*gold.columns.values(), *predicted.columns.values())
    return found


_SCORERS: dict[str, Callable[[Corpus, Corpus, str | None], Evaluation]] = {
    "conllu": score_treebanks,
    "columns": _score_columns,
    "jsonl": _score_columns,
    "crfsuite": _score_wordless,
    "arrays": _score_wordless,
}
