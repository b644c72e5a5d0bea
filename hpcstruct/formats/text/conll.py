"""CoNLL-U, and CoNLL-X, whose ten columns are read under their CoNLL-U names."""

import functools
import re
from collections.abc import Iterable

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.corpus import Corpus, quoted
from hpcstruct.formats.text.fields import Lines, sentence_openers, tabulate, usual

COLUMN_NAMES = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_WIDTH = 1 + len(COLUMN_NAMES)
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")
_USUAL_COMMENT = re.compile(r"# ?(sent_id|text) ?=")


class ConllLayout:
    """Comments, multiword tokens and empty nodes are not words, but stay in the text."""

    def __init__(self, sample: str) -> None:
        # Editors and web pages turn tabs into spaces.
        self._at_spaces = "\t" not in sample

    @classmethod
    def recognises(cls, sample: str) -> bool:
        lines = Lines(sample, "\t" not in sample)
        rows = np.flatnonzero((lines.counts > 0) & ~lines.starting_with(b"#"))
        if not len(rows):
            return _USUAL_COMMENT.search(sample) is not None
        numbers, width = lines.first_numbers(rows), usual(lines.counts[rows])
        # A damaged treebank must be refused as one, not pass for a column file.
        is_wide = width == _WIDTH or (abs(width - _WIDTH) <= 2 and _USUAL_COMMENT.search(sample))
        counts_up = (numbers == 1) | (np.diff(numbers, prepend=-1) == 1)
        return bool(is_wide and (counts_up.mean() >= 0.25 or (numbers >= 0).all()))

    def parse(self, path: str, texts: Iterable[str], first_line: int) -> Corpus:
        find_words = functools.partial(_find_words, path)
        table = tabulate(texts, first_line, self._at_spaces, _WIDTH, find_words)
        places = {name: place for place, name in enumerate(COLUMN_NAMES, 1)}
        return Corpus(path, "conllu", table, places)


def _find_words(path: str, lines: Lines, first_line: int) -> tuple[Array, Array]:
    rows = np.flatnonzero((lines.counts > 0) & ~lines.starting_with(b"#"))
    for row in rows[lines.counts[rows] != _WIDTH][:1]:
        cause = f"{_WIDTH} columns expected, {lines.counts[row]} found"
        remedy = "Separate the columns with tabs, and write _ in an empty one"
        raise bad_file(path, cause, remedy, first_line + row)
    numbers = lines.first_numbers(rows)
    for row in rows[numbers < 0]:
        if not _RANGE_OR_EMPTY_NODE.fullmatch(lines.text_of(row, 0)):
            cause = f"the ID is {quoted(lines.text_of(row, 0))}"
            remedy = "Write a word's number, a range such as 3-4 or an empty node such as 5.1"
            raise bad_file(path, cause, remedy, first_line + row)
    words, numbers = rows[numbers >= 0], numbers[numbers >= 0]
    opens = sentence_openers(words, lines.counts == 0)
    expected = np.where(opens, 1, np.roll(numbers, 1) + 1)
    for word in np.flatnonzero(numbers != expected)[:1]:
        cause = f"ID {expected[word]} expected, {numbers[word]} found"
        remedy = "Number each sentence's words from 1, with a blank line between sentences"
        raise bad_file(path, cause, remedy, first_line + words[word])
    return words, opens
