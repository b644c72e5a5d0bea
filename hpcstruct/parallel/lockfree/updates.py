"""An update as a value, and the packed form in which it goes to other nodes.

A message is a flat int32 array. Word 0 counts the words in use, as in a buffer of records. Each
record follows as

    sizes       RUNS, WIDTH, GROUPS, and whether all the values are small whole numbers
    multiples   a float64 for each of the learner's targets
    indices, ends, values   each as a base, a bit count b, and b bits for each number minus the base

Values that are not whole travel as their float32 bit patterns, so nothing is rounded.
"""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.records import (
    EXAMPLE,
    FIRST,
    GROUPS,
    RUNS,
    USED,
    WIDTH,
    add_record,
    record_ends,
    record_indices,
    record_values,
    with_room,
)
from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel

_SIZES = 4
_LARGEST_WHOLE = 1 << 24


class Update(NamedTuple):
    """Target t of the learner gains the sum of multiples[t, r] * the record at starts[r]."""

    multiples: Array
    starts: Array
    buffer: Array


@kernel
def starts_of(buffer: Array, starts: Array, examples: Array) -> Array:
    """Those of `starts` whose records come from the few `examples`. O(records * examples)."""
    kept, count = np.empty_like(starts), 0
    for start in starts:
        for example in examples:
            if buffer[start + EXAMPLE] == example:
                kept[count] = start
                count += 1
    return kept[:count]


@kernel
def pack(message: Array, multiples: Array, starts: Array, buffer: Array) -> Array:
    """Append an update's records to `message`, and return it or a larger copy. O(entries)."""
    for record, start in enumerate(starts):
        if multiples[0, record] == 0:
            continue
        indices, ends = record_indices(buffer, start), record_ends(buffer, start)
        values = record_values(buffer, start, 0)
        wholes, are_whole = np.empty(len(values), np.int32), True
        for entry in range(len(values)):
            fits = abs(values[entry]) <= _LARGEST_WHOLE
            wholes[entry] = np.int32(values[entry] if fits else np.float32(0))
            are_whole &= np.float32(wholes[entry]) == values[entry]
        headers = _SIZES + 2 * len(multiples) + 2 * 3
        message = with_room(message, headers + len(indices) + len(ends) + len(values))
        at = np.int64(message[USED])
        message[at], message[at + 1] = buffer[start + RUNS], buffer[start + WIDTH]
        message[at + 2], message[at + 3] = buffer[start + GROUPS], are_whole
        at += _SIZES
        for target in range(len(multiples)):
            bits = np.float64(multiples[target, record]).view(np.int64)
            message[at], message[at + 1] = bits, bits >> 32
            at += 2
        at = _write(message, _write(message, at, indices), ends)
        message[USED] = _write(message, at, wholes if are_whole else values.view(np.int32))
    return message


def unpack(message: Array, target_count: int, buffer: Array) -> Update:
    """All of a message's records as one update. They overwrite `buffer`, or a larger copy."""
    multiples, starts, buffer = _unpack(message, target_count, buffer)
    return Update(np.array(multiples.T, order="C"), starts, buffer)


@kernel
def _unpack(message: Array, target_count: int, buffer: Array) -> tuple[Array, Array, Array]:
    most = message[USED] // (_SIZES + 2 * target_count + 2 * 3)
    multiples, starts = np.empty((most, target_count)), np.empty(most, np.int64)
    buffer[USED], count, at = FIRST, 0, np.int64(FIRST)
    zero, one = np.int64(0), np.int64(1)
    while at < message[USED]:
        runs, width = np.int64(message[at]), np.int64(message[at + 1])
        groups, are_whole = np.int64(message[at + 2]), message[at + 3]
        at += _SIZES
        for target in range(target_count):
            bits = np.int64(message[at + 1]) << 32 | np.int64(np.uint32(message[at]))
            multiples[count, target] = np.int64(bits).view(np.float64)
            at += 2
        buffer, start = add_record(buffer, zero, 0.0, runs, width, one, groups)
        starts[count], values = start, record_values(buffer, start, 0)
        numbers = values.view(np.int32)
        at = _read(message, at, record_indices(buffer, start))
        at = _read(message, _read(message, at, record_ends(buffer, start)), numbers)
        for entry in range(len(values) if are_whole else 0):
            values[entry] = numbers[entry]
        count += 1
    return multiples[:count], starts[:count], buffer


@kernel(_nrt=False)
def _write(message: Array, at: int, numbers: Array) -> int:
    """Pack int32 `numbers` from word `at` on, and return the word after them."""
    low = high = numbers[0] if len(numbers) else np.int32(0)
    for entry in range(len(numbers)):
        low, high = min(low, numbers[entry]), max(high, numbers[entry])
    width = 0
    while (np.int64(high) - low) >> width:
        width += 1
    message[at], message[at + 1] = low, width
    at += 2
    pending = filled = np.int64(0)
    for entry in range(len(numbers)):
        pending |= (np.int64(numbers[entry]) - low) << filled
        filled += width
        if filled >= 32:
            message[np.uint64(at)] = pending
            at, pending, filled = at + 1, pending >> 32, filled - 32
    if filled:
        message[at] = pending
    return at + int(filled > 0)


@kernel(_nrt=False)
def _read(message: Array, at: int, numbers: Array) -> int:
    """The reverse of `_write`."""
    low, width = np.int64(message[at]), np.int64(message[at + 1])
    at += 2
    pending = filled = np.int64(0)
    for entry in range(len(numbers)):
        if filled < width:
            pending |= np.int64(np.uint32(message[np.uint64(at)])) << filled
            at, filled = at + 1, filled + 32
        numbers[entry] = low + (pending & ((1 << width) - 1))
        pending, filled = pending >> width, filled - width
    return at
