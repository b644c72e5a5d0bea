"""The kinds of column that a table of sentences holds, beside plain arrays of numbers."""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.sentences import keys

BLANK = "_"
T = TypeVar("T")
_ALL_ONES = np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Column:
    """Word i has the value `names[ids[i]]`. Readers give names in order of first appearance."""

    ids: Array
    names: list[str]

    @classmethod
    def of(cls, values: Sequence[str]) -> Self:
        numbers = {name: number for number, name in enumerate(dict.fromkeys(values))}
        ids = np.fromiter(map(numbers.__getitem__, values), np.int32, len(values))
        return cls(ids, list(numbers))

    @classmethod
    def of_numbers(cls, values: Array) -> Self:
        """A column of small numbers that are not negative, such as heads."""
        return cls(values, [str(number) for number in range(values.max(initial=0) + 1)])

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(np.zeros(count, np.int32), [BLANK])

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> Self:
        names = Column.of([name for part in parts for name in part.names])
        numbers = np.split(names.ids, np.cumsum([len(part.names) for part in parts]))
        ids = [own[part.ids] for own, part in zip(numbers, parts, strict=False)]
        return cls(np.concatenate(ids), names.names)

    def taken(self, is_wanted: Array) -> "Column":
        return Column(self.ids[is_wanted], self.names).renumbered()

    def values(self) -> list[str]:
        return np.array(self.names, object)[self.ids].tolist()

    def mapped(self, function: Callable[[str], str]) -> "Column":
        """The function of each value. It is called once for each name, and equal results merge."""
        results = Column.of(list(map(function, self.names)))
        return Column(results.ids[self.ids], results.names)

    def renumbered(self) -> "Column":
        """The same values with only the names in use, in order of first appearance."""
        firsts = np.full(len(self.names), len(self.ids))
        np.minimum.at(firsts, self.ids, np.arange(len(self.ids)))
        used = np.argsort(firsts)[: np.count_nonzero(firsts < len(self.ids))]
        numbers = np.empty(len(self.names), np.int32)
        numbers[used] = np.arange(len(used))
        return Column(numbers[self.ids], [self.names[each] for each in used.tolist()])

    def ids_in(self, names: Sequence[str]) -> Array:
        """Int32 [words]: each value's place in `names`, or -1 if it is not there."""
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers.get(name, -1) for name in self.names], np.int32)[self.ids]


class Attributes(NamedTuple):
    """A list of named features for each word. Word i has the entries `starts[i]:starts[i + 1]`."""

    starts: Array  # int64 [words + 1]
    names: Column  # each entry's name; names may repeat
    values: Array = _ALL_ONES  # float32 [entries], or empty if all are 1
    keys: Array | None = None  # uint64 [entries]: hashes that stand in for the names

    @classmethod
    def of(cls, starts: Array, names: Column, values: Array) -> Self:
        return cls(starts, names, _ALL_ONES if (values == 1).all() else values)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        starts = offsets_of(np.concatenate([np.diff(part.starts) for part in parts]))
        whole = cls(starts, Column.joined([part.names for part in parts]))
        if any(len(part.values) for part in parts):
            return whole._replace(values=np.concatenate([part.all_values() for part in parts]))
        return whole

    def all_values(self) -> Array:
        return self.values if len(self.values) else np.ones(len(self.names.ids), np.float32)

    def taken(self, is_wanted: Array) -> "Attributes":
        """Those of the words that this bool array marks."""
        counts = np.diff(self.starts)
        entries = np.repeat(is_wanted, counts)
        values = self.values[entries] if len(self.values) else self.values
        return Attributes(offsets_of(counts[is_wanted]), self.names.taken(entries), values)


class LazyMapping(Mapping[str, T]):
    """Each value is made when it is first used."""

    def __init__(self, names: Collection[str], make: Callable[[str], T]) -> None:
        self._names = names
        self._make = make
        self._made: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._made:
            self._made[name] = self._make(name)
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class FieldColumns(LazyMapping[Column]):
    """In a treebank, `misc:name` and the like are columns too: each is one key of FEATS or MISC."""

    def __getitem__(self, name: str) -> Column:
        if name not in self._made and name not in self._names and name in self:
            whole, _, key = name.partition(":")
            self._made[name] = self[whole].mapped(lambda value: keys.value_of(value, key))
        return super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        whole, _, key = str(name).partition(":")
        is_key = bool(key) and whole in keys.KEYED_COLUMNS and whole in self._names
        return is_key or name in self._names


def composed(column: Column) -> Column:
    """The column in Unicode's composed form (NFC)."""
    if unicodedata.is_normalized("NFC", "\n".join(column.names)):
        return column
    return column.mapped(nfc)


def offsets_of(lengths: Array) -> Array:
    """Int64 [len(lengths) + 1]: the running total, from 0."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
