"""CRFsuite's data files: on each line a label, then attributes `name` or `name:value`."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.scanning.decoding import LINE_END, split_lines
from hpcstruct.formats.text.sentences.attributes import (
    LARGEST_VALUE,
    SCHEMA,
    GivenAttributes,
    numbering,
)
from hpcstruct.formats.text.sentences.column import Attributes, Column
from hpcstruct.formats.text.sentences.corpus import MAX_SENTENCE_WORDS, Corpus, quoted
from hpcstruct.formats.text.sentences.origin import Origin

_WEIGHT = "@weight"
_NUMBER = re.compile(r" *[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)? *")
_NAME = re.compile(r"(?:[^\\:]+|\\[\\:]?)*")
_ESCAPE = re.compile(r"\\([\\:])")
_LIKE_AN_ATTRIBUTE = re.compile(r"[^=:]+[=:].|__[BE]OS__$")
_SAMPLE_LINES = 1000


@dataclass(frozen=True)
class _CrfsuiteText(GivenAttributes):
    pieces: list[str]
    first_line: int

    def render(self, corpus: Corpus, changes: Mapping[str, Column]) -> str:
        labels = changes["label"]
        names = [name.replace("\\", "\\\\").replace(":", "\\:") for name in labels.names]
        pieces = LINE_END.split("".join(self.pieces))
        places = (2 * (corpus.origin.lines - self.first_line)).tolist()
        for place, label in zip(places, labels.ids.tolist(), strict=True):
            _, tab, attributes = pieces[place].partition("\t")
            pieces[place] = names[label] + tab + attributes
        return "".join(pieces)


class CrfsuiteLayout:
    def __init__(self, sample: str) -> None:
        pass

    @classmethod
    def recognises(cls, sample: str) -> bool:
        """A column file with tabs is valid CRFsuite data too, so look for what sets them apart."""
        lines = split_lines(sample)[:_SAMPLE_LINES]
        if any(line.startswith(_WEIGHT + ":") for line in lines):
            return True
        lines = [line for line in lines if "\t" in line.rstrip()]
        lines = [line for line in lines if not line.startswith("#")] or lines  # Skip comments.
        rows = [line.rstrip().split("\t") for line in lines]
        fields = [field for row in rows for field in row[1:] if field]
        if not fields or len({row[0] for row in rows}) > len(set(fields)):
            return False  # The first fields are words, not labels.
        widths = Counter(len(row) - row.count("") for row in rows)
        is_ragged = len(widths) > 2 and max(widths.values()) < 0.8 * len(rows)
        is_table = len(widths) == 1 or len({line.count("\t") for line in lines}) == 1
        if is_table and not any(_LIKE_AN_ATTRIBUTE.match(row[-1]) for row in rows):
            return False  # The last fields are labels.
        return is_ragged or 2 * sum(map(bool, map(_LIKE_AN_ATTRIBUTE.match, fields))) > len(fields)

    def parse(self, path: str, texts: Iterable[str], first_line: int) -> Corpus:
        reader = _Reader(path, first_line)
        for text in texts:
            reader.add(text)
        return reader.finish()


class _Reader:
    """Numbers the fields as it reads, so that each distinct field is parsed only once."""

    def __init__(self, path: str, first_line: int) -> None:
        self._path = path
        self._first_line = self._next_line = first_line
        self._texts: list[str] = []
        self._lines: list[int] = []
        self._labels: list[str] = []
        self._field_counts: list[int] = []
        self._numbers = numbering()
        self._empty = self._numbers[""]
        self._fields = [np.zeros(0, np.int32)]
        self._offsets = [0]
        self._importance: list[float] = []
        self._weight = 1.0

    def add(self, text: str) -> None:
        self._texts.append(text)
        lines, rests = split_lines(nfc(text)), []
        for number, line in enumerate(lines, self._next_line):
            label, tab, rest = line.partition("\t")
            if not line or line.isspace():
                self._end_sequence()
            elif label.startswith("@"):
                self._weight = self._read_weight(line, number)
            elif not tab and " " in line.strip():
                cause = f"{quoted(line.strip())} has spaces but no tab, so it is not CRFsuite data"
                remedy = "Put a tab after the label and between the attributes"
                raise bad_file(self._path, cause, remedy, number)
            else:
                self._lines.append(number)
                self._labels.append(label)
                self._field_counts.append(rest.count("\t") + 1)
                rests.append(rest.rstrip(" "))
        self._next_line += len(lines)
        fields = "\t".join(rests).split("\t") if rests else []
        self._fields.append(np.fromiter(map(self._numbers.__getitem__, fields), np.int32))

    def finish(self) -> Corpus:
        self._end_sequence()
        fields = np.concatenate(self._fields)
        starts = np.cumsum([0, *self._field_counts])
        starts -= np.searchsorted(np.flatnonzero(fields == self._empty), starts)
        ids = fields[fields != self._empty] - 1
        names = list(self._numbers)[1:]
        if self._first_line == 1 and len(self._lines) > 1 and not names:
            remedy = "Give CRFsuite data: a label, then attributes, with tabs between"
            raise bad_file(self._path, "no line has an attribute", remedy, self._lines[0])
        values = np.ones(len(names), np.float32)
        for number, field in enumerate(names):
            if ":" in field or "\\" in field:
                names[number], text = _split_field(field)
                value = _number(text) if text else 1.0
                if not abs(value) <= LARGEST_VALUE:
                    item = np.searchsorted(starts, np.argmax(ids == number), side="right") - 1
                    cause = f"the value {quoted(text)} in {quoted(field)} is not a finite number"
                    remedy = r"Write name:0.5 for a value, and \: for a colon in a name"
                    raise bad_file(self._path, cause, remedy, self._lines[item])
                values[number] = value
        labels = Column.of(self._labels).mapped(lambda name: _ESCAPE.sub(r"\1", name.strip()))
        offsets = np.array(self._offsets)
        return Corpus(
            offsets,
            {"label": labels},
            SCHEMA,
            Origin.of(self._path, offsets, np.array(self._lines, np.int64)),
            attributes=Attributes.of(starts, Column(ids, names), values[ids]),
            importance=np.array(self._importance),
            original=_CrfsuiteText(self._texts, self._first_line),
        )

    def _end_sequence(self) -> None:
        length = len(self._lines) - self._offsets[-1]
        if length > MAX_SENTENCE_WORDS:
            cause = f"this sequence is longer than the limit of {MAX_SENTENCE_WORDS:,} items"
            remedy = "Put a blank line after each sequence"
            raise bad_file(self._path, cause, remedy, self._lines[-length])
        if length:
            self._offsets.append(len(self._lines))
            self._importance.append(self._weight)
        self._weight = 1.0

    def _read_weight(self, line: str, number: int) -> float:
        name, _, text = line.strip().partition(":")
        if name != _WEIGHT:
            cause = f"{quoted(line.split()[0])} is not a known declaration"
            remedy = "Write @weight:2.0 to weight a sequence; a label cannot start with @"
            raise bad_file(self._path, cause, remedy, number)
        if not 0 <= _number(text) <= LARGEST_VALUE:
            cause = f"the weight {quoted(text)} is not a finite number of at least 0"
            raise bad_file(self._path, cause, "Write it like @weight:2.0, alone on a line", number)
        return _number(text)


def _split_field(field: str) -> tuple[str, str]:
    """The name, unescaped, and the value's text."""
    if "\\" not in field:
        name, _, text = field.partition(":")
        return name, text
    end = _NAME.match(field).end()  # type: ignore[union-attr]
    return _ESCAPE.sub(lambda found: found[1], field[:end]), field[end + 1 :]


def _number(text: str) -> float:
    return float(text) if _NUMBER.fullmatch(text) else math.nan
