"""Finding the lines and fields of UTF-8 text with array operations, never word by word."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from hpcstruct.core.types import Array

_TAB, _LF, _CR, _SPACE = b"\t\n\r "
NO_ID, RANGE_OR_EMPTY_NODE = -1, -2


class Lines:
    """The fields of each line of a text. A blank line has none.

    Runs of tabs separate fields, and so do spaces if `at_spaces`; otherwise spaces belong to
    a field, except at its edges. Line i has the `counts[i]` fields from `firsts[i]` on, and
    field j is `data[starts[j]:ends[j]]`.
    """

    def __init__(self, text: str, at_spaces: bool) -> None:
        from hpcstruct.formats.text.scanning.splitting import split_fields  # This loads Numba.

        self.data = text.encode()
        # The added LF ends the last line. The tab stops it from forming a CRLF with a final CR.
        self.bytes = np.frombuffer(self.data + b"\t\n", np.uint8)
        self.starts, self.ends, fields_so_far = split_fields(self.bytes, at_spaces)
        self.counts = np.diff(fields_so_far, prepend=0)
        self.firsts = fields_so_far - self.counts

    def trim(self, starts: Array, ends: Array) -> None:
        padded = (self.bytes[starts] == _SPACE) | (self.bytes[ends - 1] == _SPACE)
        for field in np.flatnonzero(padded).tolist():
            text = self.data[starts[field] : ends[field]].lstrip(b" ")
            starts[field] = ends[field] - len(text)
            ends[field] = starts[field] + len(text.rstrip(b" "))

    def starting_with(self, prefix: bytes) -> Array:
        """Bool [lines]: whether the first field starts with `prefix`."""
        lines = np.flatnonzero(self.counts)
        for place, byte in enumerate(prefix):
            lines = lines[self.bytes[self.starts[self.firsts[lines]] + place] == byte]
        found = np.zeros(len(self.counts), bool)
        found[lines] = True
        return found

    def text_of(self, line: int, field: int | None = None) -> str:
        """The text of one field of a non-blank line or, by default, of all its fields."""
        first = self.firsts[line] + (field or 0)
        last = first + self.counts[line] - 1 if field is None else first
        return self.data[self.starts[first] : self.ends[last]].decode()

    def first_numbers(self, lines: Array) -> Array:
        """The whole number that opens each of `lines`, or NO_ID, or RANGE_OR_EMPTY_NODE."""
        from hpcstruct.formats.text.scanning.splitting import read_ids

        fields, numbers = self.firsts[lines], np.empty(len(lines), np.int32)
        read_ids(self.bytes, self.starts[fields], self.ends[fields], numbers)
        return numbers


class Cells:
    """Some non-blank `rows` of `lines`, cut at every tab, so that a cell may be empty.

    Row i has `counts[i]` cells, of which the first `extents[i]` reach to its last field.
    """

    def __init__(self, lines: Lines, rows: Array) -> None:
        self._lines, self._rows = lines, rows
        codes = np.append(lines.bytes[:-2], np.uint8(_LF))
        # Cell j of row i lies between the cuts _befores[i] + j and _befores[i] + j + 1.
        found = np.flatnonzero((codes == _TAB) | (codes == _LF) | (codes == _CR))
        self._cuts = np.append(-1, found)
        line_ends = np.flatnonzero(codes[self._cuts] != _TAB)
        firsts = lines.firsts[rows]
        after = np.searchsorted(line_ends, np.searchsorted(self._cuts, lines.starts[firsts]))
        self._befores = line_ends[after - 1]
        self.counts = line_ends[after] - self._befores
        last_starts = lines.starts[firsts + lines.counts[rows] - 1]
        self.extents = np.searchsorted(self._cuts, last_starts) - self._befores

    def are_filled(self, width: int) -> Array:
        """Bool [rows, width], for rows that all have that many cells."""
        starts, ends = self._spans(self._befores, width)
        return ends > starts

    def replace_fields(self, width: int) -> None:
        """Make the cells the fields of each row that has `width` of them, and no field beyond."""
        lines, fits = self._lines, (self.extents <= width) & (width <= self.counts)
        starts, ends = self._spans(self._befores[fits], width)
        lines.firsts[self._rows[fits]] = len(lines.starts) + width * np.arange(len(starts))
        lines.counts[self._rows[fits]] = width
        lines.starts, lines.ends = np.append(lines.starts, starts), np.append(lines.ends, ends)

    def _spans(self, befores: Array, width: int) -> tuple[Array, Array]:
        """A cell of blanks is kept as it is, for it may be a word, unless it ends the row."""
        cuts = self._cuts[befores[:, None] + np.arange(width + 1)]
        starts, ends = cuts[:, :-1] + 1, cuts[:, 1:].copy()
        trimmed_starts, trimmed_ends = starts.copy(), ends.copy()
        self._lines.trim(trimmed_starts.reshape(-1), trimmed_ends.reshape(-1))
        is_blank = (trimmed_starts == trimmed_ends) & (np.arange(width) < width - 1)
        return np.where(is_blank, starts, trimmed_starts), np.where(is_blank, ends, trimmed_ends)


@dataclass(frozen=True)
class Table:
    """A text, and where in it each word's fields lie."""

    data: bytes
    starts: Array
    """The byte offset of each field, [words, columns]. `ends` has the same shape."""
    ends: Array
    lines: Array
    """Each word's line number in its file."""
    opens_sentence: Array
    separator: str

    @property
    def bytes(self) -> Array:
        return np.frombuffer(self.data, np.uint8)

    def joined(self, words: slice | Array, columns: slice) -> str:
        """The chosen fields in reading order, each followed by a line feed."""
        starts, ends = self.starts[words, columns].ravel(), self.ends[words, columns].ravel()
        text = gather(self.bytes, starts, ends + 1)
        text[np.cumsum(ends + 1 - starts) - 1] = _LF
        return text.tobytes().decode()


