"""Recognising a text file's format, and reading it whole or in blocks of sentences."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.table import load
from hpcstruct.formats.output import text_writer
from hpcstruct.formats.text.layouts.json_lines import JsonLayout
from hpcstruct.formats.text.scanning.decoding import (
    count_line_ends,
    is_stream,
    name_of,
    read_chunks,
)
from hpcstruct.formats.text.sentences.corpus import MAX_SENTENCE_WORDS, Corpus

TEXT_FORMATS = {
    "conllu": "formats.text.layouts.conll:ConllLayout",
    "conllx": "formats.text.layouts.conll:ConllLayout",
    "jsonl": "formats.text.layouts.json_lines:JsonLayout",
    "crfsuite": "formats.text.layouts.crfsuite:CrfsuiteLayout",
    "columns": "formats.text.layouts.columns:ColumnLayout",
}
"""Each format's `Layout`. The first that recognises a file reads it; `columns` takes any."""

PLAIN_TEXT = "text"
"""The format with one sentence per line. It has no labels, and `unlabelled.py` opens it."""
RAW_TEXT = "raw"
"""Running text, which only a model that finds sentences and words can take."""
LINES = "lines"
"""Such text with a sentence on each line."""

_LONE_CR = r"\r(?!\r?\n)"
_TO_LAST_BOUNDARY = re.compile(rf"(?s:.*)(?:\n|{_LONE_CR})[ \t]*(?:\r?\r?\n|{_LONE_CR})")
_TO_LAST_DOCUMENT = re.compile(r"(?s:.*)[\r\n](?=-DOCSTART-)")
_SURE_WORD = re.compile(r"(?<![^\r\n])[ \t]*(?!-DOCSTART-|[0-9]+[-.][0-9]+\t)[^ \t\r\n#]")
_SURE_JSON_WORD = re.compile(r'\[\s*["0-9]')


class Layout(Protocol):
    """A format's parser, set up from the start of a file. It is pickled for other ranks."""

    def __init__(self, sample: str) -> None: ...

    @classmethod
    def recognises(cls, sample: str) -> bool:
        """Whether a file whose first block is `sample` is in this format."""

    def parse(self, path: str, texts: Iterable[str], first_line: int) -> Corpus:
        """The sentences of one or more consecutive blocks, which keep their own line ends."""


@dataclass(frozen=True)
class TextBlock:
    """Whole sentences, at least one, as they stand in the file."""

    layout: Layout
    path: str
    text: str
    first_line: int

    def parse(self) -> Corpus:
        return self.layout.parse(self.path, [self.text], self.first_line)


