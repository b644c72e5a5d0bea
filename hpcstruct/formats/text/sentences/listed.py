"""Sentences held in Python lists, as the `Corpus` that a file of them would give."""

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.sentences.column import Column, FieldColumns, composed
from hpcstruct.formats.text.sentences.corpus import (
    COLUMN_NAMES,
    MAX_SENTENCE_WORDS,
    Corpus,
    Original,
    Schema,
    counted,
    quoted,
)
from hpcstruct.formats.text.sentences.origin import Origin

_FIELDS = frozenset({"id", *COLUMN_NAMES})
_ALIKE = "Give all words alike: as text, as tuples of columns, or as dicts of CoNLL-U fields"
_Refusal = Callable[[int, str, str], InputError]


@dataclass(frozen=True)
class _Lists(Original):
    values: dict[str, Sequence[str]]

    def column(self, name: str) -> Column:
        return composed(Column.of(self.values[name]))

    def fingerprint(self, corpus: Corpus) -> str:
        """That of the same sentences in a file."""
        digest = hashlib.sha256(corpus.offsets.astype("<i8").tobytes())
        fields = itertools.chain.from_iterable(zip(*self.values.values(), strict=True))
        digest.update(nfc("\n".join([*fields, ""])).encode())
        return digest.hexdigest()


def listed_corpus(
    path: str, sentences: Sequence[Sequence[Any]], labels: Sequence[str] | None = None
) -> Corpus:
    """Words are text, tuples of columns or dicts of CoNLL-U fields. Empty sentences are left out.

    `labels` become one more column, unless the words are dicts.
    """
    lengths, words = list(map(len, sentences)), list(itertools.chain.from_iterable(sentences))
    offsets = np.array([0, *itertools.accumulate(filter(None, lengths))])
    origin = Origin.of_lists(path, lengths)

    def refusal(word: int, cause: str, remedy: str) -> InputError:
        return bad_file(origin.place(offsets, word), cause, remedy)

    is_treebank = not isinstance(words[0], str) and isinstance(words[0], Mapping)
    values = _fields(refusal, words) if is_treebank else _columns(refusal, words)
    values += [] if labels is None else [labels]
    _check_text(refusal, values)
    names = COLUMN_NAMES if is_treebank else list(map(str, range(len(values))))
    lists = _Lists(dict(zip(names, values, strict=True)))
    schema = Schema.of_fields("conllu" if is_treebank else "columns", names)
    corpus = Corpus(offsets, FieldColumns(names, lists.column), schema, origin, original=lists)
    if len(words) > MAX_SENTENCE_WORDS:
        corpus.refuse_long_sentences("Give shorter sentences")
    return corpus


def _columns(refusal: _Refusal, words: list[Any]) -> list[Sequence[str]]:
    if isinstance(words[0], str):
        return [words]
    if not set(map(type, words)) <= {tuple, list}:
        for place, word in enumerate(words):
            if not isinstance(word, tuple | list | np.ndarray):
                raise refusal(place, f"this word is {kind_of(word)}", _ALIKE)
    if set(widths := list(map(len, words))) != {width := max(widths[0], 1)}:
        place = next(place for place, found in enumerate(widths) if found != width)
        cause = f"{counted(width, 'column')} expected, {widths[place]} found"
        raise refusal(place, cause, "Give every word the same columns")
    values = list(itertools.chain.from_iterable(words))
    return [values[column :: widths[0]] for column in range(widths[0])]


def _fields(refusal: _Refusal, words: list[Any]) -> list[Sequence[str]]:
    for place, word in enumerate(words):
        if type(word) is not dict and not isinstance(word, Mapping):
            raise refusal(place, f"this word is {kind_of(word)}", _ALIKE)
        if not _FIELDS.issuperset(word) or "form" not in word:
            other = next((key for key in word if key not in _FIELDS), None)
            cause = "there is no form" if other is None else f"{other!r} is no CoNLL-U field"
            remedy = f"Use {', '.join(COLUMN_NAMES)}; feature dicts train as a pair (X, y)"
            raise refusal(place, cause, remedy)
        if "id" in word and not str(word["id"]).isdigit():
            remedy = "Leave out multiword tokens and empty nodes"
            raise refusal(place, f"the ID is {word['id']!r}", remedy)
    return [list(_as_text(word.get(name) for word in words)) for name in COLUMN_NAMES]


def _check_text(refusal: _Refusal, columns: list[Sequence[str]]) -> None:
    """One join checks all the values. They are gone through one by one only to find a fault."""
    with contextlib.suppress(TypeError, UnicodeError):
        data = "\n".join([*map("\n".join, columns), ""]).encode()
        if data.count(b"\n") == len(columns[0]) * len(columns):
            return
    for place, value in itertools.chain(*map(enumerate, columns)):
        if not isinstance(value, str):
            raise refusal(place, f"{kind_of(value)} stands for text", _ALIKE)
        elif "\n" in value or value.encode(errors="ignore").decode() != value:
            cause = f"{quoted(value)} holds a line end or half a surrogate pair"
            raise refusal(place, cause, "Remove or replace that character")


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
