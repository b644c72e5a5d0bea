"""Tokenised plain text, a sentence a line, read as CoNLL-U or as one column to be labelled."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.output import text_writer
from hpcstruct.formats.text.layouts.documents import Document
from hpcstruct.formats.text.layouts.fields import FieldText
from hpcstruct.formats.text.scanning.decoding import count_line_ends, split_lines
from hpcstruct.formats.text.scanning.fields import Lines, sentence_openers, tabulate
from hpcstruct.formats.text.sentences.corpus import COLUMN_NAMES, MAX_SENTENCE_WORDS, Corpus, Schema

_BLANK_COLUMNS = "\t_" * (len(COLUMN_NAMES) - 1)
_LINES_IN_A_BLOCK = 500


@dataclass(frozen=True)
class PlainBlock:
    """Lines that are not blank, each with its number. They are parsed into `format`."""

    format: str
    path: str
    lines: list[tuple[int, str]]
    cuts_sentences: bool = False
    """Whether a line past the limit becomes several sentences, where it would be refused."""
    document: Document | None = None
    opens_document: bool = False

    def parse(self) -> Corpus:
        is_treebank = self.format == "conllu"
        rows = self.document.comments() if self.document and self.opens_document else []
        prefix = self.document.prefix if self.document else ""
        numbers = []
        for number, line in self.lines:
            words = list(filter(None, line.replace("\t", " ").split(" ")))
            if len(words) == 1:  # No-break or ideographic spaces may separate the words.
                words = line.split()
            if len(words) > MAX_SENTENCE_WORDS and not self.cuts_sentences:
                cause = f"this sentence is longer than the limit of {MAX_SENTENCE_WORDS:,} words"
                raise bad_file(self.path, cause, "Put each sentence on a line of its own", number)
            for first in range(0, len(words), MAX_SENTENCE_WORDS):
                piece = words[first : first + MAX_SENTENCE_WORDS]
                if is_treebank:
                    name = f"{number}-{first + 1}" if first else number
                    rows += [f"# sent_id = {prefix}{name}", f"# text = {' '.join(piece)}"]
                    piece = [f"{n}\t{word}{_BLANK_COLUMNS}" for n, word in enumerate(piece, 1)]
                rows += [*piece, ""]
                numbers.append(number)
        places = {name: n for n, name in enumerate(COLUMN_NAMES, 1)} if is_treebank else {"0": 0}
        width = max(places.values()) + 1

        def find_words(lines: Lines, _: int) -> tuple[Array, Array]:
            words = np.flatnonzero(lines.counts == width)
            return words, sentence_openers(words, lines.counts == 0)

        table = tabulate(["\n".join(rows) + "\n"], 1, False, width, find_words)
        lines = np.array(numbers)[np.cumsum(table.opens_sentence) - 1]
        texts = list(map(dict(self.lines).__getitem__, numbers))
        text = FieldText(dataclasses.replace(table, lines=lines), places, given_texts=texts)
        return text.corpus(self.path, Schema.of_fields(self.format, places))


@dataclass(frozen=True)
class PlainSource:
    """`chunks` are runs of whole lines. Blocks never span chunks, so none waits for input."""

    format: str
    path: str
    chunks: Iterator[str]
    cuts_sentences: bool = False
    document: Document | None = None

    def blocks(self) -> Iterator[PlainBlock]:
        first_line, is_first = 1, True
        for chunk in self.chunks:
            numbered = enumerate(split_lines(chunk), first_line)
            lines = [(number, line) for number, line in numbered if line.strip()]
            for start in range(0, len(lines), _LINES_IN_A_BLOCK):
                own = lines[start : start + _LINES_IN_A_BLOCK]
                yield PlainBlock(
                    self.format, self.path, own, self.cuts_sentences, self.document, is_first
                )
                is_first = False
            first_line += count_line_ends(chunk)

    def writer(self, output: str | None) -> AbstractContextManager[Callable[[str], None]]:
        return text_writer(output)
