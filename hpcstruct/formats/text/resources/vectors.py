"""Word vectors as word2vec, GloVe and fastText write them: as text, or in word2vec's binary."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.scanning.decoding import CUT, open_bytes, read_lines
from hpcstruct.formats.text.sentences.corpus import counted, quoted

MAX_DIMENSIONS = 1024

_COUNTS = re.compile(r"\s*([0-9]{1,12})[ \t]+([0-9]{1,9})\s*")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_ANY_NUMBER = re.compile(rf"{_NUMBER.pattern}|[-+]?(nan|inf)", re.IGNORECASE)
_GAP = re.compile("  +")
_LAYOUT = "Give a text file with a word and its numbers on each line"
_LINES_AT_ONCE = 4096
_BINARY_HEADER = re.compile(rb"[0-9]{1,12} [0-9]{1,9} ?\r?\n")
_TEXT_ROW = re.compile(rb"\s*[^\r\n]*?([ \t]+[-+0-9.,eE]+){2}(\s|\Z)")
_NOT_ASCII_TEXT = re.compile(rb"[^\t\n\r -~]")
_FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
_LONGEST_WORD, _BYTES_AT_ONCE = 1 << 12, 1 << 20

Line = tuple[int, Any]
"""A line's number and its text, or in a binary file its word and the bytes of its numbers."""


def open_vectors(path: str, encoding: str | None) -> "VectorFile":
    with open_bytes(path, may_be_zip=True) as (head, _):
        header = _BINARY_HEADER.match(head)
    if head.startswith(_FASTTEXT_MAGIC):
        raise bad_file(path, "this is a whole fastText model", "Give its .vec file")
    if header and not _TEXT_ROW.match(row := head[header.end() :]):
        numbers = row.partition(b" ")[2][: 4 * int(header[0].split()[1])]
        if _NOT_ASCII_TEXT.search(numbers):
            return _BinaryFile(path, encoding)
    return VectorFile(path, encoding)


class VectorFile:
    """An optional first line has the numbers of words and of dimensions."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self.path, self._encoding = path, encoding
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
        """The lines of the whole words, a few thousand at a time."""
        lines, count = itertools.islice(self._filled(), self._promised is not None, None), 0
        kept, last = 0, ""
        while batch := list(itertools.islice(lines, _LINES_AT_ONCE)):
            count, last = count + len(batch), batch[-1][1]
            if whole := [line for line in batch if CUT not in self._text(line[1])]:
                kept += len(whole)
                yield whole
        # GloVe adds a row for unknown words, which its first line does not count.
        allowed = (count, count - 1) if self._text(last).startswith("<unk>") else (count,)
        if count and not kept:
            raise bad_file(self.path, "it has no whole word", "Name its encoding with --encoding")
        if not count or (self._promised or count) not in allowed:
            cause = f"it has {counted(count, 'word')}, but its first line says {self._promised:,}"
            raise bad_file(self.path, cause, "Download it again, or correct or remove that line")

    def _text(self, row: Any) -> str:
        return row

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
        for number, line in read_lines(self.path, self._encoding, has_vectors=True):
            if line := line.replace("\t", " ").rstrip(" "):
                yield number, _GAP.sub(" ", line) if "  " in line else line


class _BinaryFile(VectorFile):
    """After the first line, each word is followed by a space and its numbers as float32."""

    def parse(self, lines: list[Line]) -> tuple[list[str], Array]:
        words, numbers = zip(*(row for _, row in lines), strict=True)
        vectors = np.frombuffer(b"".join(numbers), "<f4").reshape(len(lines), -1)
        for row in np.flatnonzero(~np.isfinite(vectors).all(axis=1))[:1]:
            cause = f"the vector of {quoted(words[row])} has a number that is not finite"
            raise bad_file(self.path, cause, "Download it again")
        return list(words), vectors

    def _text(self, row: Any) -> str:
        return row[0] if row else ""

    def _filled(self) -> Iterator[Line]:
        with open_bytes(self.path, may_be_zip=True) as (_, stream):
            header = stream.readline()
            yield 1, header.decode()
            size = 4 * int(header.split()[1])
            row = re.compile(rb"\n?([^ ]{0,%d}) (?s:(.{%d}))" % (_LONGEST_WORD, size))
            number, rest = 1, b""
            while piece := stream.read(_BYTES_AT_ONCE):
                rest, place = rest + piece, 0
                while found := row.match(rest, place):
                    number, place = number + 1, found.end()
                    yield number, (self._word(found[1], number), found[2])
                if len(rest := rest[place:]) > _LONGEST_WORD + size + 2:
                    break
        if rest.strip():
            cause = f"this binary file is damaged or cut short after {counted(number - 1, 'word')}"
            raise bad_file(self.path, cause, "Download it again")

    def _word(self, word: bytes, number: int) -> str:
        try:
            text, used = codecs.utf_8_decode(word, "strict", False)
            if used == len(word) or self._encoding is None or not text.isascii():
                return text if used == len(word) else text + CUT
        except UnicodeError:
            pass
        try:
            return word.decode(self._encoding or "utf-8")
        except (UnicodeError, LookupError):
            cause = f"word {number - 1:,} is not {(self._encoding or 'utf-8').upper()}"
            raise bad_file(self.path, cause, "Name the file's encoding with --encoding") from None


def _is_coordinate(text: str) -> bool:
    """A whole number above zero may instead end a word, as in `Route 66`."""
    return bool(_ANY_NUMBER.fullmatch(text)) and not (text.isdigit() and int(text) > 0)
