"""Numbering the different values among a text's fields, without making a string of each."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

_MIXER = 0x9E3779B97F4A7C15


def number_spans(codes: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Each span's number (int32), in order of first appearance, and each number's first span."""
    ids, firsts = np.empty(len(starts), np.int32), np.empty(len(starts), np.int64)
    slots = np.zeros(2 << len(starts).bit_length(), np.int32)
    count = _number(codes, starts.astype(np.int64), ends.astype(np.int64), slots, ids, firsts)
    return ids, firsts[:count]


@kernel(_nrt=False)
def _number(
    codes: Array, starts: Array, ends: Array, slots: Array, ids: Array, firsts: Array
) -> int:
    """Fill `ids` [spans] and `firsts` [spans], and return the count of distinct spans.

    `slots` is a zeroed hash table with linear probing, whose size is a power of two. A used
    slot holds a span's number plus 1. The expected cost is linear in the spans' bytes.
    """
    count, mask = 0, np.uint64(len(slots) - 1)
    for span in range(len(starts)):
        start, length = starts[span], ends[span] - starts[span]
        key = np.uint64(length)
        for place in range(length):
            key = (key + np.uint64(codes[np.uint64(start + place)])) * np.uint64(_MIXER)
        slot = ((key ^ (key >> np.uint64(32))) * np.uint64(_MIXER) >> np.uint64(32)) & mask
        while slots[slot]:
            other = np.uint64(firsts[np.uint64(slots[slot] - 1)])
            is_same = ends[other] - starts[other] == length
            for place in range(length if is_same else 0):
                is_same &= (
                    codes[np.uint64(start + place)] == codes[np.uint64(starts[other] + place)]
                )
            if is_same:
                break
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot]:
            firsts[count] = span
            count += 1
            slots[slot] = count
        ids[span] = slots[slot] - 1
    return count
