"""Finding the column that was predicted, when `--label` does not name it."""

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.formats.text.sentences import keys
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, quoted

_OF_TREES = {"head", "deprel"}


def predicted_column(gold: Corpus, predicted: Corpus, words: str, notes: list[str]) -> str:
    """The usual label, unless both files agree on it and differ in exactly one other column.

    `predict` copies every column but the model's, so a copy would score 100.
    """
    usual = gold.schema.usual_label
    is_comparable = np.array_equal(gold.offsets, predicted.offsets) and usual in predicted.columns
    if not is_comparable or differs(gold, predicted, usual):
        return usual
    shared = [name for name in gold.columns if name in predicted.columns and name != words]
    others = [name for name in shared if differs(gold, predicted, name)]
    if _OF_TREES.intersection(others) and gold.format == "conllu":
        return usual  # This is a parser's output, and trees are scored anyway.
    if len(others) == 1 and others[0] in keys.KEYED_COLUMNS and gold.format == "conllu":
        changed = [n for n in _keys(others[0], gold, predicted) if differs(gold, predicted, n)]
        others = changed if len(changed) == 1 else others
    same = f"Column {usual} is the same in both files"
    if len(others) == 1:
        notes.append(f"{same}, so column {others[0]}, the only one that differs, is scored.")
        return others[0]
    if others:
        notes.append(f"{same}, but columns {', '.join(others)} differ. Choose one with --label.")
    return usual


def column_of(data: Corpus, name: str) -> Column:
    if name not in data.columns:
        raise bad_file(data.path, f"there is no column {quoted(name)}", "Check --label")
    return data.columns[name]


def differs(gold: Corpus, predicted: Corpus, name: str) -> bool:
    try:
        wanted, found = gold.columns[name], predicted.columns[name]
    except InputError:  # A list in JSON may have the words' length in only some sentences.
        return False
    return not np.array_equal(found.ids_in(wanted.names), wanted.ids)


def _keys(name: str, *corpora: Corpus) -> list[str]:
    values = (value for corpus in corpora for value in corpus.columns[name].names)
    return [f"{name}:{key}" for key in keys.keys_in(values)]
