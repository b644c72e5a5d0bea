"""The keys of feature dicts' entries, remembered from call to call.

A service labels one sentence at a time, and most of its entries were in earlier sentences too.
"""

import itertools
import struct
from typing import Any, NamedTuple

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.attributes import LARGEST_VALUE, AttributeSequences, plain_entries
from hpcstruct.models.sequences.features.names import name_keys
from hpcstruct.models.sequences.features.vocabulary import Keyed

MOST_REMEMBERED = 200_000
_ENTRY = np.dtype([("key", "<u8"), ("value", "<f4")])
_PACK = struct.Struct("<Qf").pack


class KeyedSentence(NamedTuple):
    """Stands in for `AttributeSequences` in labelling."""

    offsets: Array
    keyed: Keyed
    format: str = AttributeSequences.format

    def refusal(self, item: int, cause: str, remedy: str) -> InputError:
        return bad_file(f"data[0][{item}]", cause, remedy)


class Remembered:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, Any], bytes] = {}

    def keyed(self, items: Any) -> KeyedSentence | None:
        """None unless the sentence's items are flat dicts whose values are all in order."""
        if set(map(type, items)) != {dict}:
            return None
        pairs = list(itertools.chain.from_iterable(map(dict.items, items)))
        if len(self._entries) > MOST_REMEMBERED:
            self._entries = {}
        known = self._entries  # Another thread may replace it.
        try:
            found: list[Any] = list(map(known.get, pairs))
            if None in found:
                new = list(itertools.compress(pairs, [entry is None for entry in found]))
                entries = [each for each in plain_entries(new) if abs(each[1]) <= LARGEST_VALUE]
                if len(entries) < len(new):
                    return None
                names, values = zip(*entries, strict=True)
                known.update(zip(new, map(_PACK, name_keys(names).tolist(), values), strict=True))
                found = list(map(known.get, pairs))
        except (TypeError, OverflowError):  # A value is a list or a dict, or is huge.
            return None
        table = np.frombuffer(b"".join(found), _ENTRY)
        starts = np.array([0, *itertools.accumulate(map(len, items))])
        ids, keys = np.arange(len(table), dtype=np.int32), table["key"].copy()
        keyed = Keyed(starts, ids, keys, table["value"].copy(), lambda _: {})
        return KeyedSentence(np.array([0, len(items)]), keyed)
