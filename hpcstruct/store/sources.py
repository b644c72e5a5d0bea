"""A corpus's files: a sample of their start, and their division into parts for the ranks."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.formats.text.layouts.columns import keep_empty_columns
from hpcstruct.formats.text.layouts.conll import declared_columns
from hpcstruct.formats.text.reading import Layout, TextSource, no_sentences
from hpcstruct.formats.text.scanning.decoding import (
    Span,
    count_line_ends,
    is_stream,
    read_chunks,
    unpacked_share,
)
from hpcstruct.formats.text.sentences.corpus import Corpus, counted
from hpcstruct.formats.text.sentences.origin import describe_paths
from hpcstruct.formats.text.sentences.unknown import Blanks

SAMPLE_CHARACTERS = 1 << 18
_PACKED_BYTES = 1 << 20
_SEARCH_BYTES = 1 << 20
_BLANK_LINE, _LINE_FEED = re.compile(rb"\n[ \t]*\r?\r?\n"), re.compile(rb"\n")


class Stretch(NamedTuple):
    """A file, or a range of a plain one, that holds whole sentences."""

    path: str
    span: Span | None = None
    sentences: range | None = None
    """In place of those, a part of the source's `table`."""


class Sample:
    """The start of the files, read as one, and the size that it suggests for them all."""

    def __init__(self, files: list[str], format: str | None, encoding: str | None) -> None:
        self.files = files
        blocks: list[Any] = []
        for path in files:
            room = SAMPLE_CHARACTERS - sum(len(block.text) for block in blocks)
            if room <= 0:
                break
            blocks += itertools.islice(TextSource(path, format, encoding).blocks(), 1)
        if not blocks:
            raise no_sentences(describe_paths(files))
        first, texts = blocks[0], [block.text + "\n\n" for block in blocks]
        try:
            self.layout: Layout = type(first.layout)("".join(texts))
            self.data = self.layout.parse(first.path, texts, 1)
        except InputError:  # Files may be saved in different ways. The first is then the sample.
            self.layout, self.data, texts = first.layout, first.parse(), [first.text]
        self.characters_per_word = sum(map(len, texts)) / max(int(self.data.offsets[-1]), 1)
        self._bytes_per_character = len(texts[0].encode()) / len(texts[0])

    def characters(self) -> list[float]:
        """Roughly each file's length. Files with the same ending are taken to pack alike."""
        sizes, endings = list(map(_size, self.files)), list(map(_ending, self.files))
        largest = {
            end: path for _, end, path in sorted(zip(sizes, endings, self.files, strict=True))
        }
        shares = {end: unpacked_share(path, _PACKED_BYTES) or 1 for end, path in largest.items()}
        return [
            size / shares[end] / self._bytes_per_character
            for size, end in zip(sizes, endings, strict=True)
        ]


