"""Sentences held in Python lists, as the `Corpus` that a file of them would give."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.layouts.conll import COLUMN_NAMES
from hpcstruct.formats.text.scanning.fields import Table
from hpcstruct.formats.text.sentences.corpus import (
    MAX_SENTENCE_WORDS,
    Column,
    Corpus,
    TableColumns,
    column_of,
    composed,
    counted,
    quoted,
)

_FIELDS = frozenset({"id", *COLUMN_NAMES})
_ALIKE = "Give all words alike: as text, as tuples of columns, or as dicts of CoNLL-U fields"


class ListedCorpus(Corpus):
    """Words are text, tuples of columns or dicts of CoNLL-U fields. Empty sentences are left out.

    `labels` become one more column, unless the words are dicts.
    """

    def __init__(
        self, path: str, sentences: Sequence[Sequence[Any]], labels: Sequence[str] | None = None
    ) -> None:
        self.path = path
        self._listed_offsets = offsets = np.array([0, *itertools.accumulate(map(len, sentences))])
        words = list(itertools.chain.from_iterable(sentences))
        is_treebank = isinstance(words[0], Mapping)
        columns = self._fields(words) if is_treebank else self._columns(words)
        columns += [] if labels is None else [labels]
        names = COLUMN_NAMES if is_treebank else map(str, range(len(columns)))
        self._places = {name: place for place, name in enumerate(names)}
        self._values, self._data = columns, self._joined(columns)
        self.format, self.aliases = "conllu" if is_treebank else "columns", {}
        self.offsets = offsets if all(map(len, sentences)) else np.unique(offsets)
        self.columns = TableColumns(self._places, self._column)
        if len(words) > MAX_SENTENCE_WORDS:
            self._refuse_long_sentences("Give shorter sentences")

    def refusal(self, word: int, cause: str, remedy: str) -> InputError:
        return bad_file(place_of(self.path, self._listed_offsets, word), cause, remedy)

    def _columns(self, words: list[Any]) -> list[Sequence[str]]:
        if isinstance(words[0], str):
            return [words]
        if not set(map(type, words)) <= {tuple, list}:
            for place, word in enumerate(words):
                if not isinstance(word, tuple | list | np.ndarray):
                    raise self.refusal(place, f"this word is {kind_of(word)}", _ALIKE)
        if set(widths := list(map(len, words))) != {width := max(widths[0], 1)}:
            place = next(place for place, found in enumerate(widths) if found != width)
            cause = f"{counted(width, 'column')} expected, {widths[place]} found"
            raise self.refusal(place, cause, "Give every word the same columns")
        values = list(itertools.chain.from_iterable(words))
        return [values[column :: widths[0]] for column in range(widths[0])]

    def _fields(self, words: list[Any]) -> list[Sequence[str]]:
        for place, word in enumerate(words):
            if type(word) is not dict and not isinstance(word, Mapping):
                raise self.refusal(place, f"this word is {kind_of(word)}", _ALIKE)
            if not _FIELDS.issuperset(word) or "form" not in word:
                other = next((key for key in word if key not in _FIELDS), None)
                cause = "there is no form" if other is None else f"{other!r} is no CoNLL-U field"
                remedy = f"Use {', '.join(COLUMN_NAMES)}; feature dicts train as a pair (X, y)"
                raise self.refusal(place, cause, remedy)
            if "id" in word and not str(word["id"]).isdigit():
                remedy = "Leave out multiword tokens and empty nodes"
                raise self.refusal(place, f"the ID is {word['id']!r}", remedy)
        return [list(_as_text(word.get(name) for word in words)) for name in COLUMN_NAMES]

    def _column(self, name: str) -> Column:
        if name not in self._places:
            return column_of(self._table, self._places, name)
        return composed(Column.of(self._values[self._places[name]]))

    def _joined(self, columns: list[Sequence[str]]) -> bytes:
        try:
            data = "\n".join([*map("\n".join, columns), ""]).encode()
        except (TypeError, UnicodeError):
            data = b""
        if data.count(b"\n") != len(columns[0]) * len(columns):
            raise next(self._faults(columns))
        return data

    @functools.cached_property
    def _table(self) -> Table:  # type: ignore[override]
        """Made only on demand, since labelling needs no more than the columns."""
        count, ends = (
            self.offsets[-1],
            np.flatnonzero(np.frombuffer(self._data, np.uint8) == ord("\n")),
        )
        starts = np.concatenate([[0], ends[:-1] + 1])
        opens = np.zeros(count + 1, bool)
        opens[self.offsets] = True
        spans = starts.reshape(-1, count).T, ends.reshape(-1, count).T
        return Table(self._data, *spans, np.arange(1, count + 1), opens[:-1], "\t")

    def _faults(self, columns: list[Sequence[str]]) -> Iterator[InputError]:
        for place, value in itertools.chain(*map(enumerate, columns)):
            if not isinstance(value, str):
                yield self.refusal(place, f"{kind_of(value)} stands for text", _ALIKE)
            elif "\n" in value or value.encode(errors="ignore").decode() != value:
                cause = f"{quoted(value)} holds a line end or half a surrogate pair"
                yield self.refusal(place, cause, "Remove or replace that character")


def place_of(path: str, offsets: Array, site: int) -> str:
    """A word's place as Python indexes it, such as `train[3][0]`."""
    example = np.searchsorted(offsets, site, side="right") - 1
    return f"{path}[{example}][{site - offsets[example]}]"


def kind_of(value: object) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _as_text(values: Iterator[Any]) -> Iterator[str]:
    for value in values:
        if type(value) is str:
            yield value
        elif isinstance(value, Mapping):
            yield "|".join(f"{name}={each}" for name, each in value.items()) or "_"
        else:
            yield "_" if value is None else str(value)
