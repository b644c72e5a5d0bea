"""Sequences whose items come with their features already named, as CRFsuite takes them."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.column import Attributes, Column
from hpcstruct.formats.text.sentences.corpus import Corpus, Original, Schema
from hpcstruct.formats.text.sentences.origin import Origin

SCHEMA = Schema("crfsuite")
LARGEST_VALUE = 1e38
Item = Mapping[str, Any] | Iterable[str]

_Entries = tuple[Iterable[int], Array, list[tuple[str, float]]]
"""The count of entries in each item, the ID of each entry, and the name and value of each ID."""
_PLAIN_VALUES = (str, int, float, np.number, np.bool_)
_flat = itertools.chain.from_iterable


def numbering() -> dict[Any, int]:
    """A dict that gives each new key the next number, from 0, when it is first looked up."""
    return defaultdict(itertools.count().__next__)


class GivenAttributes(Original):
    def fingerprint(self, corpus: Corpus) -> str:
        attributes, digest = corpus.attributes, hashlib.sha256()
        assert attributes is not None and corpus.importance is not None
        for each in (corpus.offsets, corpus.importance, attributes.starts, attributes.all_values()):
            digest.update(each.astype("<f8").data)
        for column in (*corpus.columns.values(), attributes.names):
            distinct = Column.of(column.names)
            digest.update(distinct.ids[column.ids].astype("<i4").data)
            digest.update("\t".join(distinct.names).encode("utf-8", "surrogatepass"))
        return digest.hexdigest()


def attribute_corpus(
    sequences: Sequence[Sequence[Item]],
    labels: Sequence[Sequence[str]] | None = None,
    path: str = "sequences",
) -> Corpus:
    """From lists of names or dicts, read as python-crfsuite reads them.

    Empty sequences are left out.
    """
    lengths = list(map(len, sequences))
    if labels is not None and lengths != list(map(len, labels)):
        raise bad_file(path, "items and labels differ in number", "Give each item one label")
    try:
        sizes, names, values = _distinct_entries(list(_flat(sequences)))
    except (TypeError, ValueError, OverflowError):
        raise _first_fault(path, sequences) from None
    offsets = np.array([0, *itertools.accumulate(filter(None, lengths))])
    starts = np.array([0, *itertools.accumulate(sizes)])
    columns = {} if labels is None else {"label": Column.of(list(_flat(labels)))}
    data = Corpus(offsets, columns, SCHEMA, Origin.of_lists(path, lengths))
    if not abs(values).max(initial=0) <= LARGEST_VALUE:
        entry = int(np.argmin(abs(values) <= LARGEST_VALUE))
        cause = f"feature {names.names[names.ids[entry]]!r} is {values[entry]}"
        item = int(np.searchsorted(starts, entry, side="right")) - 1
        raise data.refusal(item, cause, "Give every feature a finite value")
    data.attributes = Attributes.of(starts, names, values.astype(np.float32))
    data.importance, data.original = np.ones(len(data)), GivenAttributes()
    return data


def _distinct_entries(items: list[Any]) -> tuple[Iterable[int], Column, Array]:
    sizes, ids, entries = _flat_entries(items) or _nested_entries(items)
    values = np.array([value for _, value in entries], np.float64)[ids]
    return sizes, Column(ids, [name for name, _ in entries]), values


def _flat_entries(items: list[Any]) -> _Entries | None:
    """A fast path for lists and flat dicts, which converts each distinct entry only once."""
    kinds = set(map(type, items))
    if kinds <= {list, tuple}:
        ids, names = _numbered(_flat(items))
        return map(len, items), ids, list(_entries(names, ""))
    if kinds != {dict}:
        return None
    try:
        ids, pairs = _numbered(_flat(map(dict.items, items)))
    except TypeError:  # A value is a list or a dict, which cannot be hashed.
        return None
    entries = _plain_entries(pairs)
    return (map(len, items), ids, entries) if len(entries) == len(pairs) else None


def _plain_entries(pairs: list[tuple[Any, Any]]) -> list[tuple[str, float]]:
    """The attribute and the value of each of a dict's pairs that holds plain text or a number."""
    return [
        (name + ":" + value, 1.0) if isinstance(value, str) else (name, float(value))
        for name, value in pairs
        if type(name) is str and isinstance(value, _PLAIN_VALUES)
    ]


def _nested_entries(items: list[Any]) -> _Entries:
    entries = [list(_entries(item, "")) for item in items]
    return map(len, entries), *_numbered(_flat(entries))


def _numbered(values: Iterable[Any]) -> tuple[Array, list[Any]]:
    numbers = numbering()
    return np.fromiter(map(numbers.__getitem__, values), np.int32), list(numbers)


def _entries(item: Any, prefix: str) -> Iterator[tuple[str, float]]:
    if isinstance(item, str | bytes):
        raise TypeError("it is text")
    if not isinstance(item, Mapping):
        yield from ((prefix + _text(name), 1.0) for name in item)
        return
    for name, value in item.items():
        if isinstance(value, str | bytes):
            yield f"{prefix}{_text(name)}:{_text(value)}", 1.0
        elif isinstance(value, Iterable):
            yield from _entries(value, f"{prefix}{_text(name)}:")
        elif hasattr(value, "__float__"):
            yield prefix + _text(name), float(value)
        else:
            raise TypeError(f"feature {name!r} is {value!r}")


def _text(name: object) -> str:
    if not isinstance(name, str | bytes):
        raise TypeError(f"the name {name!r} is not text")
    return name if isinstance(name, str) else name.decode("utf-8", "surrogateescape")


def _first_fault(path: str, sequences: Sequence[Sequence[Item]]) -> InputError:
    remedy = "Give each item as a list of feature names, or a dict of names to text or numbers"
    for number, sequence in enumerate(sequences):
        for place, item in enumerate(sequence):
            try:
                list(_entries(item, ""))
            except (TypeError, ValueError, OverflowError) as error:
                return bad_file(f"{path}[{number}][{place}]", str(error), remedy)
    return bad_file(path, "the features cannot be read", remedy)
