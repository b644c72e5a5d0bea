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
_flat = itertools.chain.from_iterable


def keyed_sentence(items: list[Any]) -> Corpus | None:
    """None unless the items are flat dicts of text and numbers that a batch would accept."""
    if set(map(type, items)) != {dict}:
        return None
    given = list(_flat(map(dict.values, items)))
    texts, numbers = [], []
    for value in given:
        if type(value) is str:
            texts.append(value)
        else:
            texts.append("\1")
            numbers.append(value)
    if not _PLAIN.issuperset(map(type, numbers)):
        return None
    try:
        points = points_of("\0".join([*_flat(items), *texts, ""]))
        reals = np.array(numbers, np.float64)
    except (TypeError, OverflowError):  # A name is not text, or a number is huge.
        return None
    keys, values = np.empty(len(given), np.uint64), np.empty(len(given), np.float32)
    if not _hash_entries(points, reals, keys, values):
        return None
    starts = np.array([0, *itertools.accumulate(map(len, items))])
    nameless = Column(np.arange(len(keys), dtype=np.int32), [])
    offsets, origin = np.array([0, len(items)]), Origin.of_lists("data", [len(items)])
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
