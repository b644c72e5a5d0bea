"""Scoring CoNLL-U against CoNLL-U, as the scorer of Universal Dependencies does."""

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.column import BLANK
from hpcstruct.formats.text.sentences.corpus import COLUMN_NAMES, Corpus
from hpcstruct.scoring.alignment import (
    Alignment,
    Spelling,
    align,
    require_same_words,
    splitting_tallies,
)
from hpcstruct.scoring.evaluation import Evaluation, LabelPair
from hpcstruct.scoring.label_choice import column_of, differs, predicted_column
from hpcstruct.scoring.trees import COLUMN_SCORES, right_values, without_subtypes

ROOT = -2
"""Stands for a root's head among the numbers of words, where -1 is a word without a partner."""

_CONTENT_RELATIONS = (  # noqa: SIM905
    "acl advcl advmod amod appos ccomp compound conj csubj dep discourse dislocated expl fixed "
    "flat goeswith iobj list nmod nsubj nummod obj obl orphan parataxis reparandum root vocative "
    "xcomp"
).split()
_FUNCTION_RELATIONS = ["aux", "case", "cc", "clf", "cop", "det", "mark"]
_TREE = ["head", "deprel"]
_COLUMNS_OF = {score: [column] for column, score in COLUMN_SCORES.items()} | {
    "uas": ["head"],
    "las": _TREE,
    "clas": _TREE,
    "mlas": [*_TREE, "upos", "feats"],
    "blex": [*_TREE, "lemma"],
}


def score_treebanks(gold: Corpus, predicted: Corpus, label: str | None) -> Evaluation:
    if label is not None:
        label = gold.column_named(label, "Give --label one of")
        if not _has(gold, label):
            raise bad_file(gold.path, f"{label.upper()} is _ on every word", "Check --label")
    found = Evaluation(gold.describe(), corpora=(gold, predicted), words="form")
    try:
        require_same_words(gold, predicted, "form")
    except InputError:
        spellings = Spelling.of(gold), Spelling.of(predicted)
        if label is not None or spellings[0].text != spellings[1].text:
            raise
        alignment = align(gold, predicted, *spellings)
        found.subject += "; split otherwise, so the scores are F1"
        found.spellings, found.tallies = spellings, splitting_tallies(*spellings, alignment)
        if _has(gold, "upos"):
            found.labels = LabelPair(gold.columns["upos"], predicted.columns["upos"], alignment)
    else:
        alignment = Alignment.of_same_words(gold.offsets)
        _score_label(found, gold, predicted, label)
    right = {
        name: right_values(name, gold.columns[name], predicted.columns[name], alignment.partners)
        for name in COLUMN_SCORES
    }
    for name, score in COLUMN_SCORES.items():
        if _has(gold, name):
            found.tallies[score] = alignment.tally(right[name])
    if headless := [each.path for each in (gold, predicted) if not _has(each, "head")]:
        found.notes.append(f"Trees are not scored: {headless[0]} has no heads.")
    else:
        _score_trees(found, gold, predicted, alignment, right)
    if not found.tallies:
        raise bad_file(gold.path, "there are no tags or trees to score", "Give the gold file first")
    if found.spellings is None:
        _find_copies(found, gold, predicted)
    return found


def add_splitting_scores(found: Evaluation) -> None:
    """For a file with the gold words, so that it can be compared with one that is split anew."""
    assert found.corpora is not None
    wanted, given = map(Spelling.of, found.corpora)
    # A file that was given the words may lack their multiword tokens, and so their text.
    given = given if given.text == wanted.text else wanted
    same_words = Alignment.of_same_words(found.corpora[0].offsets)
    found.tallies = splitting_tallies(wanted, given, same_words) | found.tallies


def head_words(corpus: Corpus) -> Array:
    """Each word's head, counted from 0 through the whole corpus, or `ROOT`."""
    heads, firsts = corpus.heads(), np.repeat(corpus.offsets[:-1], np.diff(corpus.offsets))
    return np.where(heads > 0, firsts + heads - 1, ROOT)


def _score_label(found: Evaluation, gold: Corpus, predicted: Corpus, label: str | None) -> None:
    label = label or predicted_column(gold, predicted, "form", found.notes)
    found.subject += f"; accuracy is of {label.upper()}"
    for name in dict.fromkeys([label, "upos", "xpos"]):
        if not _has(gold, name):
            found.notes.append(f"{name.upper()} is not scored: {gold.path} has none.")
        elif name == label:
            given = predicted.columns[name] if name in COLUMN_NAMES else column_of(predicted, name)
            found.column = label
            found.compare_labels(gold.columns[name], given)


def _score_trees(
    found: Evaluation,
    gold: Corpus,
    predicted: Corpus,
    alignment: Alignment,
    right: dict[str, Array],
) -> None:
    """CLAS is LAS for content words. BLEX also wants their lemmas right.

    MLAS instead wants their UPOS and features right, and the same function words under them, with
    the right relations, UPOS and features.
    """
    heads, partners = (head_words(gold), head_words(predicted)), alignment.partners
    wanted_heads = np.where(heads[0] == ROOT, ROOT, partners[np.maximum(heads[0], 0)])
    has_head = (partners >= 0) & (heads[1][partners] == wanted_heads)
    wanted, given = relations = [without_subtypes(c.columns["deprel"]) for c in (gold, predicted)]
    has_arc = has_head & alignment.agree(wanted, given)
    found.relations = LabelPair(wanted, given, alignment, has_head)
    found.tallies |= {"uas": alignment.tally(has_head), "las": alignment.tally(has_arc)}
    content = wanted.ids_in(_CONTENT_RELATIONS) >= 0, given.ids_in(_CONTENT_RELATIONS) >= 0
    if not content[0].any():
        return
    found.tallies["clas"] = alignment.tally(has_arc, content)
    if _has(gold, "upos"):
        is_whole = has_arc & right["upos"] & right["feats"]
        is_function = [each.ids_in(_FUNCTION_RELATIONS) >= 0 for each in relations]
        own, predicted_own = map(_count_dependents, heads, is_function)
        shared = _count_dependents(heads[0], is_function[0] & is_whole)
        has_same = (shared == own) & (shared == alignment.facing(predicted_own))
        found.tallies["mlas"] = alignment.tally(is_whole & has_same, content)
    if _has(gold, "lemma"):
        found.tallies["blex"] = alignment.tally(has_arc & right["lemma"], content)


def _count_dependents(heads: Array, is_counted: Array) -> Array:
    return np.bincount(heads[is_counted & (heads != ROOT)], minlength=len(heads))


def _find_copies(found: Evaluation, gold: Corpus, predicted: Corpus) -> None:
    """`predict` copies the columns that its model does not fill in."""
    partly = []
    for score in found.tallies:
        names = _COLUMNS_OF.get(score) or [str(found.column)]
        changed = [name for name in names if differs(gold, predicted, name)]
        if not changed:
            found.identical.append(score)
        elif score in ("mlas", "blex") and any(_has(gold, n) for n in set(names) - set(changed)):
            partly.append(score)
    if partly:
        found.notes.append(f"Columns that are identical to gold count in {' and '.join(partly)}.")


def _has(corpus: Corpus, name: str) -> bool:
    return corpus.columns[name].names != [BLANK]