WordFinder = Callable[[Lines, int], tuple[Array, Array]]
"""Takes a piece of text and its first line's number. Returns the indices of the lines that are
words, and whether each opens a sentence. It refuses a word with the wrong number of columns."""


def tabulate(
    texts: Iterable[str], first_line: int, at_spaces: bool, width: int, find_words: WordFinder
) -> Table:
    """Build one table from pieces of whole sentences, each small enough for the CPU's cache."""
    data, starts, ends, numbers, opens = [], [], [], [], []
    size = 0
    for text in texts:
        lines = Lines(text, at_spaces)
        words, opens_sentence = find_words(lines, first_line)
        kind = np.int32 if size + len(lines.bytes) < 2**31 else np.int64
        firsts = lines.firsts[words]
        starts.append(np.add(_runs(lines.starts, firsts, width), size, dtype=kind))
        ends.append(np.add(_runs(lines.ends, firsts, width), size, dtype=kind))
        numbers.append(words + first_line)
        opens.append(opens_sentence)
        data.append(lines.data)
        size += len(lines.data)
        first_line += len(lines.counts) - 1
    return Table(
        b"".join(data),
        np.concatenate(starts),
        np.concatenate(ends),
        np.concatenate(numbers),
        np.concatenate(opens),
        " " if at_spaces else "\t",
    )


def _runs(values: Array, firsts: Array, width: int) -> Array:
    """[len(firsts), width]: the values from each first on. Whole rows copy faster than cells."""
    if not len(firsts):
        return values[:0].reshape(0, width)
    return np.lib.stride_tricks.sliding_window_view(values, width)[firsts]


def gather(codes: Array, starts: Array, ends: Array) -> Array:
    """The spans `codes[starts[i]:ends[i]]`, end to end. An overrun reads the last byte."""
    lengths = ends - starts
    places = np.repeat(ends - np.cumsum(lengths), lengths)
    places += np.arange(len(places))
    return codes.take(places, mode="clip")


def usual(counts: Array) -> int:
    """The most frequent count; a tie goes to the one that comes first."""
    return int(counts[np.argmax(np.bincount(counts)[counts])]) if len(counts) else 1


def sentence_openers(words: Array, is_boundary: Array) -> Array:
    """Bool [words]: whether a boundary line, or the start, precedes each of the word lines."""
    return np.diff(np.cumsum(is_boundary)[words], prepend=-1) > 0
