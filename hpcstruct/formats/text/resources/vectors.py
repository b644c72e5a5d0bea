"""Word vectors in the text formats of word2vec, GloVe and fastText."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.scanning.decoding import encoding_if_needed, read_lines
from hpcstruct.formats.text.sentences.corpus import counted, quoted

MAX_DIMENSIONS = 1024

_COUNTS = re.compile(r"\s*([0-9]{1,12})[ \t]+([0-9]{1,9})\s*")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_ANY_NUMBER = re.compile(rf"{_NUMBER.pattern}|[-+]?(nan|inf)", re.IGNORECASE)
_GAP = re.compile("  +")
_LAYOUT = "Give a text file with a word and its numbers on each line"
_LINES_AT_ONCE = 4096

Line = tuple[int, str]


class VectorFile:
    """An optional first line has the numbers of words and of dimensions."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self.path, self._encoding = path, encoding_if_needed(path, encoding)
        number, line = next(self._filled(), (None, ""))
        counts = _COUNTS.fullmatch(line)
        self._promised = int(counts[1]) if counts else None
        numbers = itertools.takewhile(_ANY_NUMBER.fullmatch, line.split(" ")[:0:-1])
        self.dimensions = int(counts[2]) if counts else len(list(numbers))
        if not 2 <= self.dimensions <= MAX_DIMENSIONS:
            found = counted(self.dimensions, "number")
            cause = f"a word has {found}, and must have from 2 to {MAX_DIMENSIONS:,}"
            raise bad_file(path, cause, _LAYOUT, number)

    def batches(self) -> Iterator[list[Line]]:
        """The lines of the words, a few thousand at a time."""
        lines, count = itertools.islice(self._filled(), self._promised is not None, None), 0
        while batch := list(itertools.islice(lines, _LINES_AT_ONCE)):
            count += len(batch)
            yield batch
        if not count or count != (self._promised or count):
            cause = f"it has {counted(count, 'word')}, but its first line says {self._promised:,}"
            raise bad_file(self.path, cause, "Download it again, or correct or remove that line")

    def parse(self, lines: list[Line]) -> tuple[list[str], Array]:
        """The words, and float32 [words, dimensions]. Some of GloVe's words hold spaces."""
        words, rests = [], []
        for number, line in lines:
            *pieces, rest = line.split(" ", max(line.count(" ") - self.dimensions + 1, 1))
            if not pieces or (len(pieces) > 1 and _is_coordinate(pieces[-1])):
                self._refuse(number, line)
            words.append(" ".join(pieces))
            rests.append(rest)
        if (vectors := self._numbers(rests)) is None:
            bad = next(
                line for line, r in zip(lines, rests, strict=True) if self._numbers([r]) is None
            )
            self._refuse(*bad)
        return words, vectors  # type: ignore[return-value]

    def _numbers(self, rests: list[str]) -> Array | None:
        try:
            vectors = np.loadtxt(rests, np.float32, comments=None, delimiter=" ", ndmin=2)
        except ValueError:
            return None
        is_whole = vectors.shape == (len(rests), self.dimensions) and np.isfinite(vectors).all()
        return vectors if is_whole else None

    def _refuse(self, number: int, line: str) -> None:
        fields = line.split(" ")[1:]
        cause = (
            f"{counted(self.dimensions, 'number')} expected after the word, {len(fields):,} found"
        )
        if len(fields) == self.dimensions:
            odd = next((f for f in fields if not _NUMBER.fullmatch(f)), max(fields, key=len))
            cause = f"{quoted(odd)} is not a finite number"
        raise bad_file(self.path, cause, _LAYOUT, number)

    def _filled(self) -> Iterator[Line]:
        """The lines that are not blank, with single spaces between their fields."""
        for number, line in read_lines(self.path, self._encoding):
            if line := line.replace("\t", " ").rstrip(" "):
                yield number, _GAP.sub(" ", line) if "  " in line else line


def _is_coordinate(text: str) -> bool:
    """A whole number above zero may instead end a word, as in `Route 66`."""
    return bool(_ANY_NUMBER.fullmatch(text)) and not (text.isdigit() and int(text) > 0)
