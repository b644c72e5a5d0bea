"""JSON Lines with a sentence in each object, as Hugging Face data sets are saved."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.layouts.refusals import wrong_layout
from hpcstruct.formats.text.scanning.decoding import LINE_END, split_lines
from hpcstruct.formats.text.sentences.column import Column, LazyMapping
from hpcstruct.formats.text.sentences.corpus import Corpus, Original, Schema, counted, quoted
from hpcstruct.formats.text.sentences.origin import Origin

_WORD_KEYS = ("tokens", "words")
_LABEL_KEYS = ("ner_tags", "labels", "tags")
_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\r\n]*"\s*:')
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_SAMPLE_LINES = 200
_EXAMPLE = 'Write an object on each line, like {"tokens": ["Hi", "Ann"], "tags": ["O", "B-PER"]}'


class JsonLayout:
    """The keys that are columns: those whose lists have a value for each word."""

    def __init__(self, sample: str) -> None:
        records = list(filter(None, map(_object, split_lines(sample)[:_SAMPLE_LINES])))
        keys = list(dict.fromkeys(itertools.chain(*records)))
        lists = [key for key in keys if any(_is_flat(record.get(key)) for record in records)]
        self.words = next((key for key in [*_WORD_KEYS, *lists] if key in lists), _WORD_KEYS[0])

        def is_column(key: str) -> bool:
            fits = [_length(each.get(key)) == _length(each.get(self.words)) for each in records]
            return key in _LABEL_KEYS or 2 * sum(fits) >= len(fits)

        self.keys = list(dict.fromkeys([self.words, *filter(is_column, lists)]))

    @classmethod
    def recognises(cls, sample: str) -> bool:
        return _START.match(sample) is not None

    def parse(self, path: str, texts: Iterable[str], first_line: int) -> Corpus:
        return _JsonText(path, self, list(texts), first_line).corpus()


class _JsonText(Original):
    """The columns are named by their keys. An object without words is no sentence."""

    def __init__(self, path: str, layout: JsonLayout, texts: list[str], first_line: int) -> None:
        self._path = path
        self._texts, self._first_line, self._layout = texts, first_line, layout
        self._lists: dict[str, list[Any]] = {key: [] for key in layout.keys}
        self._lines: list[int] = []
        for number, record in self._records():
            if record[layout.words]:
                self._lines.append(number)
                for key, lists in self._lists.items():
                    lists.append(record.get(key))

    def corpus(self) -> Corpus:
        words, *others = self._layout.keys
        offsets = np.cumsum([0, *map(len, self._lists[words])])
        usual = next((key for key in [*_LABEL_KEYS, *others[::-1]] if key in others), "labels")
        lines = np.repeat(np.array(self._lines, np.int64), np.diff(offsets))
        columns = LazyMapping(self._layout.keys, self._column)
        origin = Origin.of(self._path, offsets, lines)
        corpus = Corpus(offsets, columns, Schema("jsonl", words, usual), origin, original=self)
        corpus.refuse_long_sentences("Put each sentence in an object of its own")
        return corpus

    def fingerprint(self, corpus: Corpus) -> str:
        digest = hashlib.sha256(corpus.offsets.astype("<i8").tobytes())
        for lists in self._lists.values():
            text = nfc(json.dumps(lists, ensure_ascii=False))
            digest.update(text.encode(errors="replace"))
        return digest.hexdigest()

    def render(self, corpus: Corpus, changes: Mapping[str, Column]) -> str:
        """The objects with the keys in `changes` set, and all other keys as they were."""
        pieces = LINE_END.split("".join(self._texts))
        values = {key: self._json_values(key, column) for key, column in changes.items()}
        spans = itertools.pairwise(corpus.offsets.tolist())
        for line, (start, end) in zip(self._lines if changes else [], spans, strict=False):
            place = 2 * (line - self._first_line)
            record = json.loads(pieces[place]) | {key: values[key][start:end] for key in values}
            pieces[place] = json.dumps(record, ensure_ascii="\\u" in pieces[place])
        return "".join(pieces)

    def _json_values(self, key: str, column: Column) -> list[Any]:
        """Labels that are all whole numbers are written as numbers, unless the file quotes them."""
        names = [name for name in column.names if name != "_"]
        given = itertools.chain.from_iterable(filter(_is_flat, self._lists.get(key, [])))
        is_quoted = any(isinstance(value, str) and value != "_" for value in given)
        if is_quoted or not all(map(_WHOLE_NUMBER.fullmatch, names)):
            return column.values()
        return [None if value == "_" else int(value) for value in column.values()]

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        lines = itertools.chain.from_iterable(map(split_lines, self._texts))
        for number, line in enumerate(lines, self._first_line):
            if not line.strip():
                continue
            record, words = _object(line), self._layout.words
            if record is None or not isinstance(record.get(words), list):
                cause = f"there is no list {words!r}"
                cause = "the line is not a JSON object" if record is None else cause
                raise wrong_layout(self._path, number, line.strip(), cause, _EXAMPLE)
            yield number, record

    def _column(self, key: str) -> Column:
        """A key is checked only when it is used, since a list may fit the words by chance."""
        for line, values, words in zip(
            self._lines, self._lists[key], self._lists[self._layout.words], strict=True
        ):
            if _length(values) != len(words) or not _is_flat(values):
                found = counted(_length(values), "value") if _is_flat(values) else "no plain values"
                cause = f"{quoted(key)} has {found} for {counted(len(words), 'word')}"
                raise bad_file(self._path, cause, "Give a string or a number for each word", line)
        return Column.of(list(itertools.chain.from_iterable(self._lists[key]))).mapped(_as_text)


def _object(line: str) -> dict[str, Any] | None:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list) else -1


def _is_flat(value: Any) -> bool:
    return _length(value) > 0 and {list, dict}.isdisjoint(map(type, value))


def _as_text(value: Any) -> str:
    text = "_" if value is None else str(value)
    return nfc(text.encode(errors="replace").decode())
