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
from hpcstruct.formats.corpus import Column, counted

LARGEST_VALUE = 1e38
Item = Mapping[str, Any] | Iterable[str]


def numbering() -> dict[str, int]:
    """A dict that numbers each new key that is looked up."""
    return defaultdict(itertools.count().__next__)


@dataclass(eq=False)
class AttributeSequences:
    """Sequence i has the items offsets[i]:offsets[i + 1]; item j the entries starts[j]:[j + 1]."""

    format: ClassVar[str] = "crfsuite"

    path: str
    offsets: Array  # int64 [sequences + 1]
    importance: Array  # float64 [sequences]: how many times each counts
    columns: dict[str, Column]  # `label`, if there are labels
    starts: Array  # int64 [items + 1]
    attributes: Column  # each entry's name; names may repeat
    values: Array  # float32 [entries]

    @classmethod
    def of(
        cls, sequences: Sequence[Sequence[Item]], labels: Sequence[Sequence[str]] | None = None
    ) -> Self:
        """From lists of names or dicts, read as python-crfsuite reads them."""
        lengths = list(map(len, sequences))
        if 0 in lengths or (labels is not None and lengths != list(map(len, labels))):
            raise InputError("Every sequence needs at least one item, and one label for each.")
        items = [list(_entries(item, "")) for sequence in sequences for item in sequence]
        entries = list(itertools.chain.from_iterable(items))
        data = cls(
            "sequences",
            np.cumsum([0, *lengths]),
            np.ones(len(lengths)),
            {} if labels is None else {"label": Column.of(list(itertools.chain(*labels)))},
            np.cumsum([0, *map(len, items)]),
            Column.of([name for name, _ in entries]),
            np.array([value for _, value in entries], np.float64),
        )
        for entry in np.flatnonzero(~(abs(data.values) <= LARGEST_VALUE))[:1]:
            cause = "feature {!r} is {}".format(*entries[entry])
            raise data.refusal(data.item_of(entry), cause, "Give every feature a finite value")
        data.values = data.values.astype(np.float32)
        return data

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def describe(self) -> str:
        size = f"{counted(len(self), 'sequence')}, {counted(self.offsets[-1], 'item')}"
        return f"{size} (CRFsuite data)"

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


def _entries(item: Item, prefix: str) -> Iterator[tuple[str, float]]:
    if not isinstance(item, Mapping):
        yield from ((prefix + name, 1.0) for name in item)
        return
    for name, value in item.items():
        if isinstance(value, str):
            yield f"{prefix}{name}:{value}", 1.0
        elif isinstance(value, Iterable):
            yield from _entries(value, f"{prefix}{name}:")
        else:
            yield prefix + name, float(value)
