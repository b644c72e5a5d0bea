"""Column files: a word per line, a blank line after each sentence, and any number of columns."""

import functools
import re
from collections.abc import Iterable

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.corpus import Corpus, counted
from hpcstruct.formats.text.decoding import split_lines
from hpcstruct.formats.text.fields import Lines, sentence_openers, tabulate, usual

_DOCUMENT_START = b"-DOCSTART-"
_COMMENT = re.compile(r"# +[^\s#]|###")
_KEYED_COMMENT = re.compile(r"# [a-z][\w. ]* = ")
_SPREADSHEET_ROWS = {
    r"[^\t ,]*,\S*": "the columns are separated by commas",
    r"[^\t ;]*;\S*": "the columns are separated by semicolons",
    r'"[^\t]*"(\t"[^\t]*")+': "every column is in quotation marks",
}


class ColumnLayout:
    """The separator and the number of columns, as found at the start of a file."""

    def __init__(self, sample: str) -> None:
        by_tabs, by_spaces = (word_widths(Lines(sample, at_spaces)) for at_spaces in (False, True))
        self._at_spaces = _splits_at_spaces(by_tabs, by_spaces)
        self._width = usual(by_spaces if self._at_spaces else by_tabs)
        self._fault = _spreadsheet_fault(sample)

    @classmethod
    def recognises(cls, sample: str) -> bool:
        return True

    def parse(self, path: str, texts: Iterable[str], first_line: int) -> Corpus:
        if self._fault:
            remedy = "Save the file with tabs between the columns and no added quotation marks"
            raise bad_file(path, self._fault, remedy, first_line)
        find_words = functools.partial(self._find_words, path)
        table = tabulate(texts, first_line, self._at_spaces, self._width, find_words)
        return Corpus(path, "columns", table, {str(place): place for place in range(self._width)})

    def _find_words(self, path: str, lines: Lines, first_line: int) -> tuple[Array, Array]:
        is_boundary = (lines.counts == 0) | lines.starting_with(_DOCUMENT_START)
        for line in np.flatnonzero(lines.starting_with(b"#")).tolist():
            if line == 0 or is_boundary[line - 1]:
                is_boundary[line] = self._is_comment(lines.text_of(line), lines.counts[line])
        words = np.flatnonzero(~is_boundary)
        for line in words[lines.counts[words] != self._width][:1]:
            cause = f"{counted(self._width, 'column')} expected, {lines.counts[line]} found"
            remedy = "Give each word one line with all the columns, and write _ in an empty one"
            if self._at_spaces and lines.counts[line] > self._width:
                remedy = "Give each word one line; if words hold spaces, separate columns by tabs"
            raise bad_file(path, cause, remedy, first_line + line)
        return words, sentence_openers(words, is_boundary)

    def _is_comment(self, text: str, count: int) -> bool:
        """`#` is a word too, so a line before a sentence is a comment only if it cannot be one."""
        return bool((_KEYED_COMMENT if count == self._width else _COMMENT).match(text))


def _spreadsheet_fault(sample: str) -> str | None:
    """Describe any sign of a spreadsheet's export, whose rows would be misread as words."""
    rows = [line for line in split_lines(sample)[:200] if line.strip()]
    for pattern, fault in _SPREADSHEET_ROWS.items():
        matches = sum(re.fullmatch(pattern, row) is not None for row in rows)
        if len(rows) > 2 and matches >= 0.9 * len(rows):
            return fault
    return None


def word_widths(lines: Lines) -> Array:
    """The number of fields on each word's line. Lines that start with `#` count only if all do."""
    is_row = (lines.counts > 0) & ~lines.starting_with(_DOCUMENT_START)
    is_word = is_row & ~lines.starting_with(b"#")
    return lines.counts[is_word if is_word.any() else is_row]


def _splits_at_spaces(by_tabs: Array, by_spaces: Array) -> bool:
    """Tabs are preferred, since they let words hold spaces."""
    tab_width, space_width = usual(by_tabs), usual(by_spaces)
    if tab_width == 1:
        return space_width > 1
    is_even_by_spaces = (by_spaces == space_width).all()
    return bool(is_even_by_spaces and (by_tabs != by_spaces).any() and len(by_tabs) > 1)