@dataclass(frozen=True)
class Source:
    """How any rank reads the files, which all have one format."""

    files: list[str]
    format: str
    encoding: str | None
    columns: list[str]
    has_trees: bool
    width: int | None
    """The number of columns, if they are known by their places."""
    aliases: Mapping[str, str]
    layout: Layout | None
    blanks: Blanks | None
    table: Corpus | None = None
    """Sentences that are in memory, in place of any files."""

    @property
    def path(self) -> str:
        return describe_paths(self.files) if self.table is None else self.table.path

    def parts(self, lengths: list[float], characters: float) -> list[list[Stretch]]:
        """Runs of small files and ranges of large ones, with about so many characters each."""
        if self.table is not None:
            total, count = len(self.table), max(round(lengths[0] / characters), 1)
            cuts = sorted({total * part // count for part in range(count + 1)})
            return [[Stretch("", None, range(*ends))] for ends in itertools.pairwise(cuts)]
        parts: list[list[Stretch]] = []
        room = 0.0
        for path, length in zip(self.files, lengths, strict=True):
            if length > 1.5 * characters:
                parts += [[each] for each in self._cut(path, round(length / characters))]
                room = 0
                continue
            if room < length / 2 or not parts:
                parts.append([])
                room = characters
            parts[-1].append(Stretch(path))
            room -= length
        return parts

    def blocks(
        self, part: list[Stretch], characters: float, words: float, done: int = 0
    ) -> Iterator[Corpus]:
        """The part's sentences, in blocks of at most about so many characters or words.

        In a part of one file, `done` is the last line of the blocks that are read already.
        """
        held: list[Corpus] = []
        for stretch in part:
            for extract in self._extracts(stretch, characters, done):
                if held and sum(each.offsets[-1] for each in [*held, extract]) > words:
                    yield Corpus.joined(held)
                    held = []
                held.append(extract)
        if held:
            yield Corpus.joined(held)

    def whole(self) -> Corpus:
        stretches = map(Stretch, self.files)
        parts = [each for one in stretches for each in self._extracts(one, 64 * SAMPLE_CHARACTERS)]
        return Corpus.joined(parts)

    def lines_in(self, stretch: Stretch) -> int:
        return sum(
            map(count_line_ends, read_chunks(stretch.path, self.encoding, span=stretch.span))
        )

    def _extracts(self, stretch: Stretch, characters: float, done: int = 0) -> Iterator[Corpus]:
        """A file is read as the sample was, unless it names its columns or does not fit that."""
        if self.table is not None and (wanted := stretch.sentences) is not None:
            yield self.table.taken(np.isin(np.arange(len(self.table)), wanted))
            return
        start = TextSource(stretch.path, self.format, self.encoding, layout=self.layout)
        if not declared_columns(start.sample):
            extracts = self._parts(stretch, start, characters, done)
            try:
                first = list(itertools.islice(extracts, 1))
            except InputError:
                pass
            else:
                yield from self._placing_errors(itertools.chain(first, extracts), stretch, start)
                return
        start = TextSource(stretch.path, self.format, self.encoding)
        extracts = self._parts(stretch, start, characters, done)
        yield from self._placing_errors(extracts, stretch, start)

    def _placing_errors(
        self, extracts: Iterator[Corpus], stretch: Stretch, start: TextSource
    ) -> Iterator[Corpus]:
        """A range counts lines from its own start, so after an error it is read again."""
        try:
            yield from extracts
        except InputError:
            if (span := stretch.span) is not None and span.start:
                before = self.lines_in(Stretch(stretch.path, Span(0, span.start)))
                placed = Stretch(stretch.path, span._replace(first_line=before + 1))
                list(self._parts(placed, start, SAMPLE_CHARACTERS))
            raise

    def _parts(
        self, stretch: Stretch, start: TextSource, characters: float, done: int = 0
    ) -> Iterator[Corpus]:
        """`start` is the file, opened at its beginning."""
        path, span, _ = stretch
        if span is not None:
            chunks = read_chunks(path, self.encoding, span=span)
            start = TextSource(path, self.format, None, chunks, start.layout, span.first_line)
        yield from map(self.extract, start.parts(characters, done))

    def extract(self, data: Corpus) -> Corpus:
        if self.width is not None and data.format == "columns":
            keep_empty_columns(data, (self.width,))
            if len(data.columns) != self.width:
                found = counted(len(data.columns), "column")
                cause = f"{found} found, but the files before it have {self.width}"
                raise data.refusal(0, cause, "Name only files with the same columns")
            if (aliases := data.schema.aliases) and self.aliases and aliases != self.aliases:
                cause = f"its columns are {', '.join(aliases)}, unlike the files' before it"
                raise data.refusal(0, cause, "Name only files with the same columns")
        for name in self.columns:
            if name not in data.columns:
                cause = f"there is no column {name}, which the files before it have"
                raise data.refusal(0, cause, "Name only files with the same columns")
        data = data.select(self.columns, data.has_trees)
        data = self.blanks.known_part(data) if self.blanks else data
        return data.select(self.columns, self.has_trees)

    def no_answers(self) -> InputError:
        """For a corpus that is empty once the words without an answer are left out."""
        if self.has_trees:
            cause = "no sentence has a whole tree: HEAD is missing"
            return bad_file(self.path, cause, "Give each word of some sentences a head")
        cause = f"there are no labels in column {self.blanks and self.blanks.names[0]}"
        return bad_file(self.path, cause, "Give labelled data, or choose its column with --label")

    def _cut(self, path: str, count: int) -> list[Stretch]:
        """A packed file cannot be entered in the middle, and UTF-16 has other line ends."""
        size, cuts = _size(path), {0}
        boundary = _LINE_FEED if self.format == "jsonl" else _BLANK_LINE
        if unpacked_share(path, 1) is not None:
            return [Stretch(path)]
        with open(path, "rb") as file:
            if b"\0" in file.read(_SEARCH_BYTES):
                return [Stretch(path)]
            for start in range(size // count, size - size // count // 2, size // count):
                file.seek(start)
                if found := boundary.search(file.read(_SEARCH_BYTES)):
                    cuts.add(start + found.end())
        return [Stretch(path, Span(*ends)) for ends in itertools.pairwise(sorted({*cuts, size}))]


def can_reread(files: list[str]) -> bool:
    return not any(path == "-" or (is_stream(path) and not os.path.isdir(path)) for path in files)


def stamps(files: list[str]) -> list[tuple[Any, ...]]:
    """What changes when a file does. Unlike the time of modification, ctime cannot be set back."""
    found = zip(files, map(_status, files), strict=True)
    return [(os.path.realpath(path), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found]


def _status(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise bad_file(path, "there is no such file", "Check the path") from None
    except OSError as error:
        cause = f"the file cannot be read ({error.strerror})"
        raise bad_file(path, cause, "Check the path and its permissions") from None


def _size(path: str) -> int:
    return _status(path).st_size


def _ending(path: str) -> str:
    return re.sub(r"[0-9]+$", "", os.path.splitext(path)[1])
