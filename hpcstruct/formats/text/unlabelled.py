"""Opening text to be labelled, which may be plain text and may arrive slowly."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.notes import note
from hpcstruct.formats.base import Source
from hpcstruct.formats.output import text_writer
from hpcstruct.formats.text.layouts.columns import ColumnLayout, word_widths
from hpcstruct.formats.text.layouts.conll import ConllLayout
from hpcstruct.formats.text.layouts.json_lines import JsonLayout
from hpcstruct.formats.text.layouts.plain import PlainSource
from hpcstruct.formats.text.reading import PLAIN_TEXT, RAW_TEXT, TextSource
from hpcstruct.formats.text.scanning.decoding import (
    CHUNK_BYTES,
    is_stream,
    name_of,
    read_chunks,
    split_lines,
    without_marks,
)
from hpcstruct.formats.text.scanning.fields import Lines, usual
from hpcstruct.formats.text.sentences.corpus import counted

_CONTENT_LINE = re.compile(r"(?<![^\r\n])[ \t]*(?!# |###|#\w+ ?=|-DOCSTART-)[^ \t\r\n]")
_CLINGING_MARK = re.compile(r"\w(?:[,.;!?](?!\S)|[，。])")
_SEPARATE_MARK = re.compile(r" [,.;!?，。](?!\S)")
_IF_TEXT = f"If each line is a sentence, add --format {PLAIN_TEXT}"


@dataclass(frozen=True)
class PlainUse:
    """How a model that can work from words alone takes its input."""

    format: str
    """What plain text becomes: `conllu` or `columns`."""
    widths: tuple[int, ...] = ()
    """The numbers of columns in the column files that it takes."""
    takes_raw: bool = False


@dataclass(frozen=True)
class RawSource:
    """Running text, which the model cuts into blocks. Each block's result is its sentences."""

    chunks: Iterator[str]
    is_stream: bool

    def blocks(self) -> Iterator[Any]:
        raise InputError(f"--format {RAW_TEXT} is only for predict with a pipeline.")

    @contextlib.contextmanager
    def writer(self, output: str | None) -> Iterator[Callable[[list[str]], None]]:
        numbers = itertools.count(1)
        with text_writer(output) as write:
            yield lambda block: write("".join(f"# sent_id = {next(numbers)}\n{s}" for s in block))


def open_unlabelled(
    path: str,
    format: str | None,
    encoding: str | None,
    plain: PlainUse | None,
    trained_format: str | None = None,
) -> Source:
    """If the model was trained with --format columns, no table is taken for another format."""
    name, takes_raw = name_of(path), plain is not None and plain.takes_raw
    # Raw text keeps every character, so marks are dropped only once the format is known.
    chunks = read_chunks(path, encoding, is_eager=True, is_raw=format == RAW_TEXT, keeps_marks=True)
    if format is None:
        sample = _take_sample(chunks)
        chunks, sample = itertools.chain([sample], chunks), without_marks(sample)
        if JsonLayout.recognises(sample):
            format = "jsonl"
        elif takes_raw and _is_raw_text(sample):
            note(f"{name} is read as raw text. If it is tokenised, add --format {PLAIN_TEXT}.")
            format = RAW_TEXT
        elif plain is not None and _is_plain_text(name, sample, plain):
            format = PLAIN_TEXT
        elif trained_format == "columns":
            format = trained_format
    if format == RAW_TEXT:
        return RawSource(chunks, is_stream(path))
    chunks = filter(None, map(without_marks, chunks))
    if format != PLAIN_TEXT:
        return TextSource(path, format, encoding, chunks)
    if plain is None:
        cause = "plain text has only words, and this model reads other columns"
        raise bad_file(name, cause, "Give the columns that it was trained on")
    return PlainSource(plain.format, name, chunks, plain.takes_raw)


def _take_sample(chunks: Iterator[str]) -> str:
    """Read until there is a line that shows the format, as blank lines and comments do not."""
    sample = ""
    for chunk in chunks:
        sample += chunk
        if _CONTENT_LINE.search(chunk) or len(sample) > CHUNK_BYTES:
            break
    return sample


def _is_raw_text(sample: str) -> bool:
    """In tokenised text, punctuation seldom clings to the word before it."""
    clinging, apart = (len(each.findall(sample)) for each in (_CLINGING_MARK, _SEPARATE_MARK))
    has_columns = re.search(r"\S *\t", sample) is not None
    return not has_columns and not ConllLayout.recognises(sample) and clinging > apart


def _is_plain_text(name: str, sample: str, plain: PlainUse) -> bool:
    """Lines split by spaces may be sentences or rows, so tell the user which was assumed."""
    rows = [line for line in split_lines(sample) if line.strip()]
    if not _CONTENT_LINE.search(sample) or 2 * sum("\t" in row for row in rows) >= len(rows):
        return False
    if ConllLayout.recognises(sample):
        _check_rows(name, sample, ConllLayout(sample))
        return False
    lines = Lines(sample, at_spaces=True)
    widths = word_widths(lines)
    width = usual(widths)
    share = (widths == width).mean()
    filled = (lines.counts > 0).nonzero()[0]
    has_gap = filled[-1] - filled[0] >= len(filled)
    if plain.format == "conllu":
        # Such a model is seldom given a column file, so a few equally long lines prove nothing.
        fits = len(widths) > 1 and width in plain.widths
        is_table = share > 0.5 if fits else share >= 0.8 and has_gap and len(widths) >= 4
    else:
        is_table = share > 0.5 and (len(widths) > 1 or width in plain.widths)
    if not is_table:
        raw = f" If it is not tokenised, add --format {RAW_TEXT}." if plain.takes_raw else ""
        note(f"{name} is read as plain text, a sentence a line (--format {PLAIN_TEXT}).{raw}")
        return True
    if width not in plain.widths:
        cause = f"this looks like a file of {counted(width, 'column')}, which the model cannot take"
        raise bad_file(name, cause, f"Give data like the model's training data. {_IF_TEXT}")
    _check_rows(name, sample, ColumnLayout(sample))
    if not has_gap:
        note(f"{name} is read as {counted(width, 'column')}, a word a line. {_IF_TEXT}.")
    return False


def _check_rows(name: str, sample: str, layout: ColumnLayout | ConllLayout) -> None:
    try:
        layout.parse(name, [sample], 1)
    except InputError as error:
        raise InputError(f"{error} {_IF_TEXT}.") from None
