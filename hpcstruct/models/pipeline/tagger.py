"""The input of the two taggers.

A guide first guesses each word's UPOS. With few labels it learns their sequences well, and its
guesses show the full tagger the words to come (stacking: Wolpert 1992).
"""

from typing import Any

import numpy as np

from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.models.pipeline.treebank import table_like

MOST_TAGS = 2000

# Where endings pile up, as in Hungarian, those before the last carry features too.
_SPELLING = """
    usual last2:0 last3:0 last4:0 last3:0/last2:0 last4:0/last3:0 last5:0/last4:0 last6:0/last5:0
"""
_GUESSES = """
    x0@1 x1@1 x2@1 x-1@1 x-2@1/x-1@1 x1@1/x2@1 x0@1/x1@1 x-1@1/x0@1/x1@1 lower0/x1@1
    lower0/x0@1 suffix2:0/x0@1 x-3@1/x-2@1/x-1@1/x0@1
"""


def guided(
    words: Corpus, guesses: Column | None, labels: Column | None = None, is_unknown: Any = False
) -> Corpus:
    """The words with the guide's `guesses`, if there are any, and with the `labels` to learn."""
    columns = {"form": words.columns["form"], "guess": guesses, "label": labels}
    given = {name: column for name, column in columns.items() if column is not None}
    templates = _SPELLING + (_GUESSES if guesses else "")
    found = table_like(words, given, templates.split())
    if labels is not None:
        found.unknown["label"] = np.zeros(words.offsets[-1], bool) | is_unknown
    return found


def commonest(tags: Column) -> Column:
    """Past MOST_TAGS, a rare tag is replaced by the commonest with its first field."""
    order = np.argsort(-np.bincount(tags.ids), kind="stable").tolist()
    stand_ins: dict[str, int] = {}
    numbers = np.arange(len(order), dtype=np.int32)
    for rank, tag in enumerate(order):
        coarse = tags.names[tag].partition("\t")[0]
        if rank < MOST_TAGS:
            stand_ins.setdefault(coarse, tag)
        else:
            numbers[tag] = stand_ins.get(coarse, order[0])
    return Column(numbers[tags.ids], tags.names).renumbered()
