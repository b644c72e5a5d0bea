"""Column files: a word per line, a blank line after each sentence, and any number of columns."""

import copy
import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.text.layouts.conll import declared_columns
from hpcstruct.formats.text.layouts.fields import FieldText
from hpcstruct.formats.text.layouts.refusals import foreign_layout, wrong_layout
from hpcstruct.formats.text.scanning.fields import (
    Cells,
    Lines,
    sentence_openers,
    tabulate,
    usual,
)
from hpcstruct.formats.text.sentences.corpus import Corpus, Schema, counted

_DOCUMENT_START = b"-DOCSTART-"
_COMMENT = re.compile(r"# +[^\s#]|#\t|###")
_KEYED_COMMENT = re.compile(r"# [a-z][\w. ]* = |# +\w[\w. -]*: *\t")
_TRAITS = (re.compile(" "), re.compile("[a-z]"), re.compile(".{16}"))
"""Prose has some of these, and a column of labels may have none."""
_ROWS_SEEN = 500
_FIELD_AFTER_TAB = re.compile(r"\t(?=[^\t])")


class ColumnLayout:
    """The separator, the columns and the kind of comments, as found at the start of a file."""

    def __init__(self, sample: str) -> None:
        lines = Lines(sample, at_spaces=False)
        rows = _word_rows(lines)
        by_tabs = lines.counts[rows]
        self.at_spaces, self.width = False, usual(by_tabs)
        self.cell_count = self.width
        """How many cells every row has, counting those that are empty throughout."""
        self.has_empty_cells = False
        self._has_gaps = False
        """Whether an empty cell precedes a field in some row."""
        if sample.count("\t") != (lines.counts - 1).clip(0).sum() and len(rows):
            self._weigh_empty_cells(lines, rows)
        if " " in sample and not (self.has_empty_cells and self._has_gaps):
            spaced = Lines(sample, at_spaces=True)
            if _splits_at_spaces(by_tabs, by_spaces := word_widths(spaced)):
                self.at_spaces, lines, self.cell_count = True, spaced, 0
                self.width, self.has_empty_cells = usual(by_spaces), False
        numbers = lines.first_numbers(rows)
        self._is_numbered = bool((numbers >= 0).all() and (np.diff(numbers) == 1).any())
        self._is_numbered &= 2 * (np.diff(numbers) == 1).sum() >= len(rows) - 1
        lasts = [lines.text_of(row, lines.counts[row] - 1) for row in rows[:_ROWS_SEEN].tolist()]
        self._unseen_traits = [each for each in _TRAITS if not any(map(each.search, lasts))]
        self._fault = foreign_layout(sample)
        self.names = declared_columns(sample)

    @classmethod
    def recognises(cls, sample: str) -> bool:
        return True

    def parse(self, path: str, texts: Iterable[str], first_line: int) -> Corpus:
        """The columns are named 0, 1 and so on. Those of a `global.columns` line are aliases."""
        if self._fault:
            raise wrong_layout(path, *self._fault)
        find_words = functools.partial(self._find_words, path)
        table = tabulate(texts, first_line, self.at_spaces, self.width, find_words)
        places = {str(place): place for place in range(self.width)}
        aliases = dict(zip(self.names, places, strict=False))
        schema = Schema.of_fields("columns", places)
        schema = schema._replace(aliases=aliases, has_empty_cells=self.has_empty_cells)
        return _ColumnText(table, places, self, first_line).corpus(path, schema)

    def _weigh_empty_cells(self, lines: Lines, rows: Array) -> None:
        """Two tabs in a row are an empty cell if every row then has all the columns.

        They are not if the same cells are empty on every row, or if they line the columns up.
        """
        cells = Cells(lines, rows)
        counts, width = lines.counts[rows], int(cells.extents.max())
        self.cell_count = int(cells.counts.min())
        self._has_gaps = bool((cells.extents > counts).any())
        if self.cell_count < width:
            return
        is_filled = cells.are_filled(width)
        # A first column that is mostly empty marks where sentences start, and holds no words.
        if 2 * is_filled[:, 0].sum() < len(rows):
            return
        is_uneven = (counts != counts[0]).any()
        if is_uneven or ((is_filled != is_filled[0]).any() and not _line_up(lines, rows)):
            self.width, self.has_empty_cells = width, True

    def _find_words(self, path: str, lines: Lines, first_line: int) -> tuple[Array, Array]:
        is_boundary = (lines.counts == 0) | lines.starting_with(_DOCUMENT_START)
        hashes = np.flatnonzero(lines.starting_with(b"#"))
        widths = lines.counts[hashes]
        if self.has_empty_cells and len(hashes):
            widths = np.where(Cells(lines, hashes).counts == self.width, self.width, widths)
        for line, width in zip(hashes.tolist(), widths.tolist(), strict=True):
            if line == 0 or is_boundary[line - 1]:
                is_boundary[line] = self._is_comment(lines.text_of(line), width)
        words = np.flatnonzero(~is_boundary)
        short = words[lines.counts[words] < self.width]
        if len(short) and not self.at_spaces and (self.has_empty_cells or not self._has_gaps):
            Cells(lines, short).replace_fields(self.width)
        for line in words[lines.counts[words] != self.width][:1]:
            cause = f"{counted(self.width, 'column')} expected, {lines.counts[line]} found"
            remedy = "Give each word one line with all the columns, and write _ in an empty one"
            if self.at_spaces and lines.counts[line] > self.width:
                remedy = "Give each word one line; if words hold spaces, separate columns by tabs"
            raise wrong_layout(path, first_line + line, lines.text_of(line), cause, remedy)
        return words, sentence_openers(words, is_boundary)

    def _is_comment(self, text: str, count: int) -> bool:
        """`#` is a word too, so a line before a sentence is a comment only if it cannot be one."""
        if self._is_numbered or count != self.width:
            return self._is_numbered or bool(_COMMENT.match(text))
        last = text.rpartition("\t")[2]
        is_prose = text.startswith("#\t") and any(each.search(last) for each in self._unseen_traits)
        return is_prose or bool(_KEYED_COMMENT.match(text))