class TextSource:
    """An open text file. It may be empty: then it has no blocks and is written back as it is.

    `chunks` are given by a caller that has opened the file already. If they start in the middle
    of the file, the caller also gives the `layout` of its start, and their `first_line`.
    """

    def __init__(
        self,
        path: str,
        format: str | None = None,
        encoding: str | None = None,
        chunks: Iterator[str] | None = None,
        layout: Layout | None = None,
        first_line: int = 1,
    ) -> None:
        if format in (PLAIN_TEXT, RAW_TEXT, LINES):
            raise InputError(f"--format {format} has no labels, so only predict takes it.")
        if format is not None and format not in TEXT_FORMATS:
            known = ", ".join(TEXT_FORMATS)
            raise InputError(
                f"--format is {format!r}, but must be one of {known}, text, lines or raw."
            )
        self.path = name_of(path)
        chunks = chunks or read_chunks(path, encoding)
        opening = list(_through_first_text(chunks))
        chunks = itertools.chain(opening, chunks)
        is_json = format == "jsonl" or (not format and JsonLayout.recognises("".join(opening)))
        self._sure_word = _SURE_JSON_WORD if is_json else _SURE_WORD
        sentences = chunks if is_json else _cut_at_sentence_ends(chunks)
        texts = _with_words(sentences, self._sure_word, waits=not is_stream(path))
        self.sample = sample = next(texts)
        format = "jsonl" if is_json else format
        layouts = map(load, [TEXT_FORMATS[format]] if format else TEXT_FORMATS.values())
        chosen = next(layout for layout in layouts if format or layout.recognises(sample))
        self.layout: Layout = layout or chosen(sample)
        self._first_line = first_line
        self._texts = itertools.chain([sample], texts)
        self._wordless_end = ""

    def read(self) -> Corpus:
        data = self.layout.parse(self.path, (block.text for block in self._all_blocks()), 1)
        if not len(data):
            raise no_sentences(self.path)
        return data

    def parts(self, characters: float, done: int = 0) -> Iterator[Corpus]:
        """Consecutive parts that are not empty, each from about so many characters.

        `done` is the last word's line in a part that an earlier reading gave. The rest follow.
        """
        blocks = (block for block in self._all_blocks() if block.first_line > done)
        for first in blocks:
            texts, size = [first.text], len(first.text)
            while size < characters and (block := next(blocks, None)):
                texts.append(block.text)
                size += len(block.text)
            if len(data := self.layout.parse(self.path, texts, first.first_line)):
                yield data

    def blocks(self) -> Iterator[TextBlock]:
        for block in self._all_blocks():
            if self._sure_word.search(block.text) or len(block.parse()):
                yield block
            else:
                self._wordless_end = block.text

    def _all_blocks(self) -> Iterator[TextBlock]:
        line = self._first_line
        for text in self._texts:
            block = TextBlock(self.layout, self.path, text, line)
            if isinstance(text, _Unfinished):
                block.parse()  # If the text has another fault, report that instead.
                cause = f"there is no sentence end in the next {count_line_ends(text):,} lines"
                raise bad_file(self.path, cause, "Put a blank line after each sentence", line)
            yield block
            line += count_line_ends(text)

    @contextlib.contextmanager
    def writer(self, output: str | None) -> Iterator[Callable[[str], None]]:
        with text_writer(output) as write:
            yield write
            write(self._wordless_end)


def read_corpus(path: str, format: str | None = None, encoding: str | None = None) -> Corpus:
    """A whole file. An empty one is refused."""
    return TextSource(path, format, encoding).read()


def no_sentences(path: str) -> InputError:
    remedy = "Give a file with a word on each line and a blank line after each sentence"
    return bad_file(path, "there are no sentences", remedy)


class _Unfinished(str):
    """Text in which no sentence ended within the limit on lines."""


def _through_first_text(chunks: Iterator[str]) -> Iterator[str]:
    for chunk in chunks:
        yield chunk
        if not chunk.isspace():
            return


def _cut_at_sentence_ends(chunks: Iterator[str]) -> Iterator[str]:
    """Regroup runs of lines so that each but the last ends where a sentence does."""
    waiting: list[str] = []
    waiting_lines = 0
    for chunk in chunks:
        # The line feed in front lets a boundary on the chunk's first line be found.
        found = _TO_LAST_BOUNDARY.match("\n" + chunk) or _TO_LAST_DOCUMENT.match("\n" + chunk)
        if found:
            cut = found.end() - 1
            yield "".join([*waiting, chunk[:cut]])
            waiting, waiting_lines, chunk = [], 0, chunk[cut:]
        waiting.append(chunk)
        waiting_lines += count_line_ends(chunk)
        # Comments, multiword tokens and empty nodes take lines too.
        if waiting_lines > 4 * MAX_SENTENCE_WORDS:
            yield _Unfinished("".join(waiting))
            return
    yield "".join(waiting)


def _with_words(texts: Iterator[str], sure_word: re.Pattern[str], waits: bool) -> Iterator[str]:
    """Merge each text that may hold no word into a neighbour, so that no block is empty.

    With `waits`, a text is held back until the next is seen. Without it, as for a pipe, a text
    is yielded at once, so the last one may have no word.
    """
    held: list[str] = []
    has_word = False
    for text in texts:
        is_sure = sure_word.search(text) is not None
        if has_word and is_sure:
            yield "".join(held)
            held = []
        held.append(text)
        has_word |= is_sure
        if isinstance(text, _Unfinished):
            yield _Unfinished("".join(held))
            return
        if has_word and not waits:
            yield "".join(held)
            held, has_word = [], False
    yield "".join(held)
