"""CoNLL-U; CoNLL-X, which is read under the same names; and CoNLL-U Plus, which has its own."""

import functools
import re
from collections.abc import Iterable

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.layouts.fields import FieldText
from hpcstruct.formats.text.layouts.refusals import wrong_layout
from hpcstruct.formats.text.scanning.fields import (
    NO_ID,
    Cells,
    Lines,
    sentence_openers,
    tabulate,
    usual,
)
from hpcstruct.formats.text.sentences.corpus import COLUMN_NAMES, Corpus, Schema, quoted

_WIDTH = 1 + len(COLUMN_NAMES)
_BLANK_WORD = re.compile(r"[0-9]+\t +(\t[^\t]+)+$")
_USUAL_COMMENT = re.compile(r"# ?(sent_id|text) ?=")
_DECLARATION = re.compile(r"\s*(?:#[^\r\n]*[\r\n]+)*?#\s*global\.columns\s*=([^\r\n]*)")


class ConllLayout:
    """Comments, multiword tokens and empty nodes are not words, but stay in the text."""

    def __init__(self, sample: str) -> None:
        declared = declared_columns(sample)
        self._names = declared[1:] if declared[:1] == ["id"] else list(COLUMN_NAMES)
        # Editors and web pages turn tabs into spaces.
        self._at_spaces = "\t" not in sample

    @classmethod
    def recognises(cls, sample: str) -> bool:
        if declared := declared_columns(sample):
            return declared[0] == "id" and "form" in declared
        lines = Lines(sample, "\t" not in sample)
        rows = np.flatnonzero((lines.counts > 0) & ~lines.starting_with(b"#"))
        if not len(rows):
            return _USUAL_COMMENT.search(sample) is not None
        numbers, width = lines.first_numbers(rows), usual(lines.counts[rows])
        # A damaged treebank must be refused as one, not pass for a column file.
        is_wide = width == _WIDTH or (abs(width - _WIDTH) <= 2 and _USUAL_COMMENT.search(sample))
        counts_up = (numbers == 1) | (np.diff(numbers.clip(NO_ID), prepend=-1) == 1)
        return bool(is_wide and (counts_up.mean() >= 0.25 or (numbers >= 0).all()))

    def parse(self, path: str, texts: Iterable[str], first_line: int) -> Corpus:
        width = 1 + len(self._names)
        find_words = functools.partial(_find_words, path, width)
        table = tabulate(texts, first_line, self._at_spaces, width, find_words)
        places = {name: place for place, name in enumerate(self._names, 1)}
        schema = Schema.of_fields("conllu", places)
        if tuple(self._names) != COLUMN_NAMES:
            schema = schema._replace(aliases={str(place): name for name, place in places.items()})
        return FieldText(table, places).corpus(path, schema)


def declared_columns(sample: str) -> list[str]:
    """The names in CoNLL-U Plus's opening comment `global.columns`, in lower case."""
    found = _DECLARATION.match(sample)
    return found[1].lower().split() if found else []


def _find_words(path: str, width: int, lines: Lines, first_line: int) -> tuple[Array, Array]:
    rows = np.flatnonzero((lines.counts > 0) & ~lines.starting_with(b"#"))
    short = rows[lines.counts[rows] < width].tolist()
    if blank_words := [row for row in short if _BLANK_WORD.match(lines.text_of(row))]:
        Cells(lines, np.array(blank_words)).replace_fields(width)
    for row in rows[lines.counts[rows] != width][:1]:
        cause = f"{width} columns expected, {lines.counts[row]} found"
        remedy = "Separate the columns with tabs, and write _ in an empty one"
        raise wrong_layout(path, first_line + row, lines.text_of(row), cause, remedy)
    numbers = lines.first_numbers(rows)
    for row in rows[numbers == NO_ID][:1]:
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