@dataclass(frozen=True)
class _ColumnText(FieldText):
    layout: ColumnLayout
    first_line: int


def keep_empty_columns(corpus: Corpus, widths: tuple[int, ...]) -> None:
    """Read every cell of a column file as a column, if that gives one of `widths`.

    A file alone cannot show whether a cell that is always empty is a column; a model can.
    """
    if not isinstance(text := corpus.original, _ColumnText):
        return
    if text.layout.width < text.layout.cell_count and text.layout.cell_count in widths:
        layout = copy.copy(text.layout)
        layout.width, layout.has_empty_cells = layout.cell_count, True
        wider = layout.parse(corpus.path, [text.table.data.decode()], text.first_line)
        vars(corpus).update(vars(wider))


def word_widths(lines: Lines) -> Array:
    """The number of fields on each word's line."""
    return lines.counts[_word_rows(lines)]


def _word_rows(lines: Lines) -> Array:
    """Lines that start with `#` count only if all do."""
    is_row = (lines.counts > 0) & ~lines.starting_with(_DOCUMENT_START)
    is_word = is_row & ~lines.starting_with(b"#")
    return np.flatnonzero(is_word if is_word.any() else is_row)


def _line_up(lines: Lines, rows: Array) -> bool:
    """Whether an editor with a tab stop every 4 or 8 characters shows the columns straight."""
    texts = [lines.text_of(row) for row in rows[:200].tolist()]

    def stops(text: str, size: int) -> tuple[int, ...]:
        tabs = _FIELD_AFTER_TAB.finditer(text)
        return tuple(len(text[: tab.end()].expandtabs(size)) for tab in tabs)

    is_padded = any("\t\t" in text for text in texts)
    return is_padded and any(len({stops(text, size) for text in texts}) == 1 for size in (4, 8))


def _splits_at_spaces(by_tabs: Array, by_spaces: Array) -> bool:
    """Tabs are preferred, since they let words hold spaces."""
    tab_width, space_width = usual(by_tabs), usual(by_spaces)
    if tab_width == 1:
        return space_width > 1
    is_even_by_spaces = (by_spaces == space_width).all()
    return bool(is_even_by_spaces and (by_tabs != by_spaces).any() and len(by_tabs) > 1)
