"""The keys of one sentence of feature dicts, as a service labels them.

A batch names each distinct entry once. One sentence repeats too few for that to pay, so a kernel
hashes all its entries, and no attribute's name is put together in Python.
"""

import itertools
from typing import Any

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.attributes import LARGEST_VALUE, SCHEMA
from hpcstruct.formats.text.sentences.column import Attributes, Column
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.formats.text.sentences.origin import Origin
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.sequences.features.vocabulary.names import hash_span, key_of, points_of

_PLAIN = frozenset({str, bool, int, float, np.float32, np.float64, np.bool_})
_COLON = np.array([ord(":")], np.uint32)


def keyed_sentence(items: list[Any]) -> Corpus | None:
    """None unless the items are flat dicts of text and numbers that a batch would accept."""
    if set(map(type, items)) != {dict}:
        return None
    texts, numbers = list(itertools.chain.from_iterable(items)), []
    count = len(texts)
    for item in items:
        for value in item.values():
            if type(value) is str:
                texts.append(value)
            else:
                texts.append("\1")
                numbers.append(value)
    texts.append("")
    if not _PLAIN.issuperset(map(type, numbers)):
        return None
    try:
        points = points_of("\0".join(texts))
        reals = np.fromiter(numbers, np.float64, len(numbers))
    except (TypeError, OverflowError):  # A name is not text, or a number is huge.
        return None
    keys, values = np.empty(count, np.uint64), np.empty(count, np.float32)
    if not _hash_entries(points, reals, keys, values):
        return None
    starts = np.array([0, *itertools.accumulate(map(len, items))])
    nameless = Column(np.arange(count, dtype=np.int32), [])
    offsets = np.array([0, len(items)])
    origin = Origin.of("data", offsets, np.zeros(len(items), np.int64), "index")
    return Corpus(offsets, {}, SCHEMA, origin, {}, Attributes(starts, nameless, values, keys))


@kernel
def _hash_entries(points: Array, numbers: Array, keys: Array, values: Array) -> bool:
    """Fill `keys` and `values`, both [entries]. O(characters).

    `points` has the entries' names and then their texts, each ended by U+0000. The text U+0001
    stands for the next of the `numbers`. False if the data has such characters of its own, or a
    number is out of range.
    """
    starts, count = np.zeros(len(points) + 1, np.int64), 0
    for place in range(len(points)):
        starts[count + 1] = place + 1
        count += points[place] == 0
    if count != 2 * len(keys):
        return False
    colon, colon_power = hash_span(_COLON, np.int64(0), np.int64(1))
    used = 0
    for entry in range(len(keys)):
        start, end = starts[len(keys) + entry], starts[len(keys) + entry + 1] - 1
        name, _ = hash_span(points, starts[entry], starts[entry + 1] - 1)
        if end - start == 1 and points[start] == 1:
            if used == len(numbers) or not abs(numbers[used]) <= LARGEST_VALUE:
                return False
            keys[entry], values[entry] = key_of(name), numbers[used]
            used += 1
        else:
            text, power = hash_span(points, start, end)
            keys[entry], values[entry] = key_of((name * colon_power + colon) * power + text), 1
    return True
