"""Opening text to be labelled, which may be plain text and may arrive slowly."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.notes import note
from hpcstruct.core.types import Settings
from hpcstruct.formats.base import Source
from hpcstruct.formats.output import text_writer
from hpcstruct.formats.text.layouts.columns import ColumnLayout, word_widths
from hpcstruct.formats.text.layouts.conll import ConllLayout
from hpcstruct.formats.text.layouts.documents import Document, Passage, read_records
from hpcstruct.formats.text.layouts.json_lines import JsonLayout
from hpcstruct.formats.text.layouts.plain import PlainSource
from hpcstruct.formats.text.reading import LINES, PLAIN_TEXT, RAW_TEXT, TextSource
from hpcstruct.formats.text.scanning.decoding import (
    CHUNK_BYTES,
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
_JSON_NAME = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$")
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
    """Text that the model must tokenise: one text in `chunks`, or else `records` of documents."""

    path: str
    chunks: Iterator[str]
    format: str
    records: Iterator[list[Passage]] | None = None
    rejected: list[InputError] = field(default_factory=list)
    """The bad records so far."""

    def blocks(self) -> Iterator[Any]:
        raise InputError(f"--format {self.format} is only for predict with a pipeline.")

    def writer(self, output: str | None) -> AbstractContextManager[Callable[[str], None]]:
        return text_writer(output)


def open_unlabelled(
    path: str,
    format: str | None,
    encoding: str | None,
    plain: PlainUse | None,
    trained_format: str | None = None,
    request: Settings = MappingProxyType({}),
) -> Source:
    """If the model was trained with --format columns, no table is taken for another format.

    `request` has any of `predict`'s settings for documents.
    """
    name, takes_raw = name_of(path), plain is not None and plain.takes_raw
    format = format or ("jsonl" if takes_raw and _JSON_NAME.search(path) else None)
    # Raw text keeps every character, so marks are dropped only once the format is known.
    chunks = read_chunks(
        path,
        encoding,
        is_eager=True,
        is_raw=format in (RAW_TEXT, LINES),
        keeps_marks=True,
        is_checked=not (takes_raw and format == "jsonl"),
    )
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
    if format in (RAW_TEXT, LINES) or (format == PLAIN_TEXT and request.get("split_multiwords")):
        return RawSource(path, chunks, format)
    chunks, document = filter(None, map(without_marks, chunks)), request.get("document")
    if takes_raw and format == "jsonl":
        keys = request.get("text_key") or "text", request.get("id_key") or "id"
        rejected: list[InputError] = []
        records = read_records(
            name, chunks, keys, f"{document}:" if document else "", rejected.append
        )
        return RawSource(path, iter(()), RAW_TEXT, records, rejected)
    if format != PLAIN_TEXT:
        return TextSource(path, format, encoding, chunks)
    if plain is None:
        cause = "plain text has only words, and this model reads other columns"
        raise bad_file(name, cause, "Give the columns that it was trained on")
    return PlainSource(
        plain.format, name, chunks, plain.takes_raw, document and Document.named(document)
    )


def guess_formats(paths: list[str], encoding: str | None) -> list[str | None]:
    """For a pipeline, each file's format. Plain ones are all raw text or all tokenised.

    A file that cannot be read gets None, as does CoNLL-U.
    """
    formats: list[str | None] = []
    clinging = 0
    for path in paths:
        formats.append("jsonl" if _JSON_NAME.search(path) else None)
        with contextlib.suppress(InputError):
            sample = "" if formats[-1] else _take_sample(read_chunks(path, encoding, is_raw=True))
            if JsonLayout.recognises(sample):
                formats[-1] = "jsonl"
            elif not formats[-1] and not path.endswith(".conllu") and not _has_columns(sample):
                formats[-1], clinging = RAW_TEXT, clinging + _clinging(sample)
    if RAW_TEXT in formats:
        chosen, other = (PLAIN_TEXT, RAW_TEXT) if clinging < 0 else (RAW_TEXT, PLAIN_TEXT)
        note(f"The plain files are read as with --format {chosen}. The other choice is {other}.")
    return [chosen if each == RAW_TEXT else each for each in formats]


def _take_sample(chunks: Iterator[str]) -> str:
    """Read until there is a line that shows the format, as blank lines and comments do not."""
    sample = ""
    for chunk in chunks:
        sample += chunk
        if _CONTENT_LINE.search(chunk) or len(sample) > CHUNK_BYTES:
            break
    return sample


def _is_raw_text(sample: str) -> bool:
    return not _has_columns(sample) and _clinging(sample) > 0


def _clinging(sample: str) -> int:
    """In tokenised text, fewer marks cling to the word before them than stand apart."""
    return len(_CLINGING_MARK.findall(sample)) - len(_SEPARATE_MARK.findall(sample))


def _has_columns(sample: str) -> bool:
    """Prose may have a tab here and there, but not one every few words."""
    rows = [line for line in split_lines(sample) if _CONTENT_LINE.match(line)]
    tabs = sum(row.strip().count("\t") for row in rows)
    return ConllLayout.recognises(sample) or 0 < sum(len(row.split()) for row in rows) < 4 * tabs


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
