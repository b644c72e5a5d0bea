"""Sequences whose items come with their features already named, as CRFsuite takes them."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.corpus import Column, describe_size

LARGEST_VALUE = 1e38
Item = Mapping[str, Any] | Iterable[str]

_Entries = tuple[Iterable[int], Array, list[tuple[str, float]]]
"""The count of entries in each item, the ID of each entry, and the name and value of each ID."""
_PLAIN_VALUES = (str, int, float, np.number, np.bool_)
_flat = itertools.chain.from_iterable


def numbering() -> dict[Any, int]:
    """A dict that gives each new key the next number, from 0, when it is first looked up."""
    return defaultdict(itertools.count().__next__)


@dataclass(eq=False)
class AttributeSequences:
    """Sequences of items, each a list of entries. An entry is an attribute with its value.

    Sequence i has the items offsets[i]:offsets[i + 1], and item j has the entries
    starts[j]:starts[j + 1].
    """

    format: ClassVar[str] = "crfsuite"

    path: str
    offsets: Array  # int64 [sequences + 1]
    importance: Array  # float64 [sequences]: each sequence's weight in training
    columns: dict[str, Column]  # `label`, if there are labels
    starts: Array  # int64 [items + 1]
    attributes: Column  # each entry's name; names may repeat
    values: Array  # float32 [entries]

    @classmethod
    def of(
        cls,
        sequences: Sequence[Sequence[Item]],
        labels: Sequence[Sequence[str]] | None = None,
        path: str = "sequences",
    ) -> Self:
        """From lists of names or dicts, read as python-crfsuite reads them.

        Empty sequences are left out.
        """
        lengths = list(map(len, sequences))
        if labels is not None and lengths != list(map(len, labels)):
            raise bad_file(path, "items and labels differ in number", "Give each item one label")
        items = list(_flat(sequences))
        try:
            sizes, attributes, values = _distinct_entries(items)
        except (TypeError, ValueError, OverflowError):
            raise _first_fault(path, sequences) from None
        data = cls(
            path,
            np.array([0, *itertools.accumulate(lengths)]),
            np.ones(len(lengths) - lengths.count(0)),
            {} if labels is None else {"label": Column.of(list(_flat(labels)))},
            np.array([0, *itertools.accumulate(sizes)]),
            attributes,
            values,
        )
        if not abs(values).max(initial=0) <= LARGEST_VALUE:
            entry = int(np.argmin(abs(values) <= LARGEST_VALUE))
            cause = f"feature {attributes.names[attributes.ids[entry]]!r} is {values[entry]}"
            raise data.refusal(data.item_of(entry), cause, "Give every feature a finite value")
        data.offsets = np.unique(data.offsets) if 0 in lengths else data.offsets
        data.values = values.astype(np.float32)
        return data

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def has_values(self) -> bool:
        """Whether some value is not 1."""
        return not (self.values == 1).all()

    def describe(self) -> str:
        return describe_size(self.format, len(self), self.offsets[-1])

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for numbers in (self.offsets, self.importance, self.starts, self.values):
            digest.update(numbers.astype("<f8").data)
        for column in (*self.columns.values(), self.attributes):
            distinct = Column.of(column.names)
            digest.update(distinct.ids[column.ids].astype("<i4").data)
            digest.update("\t".join(distinct.names).encode("utf-8", "surrogatepass"))
        return digest.hexdigest()

    def item_of(self, entry: int) -> int:
        return int(np.searchsorted(self.starts, entry, side="right")) - 1

    def refusal(self, item: int, cause: str, remedy: str) -> InputError:
        sequence = np.searchsorted(self.offsets, item, side="right") - 1
        return bad_file(f"{self.path}[{sequence}][{item - self.offsets[sequence]}]", cause, remedy)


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
